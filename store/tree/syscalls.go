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

// retryEINTR repeats a call that a signal has interrupted. Lustre does not restart such calls itself, and the Go
// runtime sends signals all the time.
func retryEINTR(call func() (int, error)) (int, error) {
	for {
		n, err := call()
		if !isAny(err, unix.EINTR) {
			return n, err
		}
	}
}

// closeFD closes a descriptor unless it is noFD. It ignores the error, because syncs report failed writes.
func closeFD(fd int) {
	if fd != noFD {
		_ = unix.Close(fd)
	}
}

// procPath names the file behind a descriptor, for the calls that refuse an O_PATH one. If that file is a
// symlink, the path leads to the symlink itself.
func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// procDirFD is the directory of [procPath]. The frequent calls start there, which saves looking it up.
var procDirFD, _ = openAt(unix.AT_FDCWD, "/proc/self/fd", unix.O_PATH|unix.O_DIRECTORY, 0)

func openAt(dirFD int, name string, flags int, mode uint32) (int, error) {
	return retryEINTR(func() (int, error) { return unix.Openat(dirFD, name, flags|unix.O_CLOEXEC, mode) })
}

// openPath opens a directory entry with O_PATH, and does not follow a symlink.
func openPath(dirFD int, name string) (int, error) {
	return openAt(dirFD, name, unix.O_PATH|unix.O_NOFOLLOW, 0)
}

// reopen opens the file behind fd again, with the permissions of the calling thread.
func reopen(fd, flags int) (int, error) { return openAt(procDirFD, strconv.Itoa(fd), flags, 0) }

const (
	statFlags = unix.AT_EMPTY_PATH | unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT
	statMask  = unix.STATX_BASIC_STATS | unix.STATX_BTIME | unix.STATX_MNT_ID
)

func statAt(dirFD int, name string, st *unix.Statx_t) error {
	_, err := retryEINTR(func() (int, error) { return 0, unix.Statx(dirFD, name, statFlags, statMask, st) })
	return err
}

// stat describes the file behind fd.
func stat(fd int, st *unix.Statx_t) error { return statFields(fd, statMask, st) }

// statSize asks only for the type, the size and the blocks. In Linux 6.13 and later, reading a file's timestamps makes
// its next write update them, and the following sync must then write the inode too.
func statSize(fd int, st *unix.Statx_t) error {
	return statFields(fd, unix.STATX_TYPE|unix.STATX_SIZE|unix.STATX_BLOCKS, st)
}

// statFields makes the system call directly, because the library's wrapper allocates memory.
func statFields(fd int, mask uintptr, st *unix.Statx_t) error {
	var emptyName byte
	for {
		_, _, errno := unix.Syscall6(unix.SYS_STATX,
			uintptr(fd), uintptr(unsafe.Pointer(&emptyName)), statFlags, mask, uintptr(unsafe.Pointer(st)), 0)
		switch errno {
		case 0:
			return nil
		case unix.EINTR:
		case unix.ENOENT: // Lustre answers this once another client has deleted the file.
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
