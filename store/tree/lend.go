package tree

import (
	"sync"

	"golang.org/x/sys/unix"
)

// The server must reach its files whatever their modes: to serve an owner's open file, to find a handle,
// to copy. Without privileges, that takes lending itself the owner's permissions for a moment.

// modeLocks keep a lent mode from being seen or changed. They go by device, so that a hung pool stalls no
// other.
var modeLocks [251]sync.Mutex

func modeLock(device uint64) *sync.Mutex { return &modeLocks[device%uint64(len(modeLocks))] }

// withOwnersRights makes a call, and repeats it with a lent mode if it must.
func withOwnersRights(fd int, do func() error) error {
	err := do()
	var st unix.Statx_t
	if !isAny(err, unix.EACCES) || Privileged() || stat(fd, &st) != nil {
		return err
	}
	lock := modeLock(deviceOf(&st))
	lock.Lock()
	defer lock.Unlock()
	if stat(fd, &st) != nil || unix.Chmod(procPath(fd), modeOf(&st)|unix.S_IRWXU) != nil {
		return err
	}
	err = do()
	if restoreErr := unix.Chmod(procPath(fd), modeOf(&st)); err == nil {
		return restoreErr
	}
	return err
}

// statUnlent is stat for a mode that will be shown or copied.
func statUnlent(fd int, st *unix.Statx_t) error {
	if err := stat(fd, st); err != nil || st.Mode&unix.S_IRWXU != unix.S_IRWXU || Privileged() {
		return err
	}
	lock := modeLock(deviceOf(st))
	lock.Lock()
	defer lock.Unlock()
	return stat(fd, st)
}

// chmod sets a mode that no loan's end will undo.
func chmod(fd int, mode uint32) error {
	if !Privileged() {
		var st unix.Statx_t
		if err := stat(fd, &st); err != nil {
			return err
		}
		lock := modeLock(deviceOf(&st))
		lock.Lock()
		defer lock.Unlock()
	}
	return unix.Chmod(procPath(fd), mode)
}

// openWithOwnersRights is withOwnersRights for a call that returns a descriptor.
func openWithOwnersRights(fd int, open func() (int, error)) (int, error) {
	opened := noFD
	err := withOwnersRights(fd, func() (err error) {
		opened, err = open()
		return err
	})
	if err != nil {
		closeFD(opened)
		return noFD, err
	}
	return opened, nil
}

// openAsServer opens the file or directory behind fd whatever its mode.
func openAsServer(fd, flags int) (int, error) {
	opened, err := openWithOwnersRights(fd, func() (int, error) { return reopen(fd, flags) })
	if err == nil {
		keepAtime(opened)
	}
	return opened, err
}

// openPathAsServer is openPath whatever the directory's mode.
func openPathAsServer(dirFD int, name string) (int, error) {
	return openWithOwnersRights(dirFD, func() (int, error) { return openPath(dirFD, name) })
}

// keepAtime stops reads through fd from writing to the disk. It fails, harmlessly, for an unprivileged
// server and another user's file.
func keepAtime(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NOATIME) }
