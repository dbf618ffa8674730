package tree

import (
	"sync"

	"golang.org/x/sys/unix"
)

// The server must be able to open its files whatever their modes: to serve a file that its owner has open, to resolve a
// handle, and to copy. An unprivileged server does that by adding u+rwx to the mode for one call.

// modeLocks prevent other calls from seeing or changing such a temporary mode. There is a lock for each device, so that
// a hung pool does not stall the others.
var modeLocks [251]sync.Mutex

func modeLock(device uint64) *sync.Mutex { return &modeLocks[device%uint64(len(modeLocks))] }

// withOwnersRights calls do. If that fails with EACCES in an unprivileged server, it calls do again with u+rwx
// temporarily added to the mode of fd.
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

// statRealMode is like stat, but never returns a temporary mode. Use it when the mode will be shown or copied.
func statRealMode(fd int, st *unix.Statx_t) error {
	if err := stat(fd, st); err != nil || st.Mode&unix.S_IRWXU != unix.S_IRWXU || Privileged() {
		return err
	}
	lock := modeLock(deviceOf(st))
	lock.Lock()
	defer lock.Unlock()
	return stat(fd, st)
}

// chmod sets a file's mode. It waits for any temporary mode to end, which would otherwise undo the change.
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

// openPathAsServer is like openPath, but works whatever the directory's mode.
func openPathAsServer(dirFD int, name string) (int, error) {
	return openWithOwnersRights(dirFD, func() (int, error) { return openPath(dirFD, name) })
}

// keepAtime stops reads through fd from updating the atime. It fails harmlessly if the server is unprivileged and the
// file belongs to another user.
func keepAtime(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NOATIME) }
