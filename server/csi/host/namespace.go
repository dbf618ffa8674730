// Package host gives the node plugin access to its machine: programs, mount namespaces and mounts.
//
// Any of these can hang in the kernel while an appliance is unreachable. So every call here has a timeout, and a
// repeated call waits for the hung one instead of starting again.
package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Namespace is the mount namespace of the process with this ID.
type Namespace int

// Own is the plugin's namespace.
const Own Namespace = 0

// Machine finds the host's namespaces.
type Machine struct {
	// InPod is set if the plugin runs in a container that shares the host's PID namespace. Otherwise the plugin runs
	// directly on the host, and never changes its namespace.
	InPod bool
}

// Root returns the mount namespace of the host's PID 1.
func (m Machine) Root() Namespace {
	if m.InPod {
		return 1
	}
	return Own
}

// Daemon returns the mount namespace of the named daemon on the host. If the daemon is not running, it returns Root,
// where socket activation may start it.
func (m Machine) Daemon(name string) Namespace {
	if !m.InPod {
		return Own
	}
	files, _ := filepath.Glob("/proc/[0-9]*/comm")
	for _, file := range files {
		if comm, err := os.ReadFile(file); err != nil || strings.TrimSpace(string(comm)) != name {
			continue
		}
		if pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file))); isTrusted(Namespace(pid)) {
			return Namespace(pid)
		}
	}
	return m.Root()
}

// isTrusted reports whether a process is as privileged as the plugin, and in its network namespace. Any pod can name
// a process after a daemon, and the plugin would then run that pod's programs as root.
func isTrusted(process Namespace) bool {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3, Pid: int32(process)}
	var sets [2]unix.CapUserData
	return process.shares("user") && process.shares("net") &&
		unix.Capget(&header, &sets[0]) == nil && sets[0].Permitted&(1<<unix.CAP_SYS_ADMIN) != 0
}

func (n Namespace) file(kind string) string { return fmt.Sprintf("/proc/%d/ns/%s", n, kind) }

// shares reports whether the process is in the plugin's own namespace of this kind.
func (n Namespace) shares(kind string) bool {
	theirs, err := os.Readlink(n.file(kind))
	ours, _ := os.Readlink("/proc/self/ns/" + kind)
	return err == nil && theirs == ours
}

// Do runs work inside the mount namespace. Goroutines that work starts do not run inside it.
func (n Namespace) Do(work func() error) error {
	if n == Own || n.shares("mnt") {
		return work()
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The main thread must not change its namespace: it cannot exit, and /proc/self describes it. Keep it
			// locked, so that the nested call gets another thread.
			defer runtime.UnlockOSThread()
			done <- n.Do(work)
			return
		}
		// The thread is never unlocked, so it exits with this goroutine and runs no other.
		if err := n.enter(); err != nil {
			done <- fmt.Errorf("entering the mount namespace of process %d "+
				"(the plugin must be privileged, with hostPID): %w", n, err)
			return
		}
		done <- work()
	}()
	return <-done
}

func (n Namespace) enter() error {
	file, err := os.Open(n.file("mnt"))
	if err != nil {
		return err
	}
	defer file.Close()
	// setns refuses a thread that shares its root and working directory with other threads.
	return errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(file.Fd()), unix.CLONE_NEWNS))
}
