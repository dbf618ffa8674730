package smb

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	firstBackOff = 250 * time.Millisecond
	maxBackOff   = 30 * time.Second // The back-off also resets once smbd has run this long.

	startTimeout   = time.Minute
	controlTimeout = 10 * time.Second
	stopTimeout    = 5 * time.Second
	dialPause      = 20 * time.Millisecond

	nssWrapper = "libnss_wrapper.so"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// sambaTools lists the programs with which the gateway closes shares, finds a user's sessions, and lets a full volume
// allow deletes.
var sambaTools = []string{"smbcontrol", "smbstatus", "sharesec"}

type programs struct {
	smbd   string
	rpcDir string // Empty before Samba 4.16, whose smbd needs no helper.
}

func findPrograms() (programs, error) {
	smbd, err := exec.LookPath("smbd")
	if err != nil {
		smbd, err = exec.LookPath("/usr/sbin/smbd") // Debian leaves sbin off an ordinary user's PATH.
	}
	if err != nil {
		return programs{}, errors.New("--smb needs smbd, which is not installed; install the package samba, " +
			"or leave --smb out")
	}
	for _, tool := range sambaTools {
		if _, err := exec.LookPath(tool); err != nil {
			return programs{}, fmt.Errorf("--smb needs %s, which is not on PATH; install the package samba "+
				"(on RHEL, also samba-client and samba-common-tools)", tool)
		}
	}
	// The dynamic loader only prints a warning if it can't preload a library.
	probe := exec.Command(smbd, "--build-options")
	probe.Env = []string{"LD_PRELOAD=" + nssWrapper}
	switch output, err := probe.CombinedOutput(); {
	case strings.Contains(string(output), nssWrapper):
		return programs{}, errors.New("--smb needs nss_wrapper, to keep SMB users out of the host's accounts; " +
			"install the package libnss-wrapper (on RHEL, nss_wrapper)")
	case err != nil:
		return programs{}, fmt.Errorf("%s does not run: %w: %s", smbd, err, output)
	case lacksModules(string(output)):
		return programs{}, errors.New("--smb needs Samba's VFS modules; install the package samba-vfs-modules")
	}
	return programs{smbd, findRPCDir()}, nil
}

// supervisor keeps smbd running on a loopback port.
type supervisor struct {
	programs
	dir       stateDir
	guard     deviceGuard
	ownMounts bool // smbd runs in a mount namespace of its own.
	log       *slog.Logger
	onFault   func(error)

	group   atomic.Int64          // The ID of smbd and of its process group, or 0.
	port    atomic.Uint32         // Where smbd listens, or 0 until it answers.
	failure atomic.Pointer[error] // Why smbd ended, until it answers again.

	starting   sync.Mutex // Held while smbd is being started. Guards the rest.
	restarting bool       // The running smbd has been killed in order to be replaced.
}

var errRestarted = errors.New("smbd was restarted on purpose")

// restartLocked kills smbd. New connections wait for the next one.
func (s *supervisor) restartLocked() {
	s.restarting = true
	s.port.Store(0)
	_ = syscall.Kill(-int(s.group.Load()), syscall.SIGKILL) // It may just have ended.
}

// start runs the command, and records its process group.
func (s *supervisor) start(command *exec.Cmd) error {
	s.starting.Lock()
	defer s.starting.Unlock()
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if s.ownMounts {
		command.SysProcAttr.Cloneflags = syscall.CLONE_NEWNS
	}
	if err := command.Start(); err != nil {
		return err
	}
	s.group.Store(int64(command.Process.Pid))
	return nil
}

// supervise runs smbd until ctx ends. It sends the outcome of the first start to first, and gives up if that
// is a failure.
func (s *supervisor) supervise(ctx context.Context, first chan<- error) {
	// CAP_SYS_RESOURCE would let smbd exceed ext4's project quotas. Drop it on this thread, which smbd inherits from.
	// The thread ends with the goroutine, so the rest of the process keeps the capability.
	runtime.LockOSThread()
	held, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, unix.CAP_SYS_RESOURCE, 0, 0, 0)
	if held == 1 && os.Geteuid() == 0 {
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SYS_RESOURCE, 0, 0, 0); err != nil {
			s.log.Warn("smbd keeps CAP_SYS_RESOURCE, so on ext4 it can exceed a volume's quota", "cause", err)
		}
	}
	for backOff := firstBackOff; ; backOff = min(2*backOff, maxBackOff) {
		began := time.Now()
		err := s.run(ctx, func() {
			if first != nil {
				first <- nil
				first = nil
			}
		})
		if first != nil {
			first <- err
			return
		}
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, errRestarted) {
			continue
		}
		s.failure.Store(&err)
		if time.Since(began) > maxBackOff {
			backOff = firstBackOff
		}
		s.onFault(fmt.Errorf("%w; it starts again in %s", err, backOff))
		if !sleep(ctx, backOff) {
			return
		}
	}
}

