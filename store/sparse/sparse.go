// Package sparse finds the data in files that have holes, and copies files without filling the holes.
package sparse

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
)

const (
	// bufferBytes is how much is copied between two checks for cancellation.
	bufferBytes = 1 << 20
	// holeBytes is the smallest run of zeros that is left as a hole.
	holeBytes = 4096
)

var buffers = sync.Pool{New: func() any { return new([bufferBytes]byte) }}

// Copy gives the empty file dst the contents and length of src. It uses a reflink if it can, and otherwise keeps the
// holes. It copies no metadata, and the caller must sync dst. The progress function, if not nil, receives the number of
// bytes done since its last call, holes included.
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
	return copyData(ctx, dst, src, size, progress)
}

func copyData(ctx context.Context, dst, src *os.File, size int64, progress func(int64)) error {
	var scanner Scanner
	var backlog Backlog
	for offset := int64(0); offset < size; {
		start, end := offset, size
		if size-offset > bufferBytes { // A shorter remainder is cheaper to read than to search.
			var err error
			if start, end, err = scanner.Next(int(src.Fd()), offset, size); err != nil {
				return err
			}
		}
		length := min(end-start, bufferBytes)
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := CopyRange(dst, src, start, length); err != nil {
			return err
		}
		if err := backlog.Add(dst, length); err != nil {
			return err
		}
		progress(start + length - offset)
		offset = start + length
	}
	return nil
}

// CopyRange copies [offset, offset+length) of src to the same place in dst, which must hold zeros or the same data
// there. It reads the whole range, so use a [Scanner] to skip long holes. It writes no blocks of zeros, so the caller
// must set dst's length.
func CopyRange(dst, src *os.File, offset, length int64) error {
	buffer := buffers.Get().(*[bufferBytes]byte)
	defer buffers.Put(buffer)
	for end := offset + length; offset < end; offset += min(end-offset, bufferBytes) {
		n, err := src.ReadAt(buffer[:min(end-offset, bufferBytes)], offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if err := WriteNonZero(dst, buffer[:n], offset); err != nil {
			return err
		}
	}
	return nil
}

// WriteNonZero writes data, except for its blocks of zeros.
func WriteNonZero(dst *os.File, data []byte, offset int64) error {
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
