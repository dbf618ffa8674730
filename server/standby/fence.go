package standby

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

const (
	// FenceHostVariable is the environment variable in which the fence command gets the name of the host to fence.
	FenceHostVariable = "STOWAGE_FENCE_HOST"
	// FenceTimeout is how long the fence command may run.
	FenceTimeout = 2 * time.Minute

	loggedOutputBytes = 2 << 10
)

// FenceCommand returns a [Config.Fence] that runs a shell command. The command may hold a password, and may print one.
// So it is never logged, and its output goes only to the log, which the API's viewers cannot read.
func FenceCommand(script string, timeout time.Duration, log *slog.Logger) func(context.Context, string) error {
	return func(ctx context.Context, host string) error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		// The script travels in the environment, because every user of the host can read a command line.
		command := exec.CommandContext(ctx, "/bin/sh", "-c", `eval "$STOWAGE_FENCE_COMMAND"`)
		command.Env = append(os.Environ(), "STOWAGE_FENCE_COMMAND="+script, FenceHostVariable+"="+host)
		var output tail
		command.Stdout, command.Stderr = &output, &output
		// Kill its children too. One that lingered could power the host off after it has become active again.
		command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
		command.WaitDelay = time.Second
		err := command.Run()
		if command.ProcessState != nil && command.ProcessState.Success() {
			return nil
		}
		log.Error("the fence command failed", "host", host, "error", err, "output", strings.TrimSpace(string(output)))
		if ctx.Err() != nil {
			return fmt.Errorf("the fence command did not end within %s", timeout)
		}
		return fmt.Errorf("the fence command failed with %w, and the standby's log has its output", err)
	}
}

// tail keeps the end of what is written to it.
type tail []byte

func (t *tail) Write(data []byte) (int, error) {
	*t = append(*t, data...)
	*t = (*t)[max(0, len(*t)-loggedOutputBytes):]
	return len(data), nil
}
