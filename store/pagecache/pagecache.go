// Package pagecache reads what the kernel already holds of a file, for callers that must not wait for a disk.
package pagecache

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// quickBytes is the most that a read may copy without the scheduler's knowledge. Clients that stream ask
// for more at a time, and their reads set off the kernel's read-ahead.
const quickBytes = 16 << 10

var pageBytes = int64(os.Getpagesize())

// Holds reports whether all of a range is in the page cache now. Before Linux 6.5, which added cachestat,
// it always says no.
func Holds(fd int, offset, length int64) bool {
	if length == 0 {
		return false
	}
	var stat unix.Cachestat_t
	span := unix.CachestatRange{Off: uint64(offset), Len: uint64(length)}
	_, _, errno := unix.RawSyscall6(unix.SYS_CACHESTAT, uintptr(fd), uintptr(unsafe.Pointer(&span)), uintptr(unsafe.Pointer(&stat)), 0, 0, 0)
	return errno == 0 && int64(stat.Cache) == (offset+length-1)/pageBytes-offset/pageBytes+1
}

// Read fills p as far as the file and the cache go, and reports false if there is nothing to be had without
// waiting. The filesystem must support RWF_NOWAIT.
//
// A call that the scheduler knows of wakes the runtime's monitor thread, which costs more than a small read.
// One that it doesn't know of stops the next garbage collection, and so the program, for as long as it
// blocks. A miss can block, since it starts the disk's read and the disk's queue may be full. So only a
// small read of pages that are there goes unannounced.
func Read(fd int, p []byte, offset int64) (n int, ok bool) {
	vector := unix.Iovec{Base: unsafe.SliceData(p)}
	vector.SetLen(len(p))
	var got uintptr
	var errno unix.Errno
	if len(p) <= quickBytes && Holds(fd, offset, int64(len(p))) {
		got, _, errno = unix.RawSyscall6(unix.SYS_PREADV2, uintptr(fd), uintptr(unsafe.Pointer(&vector)), 1, uintptr(offset), uintptr(offset>>32), unix.RWF_NOWAIT)
	} else {
		got, _, errno = unix.Syscall6(unix.SYS_PREADV2, uintptr(fd), uintptr(unsafe.Pointer(&vector)), 1, uintptr(offset), uintptr(offset>>32), unix.RWF_NOWAIT)
	}
	if errno != 0 {
		return 0, false
	}
	return int(got), true
}
