package tree

import (
	"cmp"

	"golang.org/x/sys/unix"
)

// maxCopyBytes limits one [File.CopyFrom], so that a deny or a snapshot never waits long for it.
const maxCopyBytes = 64 << 20

// SeekContent finds the next hole, or the next data, from offset on. The file's end counts as a hole.
// If there is no more data, it returns the size and eof. An offset at or past the end gives ENXIO.
func (f *File) SeekContent(offset int64, hole bool) (found int64, eof bool, err error) {
	attr, err := f.Attr()
	if err != nil {
		return 0, false, err
	}
	if offset < 0 || offset >= attr.SizeBytes {
		return 0, false, unix.ENXIO
	}
	whence := unix.SEEK_DATA
	if hole {
		whence = unix.SEEK_HOLE
	}
	found, err = unix.Seek(f.fd, offset, whence)
	if isAny(err, unix.ENXIO) {
		return attr.SizeBytes, true, nil
	}
	return found, found >= attr.SizeBytes, err
}

// Allocate preallocates a range, and extends the file if the range ends beyond it.
func (f *File) Allocate(c Caller, offset, length int64) error {
	return f.fallocate(c, f.node.files.capabilities.Allocate, 0, offset, length)
}

// Deallocate punches a hole. The file's size does not change.
func (f *File) Deallocate(c Caller, offset, length int64) error {
	const mode = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	return f.fallocate(c, f.node.files.capabilities.PunchHole, mode, offset, length)
}

func (f *File) fallocate(c Caller, supported bool, mode uint32, offset, length int64) error {
	switch {
	case !supported:
		return unix.EOPNOTSUPP
	case length == 0:
		return unix.EINVAL
	}
	return f.changeDurably(c, offset, length, mode&unix.FALLOC_FL_PUNCH_HOLE == 0, func() error {
		_, err := retryEINTR(func() (int, error) { return 0, unix.Fallocate(f.fd, mode, offset, length) })
		return err
	})
}

func (f *File) changeDurably(c Caller, offset, length int64, grows bool, call func() error) error {
	failures := f.node.failedSyncs.Load()
	if err := f.changeData(c, offset, length, grows, call); err != nil {
		return err
	}
	return f.node.syncSince(failures, true)
}

// sourceLength validates a range to copy from src, and returns its length. A length of 0 means the rest of src.
func (f *File) sourceLength(src *File, srcOffset, offset, length int64) (int64, error) {
	if err := cmp.Or(src.checkAccess(Read, srcOffset, length), f.checkAccess(Write, offset, length)); err != nil {
		return 0, err
	}
	attr, err := src.Attr()
	if err != nil {
		return 0, err
	}
	rest := attr.SizeBytes - srcOffset
	length = cmp.Or(length, rest)
	overlaps := src.node == f.node && max(srcOffset, offset)-min(srcOffset, offset) < length
	if rest < 0 || length > rest || overlaps {
		return 0, unix.EINVAL
	}
	return length, nil
}

// CopyFrom copies a range of src to offset, as an unstable write that may be short. A length of 0 means
// the rest of src. A range that passes src's end, or overlaps its copy, gives EINVAL. Between two
// filesystems it may give EXDEV.
func (f *File) CopyFrom(c Caller, src *File, srcOffset, offset, length int64) (n int64, v Verifier, err error) {
	v = f.node.files.syncer.currentVerifier()
	if length, err = f.sourceLength(src, srcOffset, offset, length); err != nil {
		return 0, v, err
	}
	length = min(length, maxCopyBytes)
	err = f.changeData(c, offset, length, true, func() error {
		copied, err := retryEINTR(func() (int, error) {
			return unix.CopyFileRange(src.fd, &srcOffset, f.fd, &offset, int(length), 0)
		})
		n = int64(max(copied, 0))
		return err
	})
	return n, v, err
}

// CloneFrom makes the range at offset share src's blocks. Its rules are those of CopyFrom, and the range
// must be whole blocks unless it ends with src. Shared blocks count in full for each file.
func (f *File) CloneFrom(c Caller, src *File, srcOffset, offset, length int64) error {
	if !f.node.files.capabilities.Reflink {
		return unix.EOPNOTSUPP
	}
	length, err := f.sourceLength(src, srcOffset, offset, length)
	if err != nil {
		return err
	}
	return f.changeDurably(c, offset, length, true, func() error {
		err := unix.IoctlFileCloneRange(f.fd, &unix.FileCloneRange{
			Src_fd: int64(src.fd), Src_offset: uint64(srcOffset), Src_length: uint64(length),
			Dest_offset: uint64(offset),
		})
		if isAny(err, unix.EAGAIN) { // ZFS can't clone blocks that it has yet to write. The client then copies.
			return unix.EOPNOTSUPP
		}
		return err
	})
}
