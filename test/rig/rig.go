// Package rig runs the real stowage binary and real Linux clients for the tests in test/e2e.
//
// The tests run inside test/lab/lab, a private network. Each appliance has its own address there and uses the
// standard ports. Clients on the host connect from [HostAddress]. Tests share guests, because booting one is slow.
package rig

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"stowage.dev/stowage/test/need"
)

const (
	// HostAddress is the source address of clients that run on the host.
	HostAddress = "192.0.2.1"
	// Network holds the host, the appliances and the guests.
	Network = "192.0.2.0/24"
	// Patience is the timeout for something that should happen soon. It is long because guests are emulated.
	Patience = 3 * time.Minute

	bridge = "lab0"
)

// scratch is the directory for what several tests share: built binaries, and the guests' job directories.
var scratch string

// Main runs a package's tests, and ends the guests that they shared.
func Main(m *testing.M) int {
	var err error
	if scratch, err = os.MkdirTemp("", "stowage-rig-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer os.RemoveAll(scratch)
	if err := os.Chmod(scratch, 0o755); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer stopSharedGuests()
	return m.Run()
}

// NeedLab requires the private network.
func NeedLab(t testing.TB) {
	t.Helper()
	_, err := net.InterfaceByName(bridge)
	need.That(t, err == nil, "the lab's network: run it with `make test-e2e`, as root")
}

var root = sync.OnceValues(func() ([]byte, error) {
	return exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
})

// Path returns the absolute form of a path that starts at the repository's root.
func Path(t testing.TB, elements ...string) string {
	t.Helper()
	dir, err := root()
	if err != nil {
		t.Fatalf("finding the repository: %v", err)
	}
	return filepath.Join(append([]string{strings.TrimSpace(string(dir))}, elements...)...)
}

var built sync.Map // From a program's name to the func() error that builds it once.

// Build builds a main package, such as "cmd/stowage", once, and returns the program. Guests can run it.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	return build(t, pkg, filepath.Base(pkg), "build")
}

// BuildTest is Build for a package's test binary.
func BuildTest(t testing.TB, pkg string) string {
	t.Helper()
	return build(t, pkg, filepath.Base(pkg)+".test", "test", "-c")
}

func build(t testing.TB, pkg, name string, subcommand ...string) string {
	t.Helper()
	// Give each binary its own directory, because a guest may have cached the listing of an existing one.
	program := filepath.Join(scratch, name+".d", name)
	command := exec.Command("go", append(subcommand, "-ldflags=-s -w", "-o", program, Path(t, pkg))...)
	once, _ := built.LoadOrStore(name, sync.OnceValue(func() error {
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%w\n%s", err, output)
		}
		return nil
	}))
	if err := once.(func() error)(); err != nil {
		t.Fatalf("building %s: %v", pkg, err)
	}
	return program
}

// Stowage returns the path of the binary under test.
func Stowage(t testing.TB) string {
	t.Helper()
	return Build(t, "cmd/stowage")
}

// Try runs a program on the host, and returns its standard output and error together.
func Try(name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	defer cancel()
	command := exec.CommandContext(ctx, name, args...)
	command.WaitDelay = time.Second
	output, err := command.CombinedOutput()
	return string(output), err
}

// Run is like Try, but fails the test on an error.
func Run(t testing.TB, name string, args ...string) string {
	t.Helper()
	need.Program(t, name)
	output, err := Try(name, args...)
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, output)
	}
	return output
}

// Eventually polls until holds returns true; what names the condition.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 5 * time.Millisecond; !holds(); pause = min(2*pause, 500*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting until %s", Patience, what)
		}
		time.Sleep(pause)
	}
}

// TempDir is t.TempDir with a short path, which Unix sockets need, and open to other users.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp(scratch, "")
	if err == nil {
		err = os.Chmod(dir, 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
