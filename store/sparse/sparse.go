// Package sparse finds the data in files that have holes, and copies files without filling the holes in.
package sparse

import (
	"context"
	"errors"
	"io"
	"math"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// pieceBytes is how much is copied between two looks at the context.
	pieceBytes = 1 << 20
	// holeBytes is the smallest run of zeros that is left as a hole.
	holeBytes = 4096
)

var pieces = sync.Pool{New: func() any { return new([pieceBytes]byte) }}

// NextData returns the first run of data in [offset, limit), or limit twice if there is none. A filesystem
// that can't find holes reports all of a file as data. It moves the descriptor's offset.
func NextData(fd int, offset, limit int64) (start, end int64, err error) {
	return nextRun(fd, offset, limit, 0)
}

// nextRun is NextData, but takes a rest of up to slackBytes for data. The search for a hole knows no limit:
// it may pass over every extent of a large file, which costs more than reading a few zeros.
func nextRun(fd int, offset, limit, slackBytes int64) (start, end int64, err error) {
	start, err = unix.Seek(fd, offset, unix.SEEK_DATA)
	if end = limit; err == nil && limit-start > slackBytes {
		end, err = unix.Seek(fd, start, unix.SEEK_HOLE)
	}
	switch {
	case errors.Is(err, unix.ENXIO), err == nil && start >= limit:
		return limit, limit, nil
	case err != nil:
		return 0, 0, os.NewSyscallError("lseek", err)
	}
	// A hole punched between the two calls must not yield an empty run, which would stall a loop.
	return start, min(max(end, start+1), limit), nil
}

// Reflink makes the empty file dst share all of src's blocks. It reports false, and no error, where the
// filesystem can't, or the two lie on different ones.
func Reflink(dst, src *os.File) (bool, error) {
	return cloned(unix.IoctlFileClone(int(dst.Fd()), int(src.Fd())))
}

// ReflinkRange is Reflink for [offset, offset+length) of both files. It also reports false for a range
// that is not made of whole blocks.
func ReflinkRange(dst, src *os.File, offset, length int64) (bool, error) {
	return cloned(unix.IoctlFileCloneRange(int(dst.Fd()), &unix.FileCloneRange{
		Src_fd: int64(src.Fd()), Src_offset: uint64(offset), Src_length: uint64(length), Dest_offset: uint64(offset),
	}))
}

func cloned(err error) (bool, error) {
	for _, cannot := range [...]unix.Errno{unix.EOPNOTSUPP, unix.EXDEV, unix.EINVAL, unix.ENOTTY, unix.ENOSYS} {
		if errors.Is(err, cannot) {
			return false, nil
		}
	}
	return err == nil, os.NewSyscallError("reflink", err)
}

// CountExtents returns in how many pieces a file lies on disk, which is what a reflink's cost depends on.
func CountExtents(file *os.File) (int, error) {
	const fsIocFiemap = 0xc020660b
	// With no room for extents, the kernel counts them.
	fiemap := struct {
		start, length                        uint64
		flags, mappedExtents, extentCount, _ uint32
	}{length: math.MaxUint64}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), fsIocFiemap, uintptr(unsafe.Pointer(&fiemap))); errno != 0 {
		return 0, os.NewSyscallError("FIEMAP", errno)
	}
	return int(fiemap.mappedExtents), nil
}

// Copy gives the empty file dst the contents and length of src: by reflink if it can, and else with the
// holes kept. It copies no metadata, and the last sync is the caller's. Progress, if not nil, is told of
// each further number of bytes dealt with, holes included.
func Copy(ctx context.Context, dst, src *os.File, progress func(bytes int64)) error {
	if progress == nil {
		progress = func(int64) {}
	}
	info, err := src.Stat()
	if err != nil {
		return err
	}
	size := info.Size()
	shared, err := Reflink(dst, src)
	if err != nil {
		return err
	}
	if shared {
		progress(size)
		return nil
	}
	if err := dst.Truncate(size); err != nil {
		return err
	}
	return copyData(ctx, dst, src, 0, size, progress)
}

// CopyRange copies [offset, offset+length) of src to the same place in dst, which must read as zeros
// there. Holes and runs of zeros are not written, so dst's length is the caller's to set.
func CopyRange(dst, src *os.File, offset, length int64) error {
	return copyData(context.Background(), dst, src, offset, offset+length, func(int64) {})
}

func copyData(ctx context.Context, dst, src *os.File, offset, limit int64, progress func(int64)) error {
	piece := pieces.Get().(*[pieceBytes]byte)
	defer pieces.Put(piece)
	var backlog Backlog
	for offset < limit {
		start, end, err := nextRun(int(src.Fd()), offset, limit, pieceBytes)
		if err != nil {
			return err
		}
		progress(start - offset)
		for offset = start; offset < end; {
			if err := ctx.Err(); err != nil {
				return err
			}
			want := min(end-offset, pieceBytes)
			n, err := src.ReadAt(piece[:want], offset)
			if err != nil && !errors.Is(err, io.EOF) {
				return err
			}
			if err := writeNonZero(dst, piece[:n], offset); err != nil {
				return err
			}
			if err := backlog.Add(dst, want); err != nil {
				return err
			}
			offset += want
			progress(want)
		}
	}
	return nil
}

// writeNonZero writes data, but for its blocks of zeros.
func writeNonZero(dst *os.File, data []byte, offset int64) error {
	for start := 0; start < len(data); {
		end := start
		for end < len(data) && !startsWithZeros(data[end:]) {
			end += holeBytes
		}
		if end > start {
			if _, err := dst.WriteAt(data[start:min(end, len(data))], offset+int64(start)); err != nil {
				return err
			}
		}
		start = end + holeBytes
	}
	return nil
}

func startsWithZeros(data []byte) bool {
	return len(data) >= holeBytes && [holeBytes]byte(data) == [holeBytes]byte{}
}