// run runs smbd once, and returns why it ended.
func (s *supervisor) run(ctx context.Context, ready func()) error {
	port, err := freePort()
	if err != nil {
		return err
	}
	conf := fmt.Sprintf(globalConf, s.dir, port, squashedUser)
	err = errors.Join(
		s.dir.write(s.dir.path("smb.conf"), conf+fmt.Sprintf(smbdConf, s.dir), 0o644),
		s.dir.write(s.dir.path("rpc.conf"), conf+fmt.Sprintf(rpcConf, s.dir), 0o644),
	)
	if err != nil {
		return err
	}
	output, outputEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer output.Close()
	running, ended := context.WithCancel(ctx)
	defer ended()
	command := s.command(running, s.smbd, "--foreground", "--no-process-group", "--debug-stdout",
		"--log-basename", s.dir.path("samba"))
	command.Stdout, command.Stderr = outputEnd, outputEnd
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGTERM) }
	// smbd ends when this pipe closes, as it does however Stowage ends. Its children end with it.
	if _, err = command.StdinPipe(); err == nil {
		err = s.start(command)
	}
	_ = outputEnd.Close() // smbd has its own copy.
	if err != nil {
		return fmt.Errorf("start smbd: %w", err)
	}
	lastLine, exited := make(chan string, 1), make(chan struct{})
	go func() { lastLine <- s.forwardLog(output) }()
	go func() {
		_ = command.Wait() // ProcessState holds the result.
		close(exited)
		ended()
	}()

	var helper sync.WaitGroup
	defer helper.Wait()
	if awaitPort(running, port) {
		if s.rpcDir != "" {
			listening := make(chan struct{})
			helper.Go(func() { s.keepRPCRunning(running, listening) })
			<-listening
		}
		s.port.Store(uint32(port))
		s.failure.Store(nil)
		ready()
	} else {
		ended()
	}
	<-exited
	s.port.Store(0)
	_ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL) // Children that are left, if any.
	// The pipe closes when the last child has exited. Until then, a fence must still count them as running.
	_ = output.SetReadDeadline(time.Now().Add(stopTimeout))
	last := <-lastLine
	s.starting.Lock()
	defer s.starting.Unlock()
	s.group.Store(0)
	if s.restarting {
		s.restarting = false
		return errRestarted
	}
	return fmt.Errorf("smbd has ended (%v); its last message was %q", command.ProcessState, last)
}

func (s *supervisor) command(ctx context.Context, program string, args ...string) *exec.Cmd {
	return s.commandWith(ctx, "smb.conf", program, args...)
}

// commandWith returns a command of Samba that reads the named configuration file in the state directory.
func (s *supervisor) commandWith(ctx context.Context, conf, program string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, program, append([]string{"--configfile", s.dir.path(conf)}, args...)...)
	command.Dir, command.WaitDelay = "/", stopTimeout
	// Pass on nothing of Stowage's own environment, which may hold a token.
	command.Env = []string{
		"PATH=/usr/bin:/bin", "LD_PRELOAD=" + nssWrapper,
		"NSS_WRAPPER_PASSWD=" + s.dir.path("passwd"), "NSS_WRAPPER_GROUP=" + s.dir.path("group"),
		"_NO_WINBINDD=1",
	}
	return command
}

func (s *supervisor) forwardLog(output *os.File) (last string) {
	lines := bufio.NewReader(output)
	for {
		line, _, err := lines.ReadLine()
		if err != nil {
			return last
		}
		if text := strings.TrimSpace(string(line)); text != "" {
			last = text
			s.log.Log(context.Background(), levelOf(text), "smbd", "says", text)
		}
	}
}

// levelOf returns the level at which to log a line of Samba's output. Samba runs the free-space script with a user's
// effective IDs, so the loader refuses to preload nss_wrapper into it, and prints an error each time. The script does
// not need that library.
func levelOf(line string) slog.Level {
	if strings.Contains(line, nssWrapper+"' from LD_PRELOAD cannot be preloaded") {
		return slog.LevelDebug
	}
	return slog.LevelInfo
}

// control sends a message to smbd or one of its processes. It only logs a failure, since the process may just have
// ended: the caller must check for the effect.
func (s *supervisor) control(ctx context.Context, args ...string) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	if output, err := s.command(ctx, "smbcontrol", args...).CombinedOutput(); err != nil {
		s.log.Debug("smbcontrol failed", "arguments", args, "cause", err, "says", string(output))
	}
}

// owns reports whether pid is a process of the running smbd.
func (s *supervisor) owns(pid int) bool {
	group, err := syscall.Getpgid(pid)
	return err == nil && group != 0 && int64(group) == s.group.Load()
}

// dial connects to smbd from alias, and waits for it if it is starting again.
func (s *supervisor) dial(ctx context.Context, alias netip.Addr) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: alias.AsSlice()}}
	for err := errors.New("smbd is not running"); ; {
		if port := uint16(s.port.Load()); port != 0 {
			var conn net.Conn
			if conn, err = dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(loopback, port).String()); err == nil {
				return conn, nil
			}
		}
		if !sleep(ctx, dialPause) {
			return nil, err
		}
	}
}

func freePort() (uint16, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: loopback.AsSlice()})
	if err != nil {
		return 0, fmt.Errorf("find a loopback port for smbd: %w", err)
	}
	defer listener.Close()
	return uint16(listener.Addr().(*net.TCPAddr).Port), nil
}

func awaitPort(ctx context.Context, port uint16) bool {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for sleep(ctx, dialPause) {
		if conn, err := net.Dial("tcp", netip.AddrPortFrom(loopback, port).String()); err == nil {
			_ = conn.Close() // The connection only tested the port.
			return true
		}
	}
	return false
}
