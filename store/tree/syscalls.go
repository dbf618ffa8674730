package tree

import (
	"errors"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// noFD stands for a descriptor that is not open.
const noFD = -1

func isAny(err error, errnos ...unix.Errno) bool {
	return err != nil && slices.ContainsFunc(errnos, func(errno unix.Errno) bool { return errors.Is(err, errno) })
}

// uninterrupted repeats a call that a signal cut short. Lustre does not restart those itself, and the Go
// runtime sends signals all the time.
func uninterrupted(call func() (int, error)) (int, error) {
	for {
		n, err := call()
		if !isAny(err, unix.EINTR) {
			return n, err
		}
	}
}

// closeFD closes a descriptor whose write errors, if any, a sync has reported or will.
func closeFD(fd int) {
	if fd != noFD {
		_ = unix.Close(fd)
	}
}

// procPath names the file behind a descriptor, for the calls that refuse an O_PATH one. If that file is a
// symlink, the path leads to the symlink itself.
func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func openAt(dirFD int, name string, flags int, mode uint32) (int, error) {
	return uninterrupted(func() (int, error) { return unix.Openat(dirFD, name, flags|unix.O_CLOEXEC, mode) })
}

// openPath refers to a directory's entry without following or opening it.
func openPath(dirFD int, name string) (int, error) {
	return openAt(dirFD, name, unix.O_PATH|unix.O_NOFOLLOW, 0)
}

// reopen opens the file behind fd anew, with the permissions of the calling thread.
func reopen(fd, flags int) (int, error) { return openAt(unix.AT_FDCWD, procPath(fd), flags, 0) }

const (
	statFlags = unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT
	statMask  = unix.STATX_BASIC_STATS | unix.STATX_BTIME | unix.STATX_MNT_ID
)

func statAt(dirFD int, name string, st *unix.Statx_t) error {
	_, err := uninterrupted(func() (int, error) { return 0, unix.Statx(dirFD, name, statFlags, statMask, st) })
	return err
}

// stat describes the file behind fd.
func stat(fd int, st *unix.Statx_t) error { return statFields(fd, statMask, st) }

// statRoom asks for the type, the size and the blocks alone. Once its times have been seen, Linux 6.13 and
// later give a file new ones at its next write, and the sync after that has an inode to write too.
func statRoom(fd int, st *unix.Statx_t) error {
	return statFields(fd, unix.STATX_TYPE|unix.STATX_SIZE|unix.STATX_BLOCKS, st)
}

// statFields makes the call itself because the library's allocates.
func statFields(fd int, mask uintptr, st *unix.Statx_t) error {
	var emptyName byte
	for {
		_, _, errno := unix.Syscall6(unix.SYS_STATX, uintptr(fd), uintptr(unsafe.Pointer(&emptyName)), statFlags, mask, uintptr(unsafe.Pointer(st)), 0)
		switch errno {
		case 0:
			return nil
		case unix.EINTR:
		case unix.ENOENT: // Lustre's answer once another client has deleted the file.
			return unix.ESTALE
		default:
			return errno
		}
	}
}

func readlinkAt(dirFD int, name string) (string, error) {
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(dirFD, name, target[:])
	if err != nil {
		return "", err
	}
	return string(target[:n]), nil
}
