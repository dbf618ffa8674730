package extents

import (
	"context"
	"errors"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// These are from linux/fs.h and linux/fiemap.h.
const (
	fsIocFiemap        = 0xc020660b
	fiemapExtentLast   = 0x1
	fiemapExtentShared = 0x2000
)

// fiemap is struct fiemap, followed by its array of struct fiemap_extent.
type fiemap struct {
	start, length                        uint64
	flags, mappedExtents, extentCount, _ uint32
	extents                              [256]struct {
		logical, physical, length uint64
		_                         [2]uint64
		flags                     uint32
		_                         [3]uint32
	}
}

// eachShared calls found for each extent of a file that another file, or another part of this one, also maps.
// It finds none on a filesystem without FIEMAP.
func (f *fiemap) eachShared(ctx context.Context, fd int, found func(extent)) error {
	for offset := uint64(0); ctx.Err() == nil; {
		f.start, f.length, f.flags, f.extentCount = offset, math.MaxUint64-offset, 0, uint32(len(f.extents))
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), fsIocFiemap, uintptr(unsafe.Pointer(f)))
		switch {
		case errors.Is(errno, unix.EOPNOTSUPP), errno == 0 && f.mappedExtents == 0:
			return nil
		case errno != 0:
			return os.NewSyscallError("FIEMAP", errno)
		}
		for _, e := range f.extents[:f.mappedExtents] {
			if e.flags&fiemapExtentShared != 0 {
				found(extent{e.physical, e.physical + e.length})
			}
			if e.flags&fiemapExtentLast != 0 {
				return nil
			}
			offset = e.logical + e.length
		}
	}
	return ctx.Err()
}
