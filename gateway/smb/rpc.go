package smb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// Since version 4.16, Samba answers a request to list the shares in another program, samba-dcerpcd. If smbd started
// that itself, it would outlive Stowage, so the supervisor runs it beside smbd. It has a configuration of its own, with
// no path to any volume.

// rpcDirs lists where distributions install samba-dcerpcd and its workers.
var rpcDirs = []string{"/usr/libexec/samba", "/usr/lib/samba/samba", "/usr/lib64/samba", "/usr/lib/samba"}

// offeredPipes lists the named pipes that clients can open: the list of shares, the server's description, and the
// names of the SIDs in an ACL. The pipe samr is left out, because it would let a user change its password in Samba
// alone.
var offeredPipes = []string{"srvsvc", "wkssvc", "lsarpc"}

const (
	rpcHost = "samba-dcerpcd"
	// rpcTimeout is how long smbd's start waits for the pipes. Shares work without them.
	rpcTimeout = 30 * time.Second
)

// rpcConf is a format string that takes the state directory, and follows the global settings. With an interface that
// does not exist, the helper listens on no TCP port.
const rpcConf = `interfaces = none
log file = %[1]s/samba/log.rpc
access based share enum = yes
include = %[1]s/listing.conf
`

func findRPCDir() string {
	for _, dir := range rpcDirs {
		if _, err := os.Stat(filepath.Join(dir, rpcHost)); err == nil {
			return dir
		}
	}
	return ""
}

// linkPipes makes the offered pipes appear in the directory where smbd looks for them.
func (f stateDir) linkPipes() (err error) {
	for _, name := range offeredPipes {
		err = errors.Join(err, os.Symlink(f.path("pipes", "all", "np", name), f.path("pipes", "np", name)))
	}
	return err
}

// writeListingLocked writes the shares that the helper lists, each to the accounts that may connect to it.
func (g *Gateway) writeListingLocked() error {
	listing := map[string]string{}
	for _, c := range g.clients {
		for _, o := range c.sections {
			listing[o.name] = o.validUsers
		}
	}
	if g.listing != nil && maps.Equal(listing, g.listing) {
		return nil
	}
	var text strings.Builder
	for name, validUsers := range listing {
		fmt.Fprintf(&text, "[%s]\npath = /dev/null\nvalid users = %s\n", name, validUsers)
	}
	err := g.dir.write(g.dir.path("listing.conf"), text.String(), 0o600)
	if g.listing = listing; err != nil {
		g.listing = nil
	}
	return err
}

// keepRPCRunning runs the helper until ctx ends. It closes ready once the first start has succeeded or failed.
func (s *supervisor) keepRPCRunning(ctx context.Context, ready chan<- struct{}) {
	for backOff := firstBackOff; ; backOff = min(2*backOff, maxBackOff) {
		err := s.runRPC(ctx, ready)
		ready = make(chan struct{})
		if ctx.Err() == nil {
			s.log.Warn("SMB clients cannot list their shares until "+rpcHost+" runs again", "cause", err)
		}
		if !sleep(ctx, backOff) {
			return
		}
	}
}

func (s *supervisor) runRPC(ctx context.Context, ready chan<- struct{}) error {
	command, output, signal, err := s.startRPC(ctx)
	if err != nil {
		close(ready)
		return err
	}
	defer output.Close()
	lastLine := make(chan string, 1)
	go func() { lastLine <- s.forwardLog(output) }()
	_ = signal.SetReadDeadline(time.Now().Add(rpcTimeout))
	_, _ = signal.Read(make([]byte, 1)) // The helper writes a byte when it listens.
	_ = signal.Close()
	close(ready)
	_ = command.Wait()                                      // ProcessState holds the result.
	_ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL) // Workers that are left, if any.
	_ = output.SetReadDeadline(time.Now().Add(stopTimeout))
	return fmt.Errorf("it has ended (%v); its last message was %q", command.ProcessState, <-lastLine)
}

func (s *supervisor) startRPC(ctx context.Context) (command *exec.Cmd, output, signal *os.File, err error) {
	command = s.commandWith(ctx, "rpc.conf", filepath.Join(s.rpcDir, rpcHost), "--foreground", "--no-process-group",
		"--debug-stdout", "--log-basename", s.dir.path("samba"), "--ready-signal-fd=3",
		filepath.Join(s.rpcDir, "rpcd_classic"), filepath.Join(s.rpcDir, "rpcd_lsad"),
		filepath.Join(s.rpcDir, "rpcd_winreg")) // rpcd_classic does not start without the registry.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	output, outputEnd, outputErr := os.Pipe()
	signal, signalEnd, signalErr := os.Pipe()
	defer outputEnd.Close()
	defer signalEnd.Close()
	command.Stdout, command.Stderr, command.ExtraFiles = outputEnd, outputEnd, []*os.File{signalEnd}
	_, inputErr := command.StdinPipe() // Like smbd, it ends when this pipe closes.
	if err = errors.Join(outputErr, signalErr, inputErr); err == nil {
		err = command.Start()
	}
	if err != nil {
		_, _ = output.Close(), signal.Close()
	}
	return command, output, signal, err
}
