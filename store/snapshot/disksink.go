package snapshot

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/sparse"
)

// ImageSink is a [Sink] that writes a disk to a raw image, and keeps its holes.
type ImageSink struct {
	image     *os.File
	sizeBytes int64
	oldBytes  int64 // The image holds no data of the base beyond this offset.
	backlog   sparse.Backlog
}

// NewImageSink returns a sink for an image that is empty, or holds the base. The caller closes the file.
func NewImageSink(image *os.File) *ImageSink { return &ImageSink{image: image} }

// Apply implements [Sink].
func (s *ImageSink) Apply(_ context.Context, change Change) error {
	if _, err := checkDiskChange(change, s.sizeBytes); err != nil {
		return err
	}
	if change.Op == Resize {
		info, err := s.image.Stat()
		if err != nil {
			return err
		}
		s.sizeBytes, s.oldBytes = change.SizeBytes, info.Size()
		return s.image.Truncate(change.SizeBytes)
	}
	if change.Offset < s.oldBytes {
		if err := clearRange(s.image, change.Offset, change.SizeBytes); err != nil {
			return err
		}
	}
	if change.Op == Remove {
		return nil
	}
	written, err := copyContent(s.image, change.Offset, change.Data, 0, change.SizeBytes)
	if err != nil {
		return err
	}
	return s.backlog.Add(s.image, written)
}

// Commit implements [Sink].
func (s *ImageSink) Commit(context.Context) error { return s.image.Sync() }

// DiskSink is a [Sink] that stores a disk as a new snapshot, with the versions that it had at its source.
type DiskSink struct {
	writer    *diskWriter
	base      *Disk
	sizeBytes int64
	changed   bandSet
	usage     Usage
}

// NewDiskSink returns a sink that fills the empty directory dir. The new snapshot shares its unchanged bands with base,
// which may be nil. After a failure the caller must remove dir.
func NewDiskSink(dir string, base *Disk) *DiskSink {
	return &DiskSink{writer: newDiskWriter(dir), base: base, changed: bandSet{}}
}

// Apply implements [Sink].
func (s *DiskSink) Apply(_ context.Context, change Change) error {
	b, err := checkDiskChange(change, s.sizeBytes)
	switch {
	case err != nil:
		return err
	case change.Op == Resize:
		s.sizeBytes = change.SizeBytes
		return nil
	case s.changed.has(b.number):
		return nil // One point has one change for each band, so this one has been applied.
	case change.Op == Put:
		if err := s.store(b, change.Data, change.SizeBytes); err != nil {
			return err
		}
	}
	s.changed.add(b.number)
	return nil
}

// store lists a band even if it holds only zeros, so that the new snapshot has the same index as its source.
func (s *DiskSink) store(b band, content Content, length int64) error {
	file, err := s.writer.open(b)
	if err != nil {
		return err
	}
	if _, err = copyContent(file, 0, content, 0, length); err != nil {
		return errors.Join(err, file.Close())
	}
	return s.writer.add(b, file)
}

// Commit implements [Sink].
func (s *DiskSink) Commit(ctx context.Context) (err error) {
	if s.sizeBytes == 0 {
		return errors.New("the changes did not give the disk's size")
	}
	if s.base != nil {
		if err := s.keepUnchanged(ctx); err != nil {
			return err
		}
	}
	s.usage, err = s.writer.commit(s.sizeBytes)
	return err
}

func (s *DiskSink) keepUnchanged(ctx context.Context) error {
	for _, b := range s.base.bands {
		err := ctx.Err()
		switch {
		case err != nil || s.changed.has(b.number) || b.offset() >= s.sizeBytes:
		case s.base.isImage:
			err = s.base.withBand(b, func(content bandContent) error { return s.store(b, content, s.base.lengthOf(b)) })
		default:
			err = s.writer.share(ctx, s.base, b)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Usage returns the space that the committed snapshot takes, with the bands that it shares.
func (s *DiskSink) Usage() Usage { return s.usage }

// checkDiskChange checks a change, which may come from another appliance, and returns its band. The size is that of the
// last Resize, or zero.
func checkDiskChange(change Change, sizeBytes int64) (band, error) {
	if change.Op == Resize {
		if change.SizeBytes <= 0 || change.SizeBytes > maxDiskBytes || sizeBytes != 0 && sizeBytes != change.SizeBytes {
			return band{}, fmt.Errorf("the disk can't be given a size of %d bytes", change.SizeBytes)
		}
		return band{}, nil
	}
	if change.Op != Remove && (change.Op != Put || change.Data == nil) {
		return band{}, fmt.Errorf("a change of the kind %.20q without data does not apply to a disk", change.Op)
	}
	b, err := bandOf(change.Entry)
	if err == nil && (change.Offset != b.offset() || change.SizeBytes <= 0 ||
		change.SizeBytes != min(BandBytes, sizeBytes-b.offset())) {
		err = fmt.Errorf("%d bytes at byte %d are not band %d of a disk of %d bytes",
			change.SizeBytes, change.Offset, b.number, sizeBytes)
	}
	return b, err
}

// copyContent copies a range of content to a hole at dstOffset, by reflink if it can, and returns how many bytes of
// data it had to read.
func copyContent(dst *os.File, dstOffset int64, content Content, offset, length int64) (int64, error) {
	if local, ok := content.(bandContent); ok {
		shared, err := sparse.ReflinkRangeTo(dst, dstOffset, local.file, local.start+offset, length)
		if shared || err != nil {
			return 0, err
		}
	}
	buffer := chunkBuffers.Get().(*[chunkBytes]byte)
	defer chunkBuffers.Put(buffer)
	var copied int64
	for at, limit := offset, offset+length; at < limit; {
		start, end, err := content.NextData(at, limit)
		if err != nil {
			return copied, err
		}
		for at = start; at < end; {
			piece := buffer[:min(chunkBytes, limit-at)] // One read is cheaper than a search for each small hole.
			if n, err := content.ReadAt(piece, at); n < len(piece) {
				return copied, err
			}
			if err := sparse.WriteNonZero(dst, piece, dstOffset+at-offset); err != nil {
				return copied, err
			}
			at, copied = at+int64(len(piece)), copied+int64(len(piece))
		}
	}
	return copied, nil
}

// clearRange makes a range of at most one band read as zeros.
func clearRange(file *os.File, offset, length int64) error {
	err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length)
	if !errors.Is(err, unix.EOPNOTSUPP) {
		return os.NewSyscallError("punch a hole", err)
	}
	for limit := offset + length; offset < limit; {
		start, end, err := sparse.NextData(int(file.Fd()), offset, limit)
		if err != nil {
			return err
		}
		if _, err := file.WriteAt(make([]byte, end-start), start); err != nil {
			return err
		}
		offset = end
	}
	return nil
}
