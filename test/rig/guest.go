package rig

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"stowage.dev/stowage/test/need"
)

// Guest is an emulated machine with Debian's kernel and the host's programs. iscsid runs in it.
// What it writes vanishes, except under /job.
type Guest struct {
	Name    string
	Address string
	IQN     string
	Job     string // The host directory that is mounted at /job in the guest.

	number  int
	process *os.Process
	exited  chan struct{}
}

const (
	agentPort       = "7000"
	agentExitMarker = "\x00exit "
	sharedGuests    = 2
	scriptTimeout   = 3 * Patience
)

var (
	sharedMu sync.Mutex // Guards shared.
	shared   [sharedGuests + 1]*Guest
	booted   atomic.Int32
)

// SharedGuest returns guest 1 or 2, which other tests use at the same time. Use your own mount points and files, and
// log out only of your own targets. Unmount in a t.Cleanup that you register after starting the appliance, so that it
// runs while the appliance is still up.
func SharedGuest(t testing.TB, number int) *Guest {
	t.Helper()
	needGuests(t)
	guest := func() *Guest {
		sharedMu.Lock()
		defer sharedMu.Unlock()
		if shared[number] == nil {
			shared[number] = boot(t, number)
		}
		return shared[number]
	}()
	guest.await(t)
	return guest
}

// NewGuest boots a guest for this test alone, which the test may disconnect, kill or reconfigure.
func NewGuest(t testing.TB) *Guest {
	t.Helper()
	needGuests(t)
	guest := boot(t, sharedGuests+int(booted.Add(1)))
	t.Cleanup(guest.Kill)
	guest.await(t)
	return guest
}

func needGuests(t testing.TB) {
	t.Helper()
	NeedLab(t)
	need.Program(t, "qemu-system-x86_64", "iscsid", "mount.nfs")
}

func stopSharedGuests() {
	for _, guest := range shared {
		if guest != nil {
			guest.Kill()
		}
	}
}

func boot(t testing.TB, number int) *Guest {
	t.Helper()
	name := "guest" + strconv.Itoa(number)
	g := &Guest{
		Name: name, Address: fmt.Sprintf("192.0.2.%d", 10+number), IQN: "iqn.2026-01.test.lab:" + name,
		Job: filepath.Join(scratch, name), number: number, exited: make(chan struct{}),
	}
	log, err := os.Create(g.Job + ".log")
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	command := exec.Command(Path(t, "test/lab/guest"), Path(t, "test/lab/agent"), agentPort)
	command.Env = append(os.Environ(), "GUEST="+strconv.Itoa(number), "JOB="+g.Job, "TIMEOUT=14400")
	command.Dir = "/"
	command.Stdout, command.Stderr = log, log
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	g.process = command.Process
	go func() {
		_ = command.Wait()
		close(g.exited)
	}()
	return g
}

func (g *Guest) await(t testing.TB) {
	t.Helper()
	Eventually(t, g.Name+" has booted", func() bool {
		select {
		case <-g.exited:
			log, _ := os.ReadFile(g.Job + ".log")
			t.Fatalf("%s has ended:\n%s", g.Name, log)
		default:
		}
		_, err := os.Stat(filepath.Join(g.Job, "ready"))
		return err == nil
	})
}

// Try runs a bash script as root with errexit, nounset and pipefail, and returns its standard output and
// error together. A process that outlives the script must send its output elsewhere. Remember that
// errexit ignores `! command`.
func (g *Guest) Try(script string) (string, error) {
	conn, err := g.dial()
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(scriptTimeout))
	if _, err := fmt.Fprintf(conn, "%s\x00", script); err != nil {
		return "", err
	}
	var output strings.Builder
	for reader := bufio.NewReader(conn); ; {
		line, err := reader.ReadString('\n')
		text, status, ended := strings.Cut(line, agentExitMarker)
		output.WriteString(text)
		switch {
		case ended && status == "0\n":
			return output.String(), nil
		case ended:
			return output.String(), errors.New("exit status " + strings.TrimSpace(status))
		case err != nil:
			return output.String(), err
		}
	}
}

// dial retries, because the agent starts listening just after it reports that it is ready.
func (g *Guest) dial() (net.Conn, error) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		conn, err := net.DialTimeout("tcp", net.JoinHostPort(g.Address, agentPort), time.Minute)
		if err == nil || time.Now().After(deadline) {
			return conn, err
		}
	}
}

// Run is like Try, but fails the test on an error.
func (g *Guest) Run(t testing.TB, script string) string {
	t.Helper()
	output, err := g.Try(script)
	g.check(t, output, err)
	return output
}

// Runf is Run with a format.
func (g *Guest) Runf(t testing.TB, format string, args ...any) string {
	t.Helper()
	return g.Run(t, fmt.Sprintf(format, args...))
}

// Background starts a script that must succeed. The function that it returns waits for the output.
func (g *Guest) Background(t testing.TB, script string) (wait func() string) {
	var output string
	done := make(chan error, 1)
	go func() {
		var err error
		output, err = g.Try(script)
		done <- err
	}()
	return func() string {
		t.Helper()
		err := <-done
		g.check(t, output, err)
		return output
	}
}

func (g *Guest) check(t testing.TB, output string, err error) {
	t.Helper()
	if err != nil {
		console, _ := os.ReadFile(filepath.Join(g.Job, "console"))
		t.Fatalf("%s: %v\n%s\nits console ends:\n%s",
			g.Name, err, lastLines(output, 200), lastLines(string(console), 15))
	}
}

// SetCable pulls the guest's network cable, or plugs it back in. Scripts that run in it carry on.
func (g *Guest) SetCable(t testing.TB, plugged bool) {
	t.Helper()
	args := []string{"link", "set", "tap" + strconv.Itoa(g.number), "nomaster"}
	if plugged {
		args = append(args[:len(args)-1], "master", bridge)
	}
	Run(t, "ip", args...)
}

// Kill stops the guest as a power cut would, without closing its connections.
func (g *Guest) Kill() {
	_ = g.process.Signal(syscall.SIGTERM)
	<-g.exited
}
