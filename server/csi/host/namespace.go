// Package host is the node plugin's hold on its machine: programs, mount namespaces and mounts.
//
// Any of these can hang in the kernel for as long as an appliance is away, so every call here has a
// time limit, and a call that is repeated joins the one that hangs.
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
	// InPod says that the plugin is in a container that shares the host's processes. Otherwise it runs on
	// the host itself, and enters no namespace.
	InPod bool
}

// Root returns the namespace of the host's first process.
func (m Machine) Root() Namespace {
	if m.InPod {
		return 1
	}
	return Own
}

// Daemon returns the namespace of the host's daemon of this name. If none runs, it returns Root,
// where a socket may start it.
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

// isTrusted reports whether a process is as privileged as the plugin, and on its network. Any pod
// can give a process a daemon's name, and the plugin runs as root what it finds in that namespace.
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

// Do runs work with the namespace's files in view. Work must stay on its goroutine.
func (n Namespace) Do(work func() error) error {
	if n == Own || n.shares("mnt") {
		return work()
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The first thread cannot end, and /proc/self shows its namespaces. While it is held, another is chosen.
			defer runtime.UnlockOSThread()
			done <- n.Do(work)
			return
		}
		// The thread stays locked, so it ends with this goroutine and runs no other.
		if err := n.enter(); err != nil {
			done <- fmt.Errorf("entering the mount namespace of process %d (the plugin must be privileged, with hostPID): %w", n, err)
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
	// Threads share their root and working directory, and setns refuses one that does.
	return errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(int(file.Fd()), unix.CLONE_NEWNS))
}
