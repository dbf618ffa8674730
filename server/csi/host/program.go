package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"stowage.dev/stowage/api"
)

const (
	// reapTimeout is how long Run waits for a killed program to exit. After that, it is reaped in the background.
	reapTimeout    = 2 * time.Second
	maxOutputBytes = 2048
)

// systemDirs are searched after PATH, which comes from the image and may not match the host.
const systemDirs = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin:/run/current-system/sw/bin"

// Packages names the packages that provide a program or a kernel module.
type Packages struct{ Debian, RHEL string }

// Missing returns the error for something that the node lacks.
func (p Packages) Missing(what string) error {
	return api.Errorf(api.CodePrecondition,
		"%s is missing on this node; install %s (Debian, Ubuntu) or %s (RHEL, Rocky)", what, p.Debian, p.RHEL)
}

// Program is a program that the plugin runs.
type Program struct {
	Name string
	Packages
}

// Command is one run of a program.
type Command struct {
	Program
	Args    []string
	Subject string // The object that it acts on. Runs of one program on one subject never overlap.
	Timeout time.Duration
	Stdin   string
	Env     []string
}

// Find returns the path of a program in the namespace.
func (n Namespace) Find(program Program) (path string, err error) {
	err = n.Do(func() error {
		for _, dir := range filepath.SplitList(os.Getenv("PATH") + ":" + systemDirs) {
			if path, err = exec.LookPath(filepath.Join(dir, program.Name)); err == nil && filepath.IsAbs(dir) {
				return nil
			}
		}
		return program.Missing("the program " + program.Name)
	})
	return path, err
}

// Run finds a program in the namespace and runs it there, without a shell. After the timeout, it kills the program
// and its children. An error contains the program's output, but never its arguments, which may be secret.
func (n Namespace) Run(command Command) error {
	_, err := n.Output(command)
	return err
}

// Output is like Run, and also returns the program's standard output and standard error.
func (n Namespace) Output(command Command) (string, error) {
	path, err := n.Find(command.Program)
	if err != nil {
		return "", err
	}
	description := command.Name + " on " + command.Subject
	return CallWithTimeout(description, command.Timeout+reapTimeout, func() (output string, err error) {
		err = n.Do(func() (err error) {
			output, err = run(path, command)
			return err
		})
		if err != nil && !errors.Is(err, ErrTimeout) {
			err = fmt.Errorf("%s: %w", description, err)
		}
		return output, err
	})
}

func run(path string, command Command) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), command.Timeout)
	defer cancel()
	process := exec.CommandContext(ctx, path, command.Args...)
	// Do not pass on the plugin's environment, which may contain a token.
	process.Env = append([]string{"LC_ALL=C", "PATH=" + os.Getenv("PATH") + ":" + systemDirs}, command.Env...)
	process.Stdin = strings.NewReader(command.Stdin)
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	process.Cancel = func() error { return syscall.Kill(-process.Process.Pid, syscall.SIGKILL) }
	process.WaitDelay = reapTimeout / 2
	output, err := process.CombinedOutput()
	switch {
	// ErrWaitDelay means that the program succeeded, but started a daemon that keeps the output pipe open.
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return string(output), nil
	case ctx.Err() != nil:
		return "", fmt.Errorf("%s on %s was killed after %v; %w",
			command.Name, command.Subject, command.Timeout, ErrTimeout)
	}
	output = output[max(0, len(output)-maxOutputBytes):]
	return "", fmt.Errorf("%w: %s", err, strings.Join(strings.Fields(strings.ToValidUTF8(string(output), "?")), " "))
}

// ExitCode returns the exit status in an error from Run, or -1 if the error has none.
func ExitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}
