package smb

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// canUnshareMounts reports whether smbd can have a mount namespace of its own.
func canUnshareMounts(smbd string) bool {
	probe := exec.Command(smbd, "--version")
	probe.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS}
	return probe.Run() == nil
}

// inNamespace calls do in smbd's mount namespace, from which no mount propagates to the host. It does nothing if smbd
// is not running. Only one thread enters the namespace, so do must not start goroutines.
func (s *supervisor) inNamespace(do func() error) error {
	pid := s.group.Load()
	if pid == 0 {
		return nil
	}
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", pid))
	if err != nil {
		return err
	}
	defer namespace.Close()
	if s.group.Load() != pid {
		return nil // The process ID may have been reused.
	}
	return onDisposableThread(func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return fmt.Errorf("unshare the working directory: %w", err)
		}
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("enter the mount namespace of smbd: %w", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
			return fmt.Errorf("stop the propagation of smbd's mounts: %w", err)
		}
		return do()
	})
}

// onDisposableThread calls do on a thread that ends afterwards.
func onDisposableThread(do func() error) error {
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			result <- do()
			return
		}
		// The main thread never ends, and /proc/self shows its mounts. Holding it makes the next try get another.
		defer runtime.UnlockOSThread()
		result <- onDisposableThread(do)
	}()
	return <-result
}

// bindReadOnly mounts the directory source on target. It makes the mount read-only at staging first, which no
// client can reach, so that target is never writable.
func bindReadOnly(source, staging, target string) (err error) {
	if err := unix.Mount(source, staging, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount %s: %w", source, err)
	}
	defer func() { err = errors.Join(err, unix.Unmount(staging, unix.MNT_DETACH)) }()
	const flags = unix.MS_RDONLY | unix.MS_NODEV | unix.MS_NOSUID | unix.MS_NOSYMFOLLOW
	if err := unix.Mount("", staging, "", unix.MS_REMOUNT|unix.MS_BIND|flags, ""); err != nil {
		return fmt.Errorf("make the mount of %s read-only: %w", source, err)
	}
	if err := unix.Mount(staging, target, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

// followsSymlinks reports whether the kernel follows the symlinks on a mount. Before Linux 5.10 it ignores nosymfollow.
func followsSymlinks(mount string) bool {
	const stNoSymfollow = 0x2000
	var stat unix.Statfs_t
	return unix.Statfs(mount, &stat) != nil || stat.Flags&stNoSymfollow == 0
}

// descriptorPath names the file behind a descriptor, whatever has happened to its path since it was opened.
func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// sameFile reports whether two paths lead to one file, as a bind mount and its source do.
func sameFile(a, b string) bool {
	first, firstErr := os.Lstat(a)
	second, secondErr := os.Lstat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
