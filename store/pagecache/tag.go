package pagecache

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// writeLifeNone is RWH_WRITE_LIFE_NONE of fcntl(2): the file's data has no particular lifetime. An inode that has
// just been read from disk has another value, RWH_WRITE_LIFE_NOT_SET.
const writeLifeNone = 1

// Tag labels the kernel's in-memory inode of a file, by setting its write lifetime hint. The caller must own the
// file. The kernel never stores the hint, so the tag outlives the process and its mount namespace, but not a reboot,
// an unmount of the filesystem, or the eviction of the inode.
func Tag(fd int) error {
	hint := uint64(writeLifeNone)
	return writeHint(fd, unix.F_SET_RW_HINT, &hint)
}

// Tagged reports whether a file's inode has stayed in memory since [Tag]. If so, each write since then is on disk,
// or is still in the page cache, or has left an error for a sync to report.
func Tagged(fd int) bool {
	var hint uint64
	return writeHint(fd, unix.F_GET_RW_HINT, &hint) == nil && hint == writeLifeNone
}

func writeHint(fd int, command uintptr, hint *uint64) error {
	if _, _, errno := unix.Syscall(unix.SYS_FCNTL, uintptr(fd), command, uintptr(unsafe.Pointer(hint))); errno != 0 {
		return os.NewSyscallError("fcntl", errno)
	}
	return nil
}
