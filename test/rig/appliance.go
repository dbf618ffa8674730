package rig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
)

// Options adjusts an appliance. The zero value gives the defaults in a new data directory.
type Options struct {
	DataDir string
	SMB     bool
	Args    []string // More flags for `stowage serve`.
	Env     []string // More NAME=VALUE pairs.
	Wrapper []string // A command that receives the binary and its arguments, and execs them.

	// These replace the current build: as the server, and as the command line and the CSI driver.
	ServerProgram, ClientProgram string
}

// Appliance is a running `stowage serve`, on the standard ports of Host. Its API speaks TLS.
type Appliance struct {
	Options // Changes take effect at the next Start.
	Host    string
	Server  string // The API's URL.
	Token   string // An administrator's token.
	CA      string // PEM.
	Client  *client.Client

	t       testing.TB
	logPath string
	process *os.Process
	exited  chan error // Nil while it is down.
}

// Start runs an appliance until the test ends, and shows its log if the test fails.
func Start(t testing.TB, options Options) *Appliance {
	t.Helper()
	return StartAt(t, NewAddress(t), options)
}

// StartAt is Start on a given address, such as that of a [NewMachine] which options.Wrapper enters.
func StartAt(t testing.TB, host string, options Options) *Appliance {
	t.Helper()
	a := newAppliance(t, host, options)
	a.Start()
	return a
}

func newAppliance(t testing.TB, host string, options Options) *Appliance {
	t.Helper()
	a := &Appliance{Options: options, Host: host, t: t}
	dir := TempDir(t)
	a.logPath = filepath.Join(dir, "log")
	if a.DataDir == "" {
		a.DataDir = filepath.Join(dir, "data")
	}
	t.Cleanup(func() {
		a.Kill()
		if t.Failed() {
			t.Logf("the log of the appliance at %s ends:\n%s", a.Host, lastLines(a.Log(), 60))
		}
	})
	return a
}

// Start runs the appliance again after Kill or Stop, and waits until it is ready.
func (a *Appliance) Start() {
	a.t.Helper()
	a.Launch()
	Eventually(a.t, "the appliance is ready", func() bool {
		if len(a.exited) > 0 {
			a.t.Fatal("the appliance ended before it was ready")
		}
		return a.connect()
	})
}

// Launch is Start without the wait.
func (a *Appliance) Launch() {
	a.t.Helper()
	log, err := os.OpenFile(a.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		a.t.Fatal(err)
	}
	defer log.Close()
	args := []string{
		"serve", "--data-dir", a.DataDir, "--advertise", a.Host, "--api", net.JoinHostPort(a.Host, "8460"),
		"--iscsi", net.JoinHostPort(a.Host, "3260"), "--nfs", net.JoinHostPort(a.Host, "2049"),
	}
	if a.SMB {
		args = append(args, "--smb", a.Host+":445")
	}
	args = slices.Concat(a.Wrapper, []string{cmp.Or(a.ServerProgram, Stowage(a.t))}, args, a.Args)
	command := exec.Command(args[0], args[1:]...)
	command.Env = append(os.Environ(), a.Env...)
	command.Stdout, command.Stderr = log, log
	if err := command.Start(); err != nil {
		a.t.Fatal(err)
	}
	exited := make(chan error, 1)
	a.process, a.exited = command.Process, exited
	go func() { exited <- command.Wait() }()
}

// connect reads the client.json that the appliance writes for the CLI, and reports whether the API answers.
func (a *Appliance) connect() bool {
	var file struct{ Server, Token, CA string }
	text, err := os.ReadFile(filepath.Join(a.DataDir, "client.json"))
	if err != nil || json.Unmarshal(text, &file) != nil {
		return false
	}
	c, err := client.New(client.Config{Server: file.Server, Token: file.Token, CA: []byte(file.CA)})
	if err != nil {
		return false
	}
	if _, err := c.Info(a.t.Context()); err != nil {
		c.Close()
		return false
	}
	// Keep the same client across a restart, so that other goroutines can continue to use it.
	if file.Server == a.Server && file.Token == a.Token && file.CA == a.CA {
		c.Close()
		a.Client.Close()
		return true
	}
	a.Server, a.Token, a.CA, a.Client = file.Server, file.Token, file.CA, c
	return true
}

// PID returns the process's ID.
func (a *Appliance) PID() int { return a.process.Pid }

// Kill ends the appliance as `kill -9` does.
func (a *Appliance) Kill() {
	a.t.Helper()
	if a.exited != nil {
		_ = a.end(syscall.SIGKILL)
	}
}

// Stop sends SIGTERM, and requires a clean exit.
func (a *Appliance) Stop() {
	a.t.Helper()
	if err := a.end(syscall.SIGTERM); err != nil {
		a.t.Fatalf("the appliance did not stop cleanly: %v", err)
	}
}

func (a *Appliance) end(signal syscall.Signal) error {
	_ = a.process.Signal(signal)
	select {
	case err := <-a.exited:
		a.exited = nil
		return err
	case <-time.After(Patience):
		return fmt.Errorf("it was still running after the signal %q", signal)
	}
}

// Crash is Kill and then Start.
func (a *Appliance) Crash() {
	a.t.Helper()
	a.Kill()
	a.Start()
}

// Log returns all that the appliance has printed.
func (a *Appliance) Log() string {
	text, _ := os.ReadFile(a.logPath)
	return string(text)
}

// TryCLI runs a stowage command as on the appliance itself, and returns its standard output. An error contains the
// standard error.
func (a *Appliance) TryCLI(args ...string) (string, error) {
	command := a.Command(args...)
	var stderr bytes.Buffer
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("stowage %s: %w: %s", strings.Join(args, " "), err, stderr.String())
	}
	return string(output), err
}

// Program returns the path of the `stowage` that acts as this appliance's client.
func (a *Appliance) Program() string { return cmp.Or(a.ClientProgram, Stowage(a.t)) }

// Command returns a `stowage` command for this appliance that has not been started.
func (a *Appliance) Command(args ...string) *exec.Cmd {
	command := exec.Command(a.Program(), args...)
	command.Env = append(os.Environ(), "STOWAGE_DATA_DIR="+a.DataDir)
	return command
}

// CLI is like TryCLI, but fails the test on an error.
func (a *Appliance) CLI(args ...string) string {
	a.t.Helper()
	output, err := a.TryCLI(args...)
	if err != nil {
		a.t.Fatal(err)
	}
	return output
}

// Create makes a volume, waits until it is ready, and returns it with its secrets.
func (a *Appliance) Create(request api.CreateVolume) api.Volume {
	a.t.Helper()
	volume, err := a.Client.CreateVolume(a.t.Context(), request)
	if err == nil {
		_, err = a.Client.WaitForVolume(a.t.Context(), volume, nil)
	}
	if err != nil {
		a.t.Fatal(err)
	}
	return a.Volume(volume.ID)
}

// Volume returns a volume with its secrets.
func (a *Appliance) Volume(name string) api.Volume {
	a.t.Helper()
	volume, err := a.Client.VolumeWithSecrets(a.t.Context(), name)
	if err != nil {
		a.t.Fatal(err)
	}
	return volume
}

func lastLines(text string, count int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}
