package disk

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/pagecache"
	"stowage.dev/stowage/store/sparse"
)

// ReadAt fills p, or fails. It may block.
func (d *Disk) ReadAt(p []byte, offset int64) (int, error) {
	if err := d.check(offset, int64(len(p))); err != nil {
		return 0, err
	}
	for done := 0; done < len(p); {
		n, err := unix.Pread(d.fd, p[done:], offset+int64(done))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return done, d.fault("read", offset, err)
		case n == 0: // Another program has truncated the image.
			return done, d.fault("read", offset, io.ErrUnexpectedEOF)
		default:
			done += n
		}
	}
	return len(p), nil
}

// ReadCached fills p from the page cache without waiting, and reports whether it could. If not, the contents
// of p are undefined, and the caller should use ReadAt.
func (d *Disk) ReadCached(p []byte, offset int64) bool {
	if !d.Capabilities().NoWaitRead || len(p) == 0 || d.check(offset, int64(len(p))) != nil {
		return false
	}
	n, ok := pagecache.Read(d.fd, p, offset)
	return ok && n == len(p)
}

// Prefetch asks the kernel to start reading a range into its cache.
func (d *Disk) Prefetch(offset, length int64) error {
	if err := d.check(offset, length); err != nil || length == 0 {
		return err
	}
	return os.NewSyscallError("fadvise", unix.Fadvise(d.fd, offset, length, unix.FADV_WILLNEED))
}

// Extent is a run of bytes that are all stored, or all a hole that reads as zeros.
type Extent struct {
	LengthBytes int64
	Allocated   bool
}

// ExtentAt returns the run that starts at offset. It is never empty, and ends with the disk at the latest.
// On a filesystem that can't find holes, the whole disk counts as allocated.
func (d *Disk) ExtentAt(offset int64) (Extent, error) {
	if err := d.check(offset, 1); err != nil {
		return Extent{}, err
	}
	start, end, err := sparse.NextData(d.fd, offset, d.Size())
	switch {
	case err != nil:
		return Extent{}, err
	case start > offset:
		return Extent{LengthBytes: start - offset}, nil
	}
	return Extent{LengthBytes: end - offset, Allocated: true}, nil
}
