package archive

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"stowage.dev/stowage/store/snapshot"
	"stowage.dev/stowage/store/sparse"
)

// extentsMagic begins a stream of extents, which carries a file without its holes. Each extent follows as its offset,
// its length and its data. The numbers are big-endian, with 64 bits. An empty extent ends the stream, and its offset is
// the file's size.
const extentsMagic = "stowage-extents1"

const pieceBytes = 1 << 20

// FileContent is the [snapshot.Content] of an open file.
type FileContent struct{ *os.File }

// NextData implements [snapshot.Content].
func (f FileContent) NextData(offset, limit int64) (start, end int64, err error) {
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() { // A block device has no holes to find.
		return offset, limit, err
	}
	return sparse.NextData(int(f.Fd()), offset, limit)
}

// WriteExtents writes the data of a file or a disk as a stream of extents.
func WriteExtents(ctx context.Context, out io.Writer, data snapshot.Content, sizeBytes int64) error {
	w, buffer := bufio.NewWriter(out), make([]byte, pieceBytes)
	_, _ = w.WriteString(extentsMagic) // The writer keeps its first error.
	for offset := int64(0); offset < sizeBytes; {
		start, end, err := data.NextData(offset, sizeBytes)
		for offset = start; offset < end && err == nil; offset += pieceBytes {
			piece := buffer[:min(pieceBytes, end-offset)]
			if n, err := data.ReadAt(piece, offset); n < len(piece) {
				return cmp.Or(err, io.ErrUnexpectedEOF)
			}
			_ = binary.Write(w, binary.BigEndian, Extent{offset, int64(len(piece))})
			_, err = w.Write(piece)
			err = cmp.Or(err, context.Cause(ctx))
		}
		if offset = end; err != nil {
			return err
		}
	}
	_ = binary.Write(w, binary.BigEndian, Extent{Offset: sizeBytes})
	return w.Flush()
}

// ErrTooLarge means that a stream holds more than its destination may take.
var ErrTooLarge = errors.New("the source does not fit")

// ReadExtents stores a stream of extents in a file that has no data, and returns the size of the stream's file. It
// writes nothing beyond limitBytes, and neither sets the file's length nor syncs all of it.
func ReadExtents(in io.Reader, file *os.File, limitBytes int64) (sizeBytes int64, _ error) {
	r, buffer := bufio.NewReader(in), make([]byte, pieceBytes)
	if _, err := io.ReadFull(r, buffer[:len(extentsMagic)]); err != nil {
		return 0, explainEnd(err)
	} else if string(buffer[:len(extentsMagic)]) != extentsMagic {
		return 0, invalidf("it is not a stream of extents in version 1")
	}
	var backlog sparse.Backlog
	for end := int64(0); ; {
		var extent Extent
		switch err := binary.Read(r, binary.BigEndian, &extent); {
		case err != nil:
			return 0, explainEnd(err)
		case extent.Offset < end || extent.Length < 0:
			return 0, invalidf("its extents are out of order")
		case extent.Length > limitBytes-extent.Offset:
			return 0, ErrTooLarge
		case extent.Length == 0:
			return extent.Offset, requireEnd(r)
		}
		if copied, err := copyTo(file, extent, r, buffer, &backlog); err != nil || copied < extent.Length {
			return 0, explainEnd(cmp.Or(err, io.ErrUnexpectedEOF))
		}
		end = extent.End()
	}
}

func requireEnd(r io.Reader) error {
	if _, err := io.ReadFull(r, make([]byte, 1)); err == nil {
		return ErrTooLarge
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// ReadPlain is [ReadExtents] for a stream that holds every byte of a file. Blocks of zeros become holes.
func ReadPlain(in io.Reader, file *os.File, limitBytes int64) (sizeBytes int64, err error) {
	sizeBytes, err = copyTo(file, Extent{0, limitBytes}, in, make([]byte, pieceBytes), new(sparse.Backlog))
	if err != nil || sizeBytes < limitBytes {
		return sizeBytes, err
	}
	return sizeBytes, requireEnd(in)
}

// copyTo fills an extent of a file, until that is full or the input ends with io.EOF.
func copyTo(file *os.File, extent Extent, in io.Reader, buffer []byte, backlog *sparse.Backlog) (copied int64,
	_ error) {
	for copied < extent.Length {
		piece, n, err := buffer[:min(int64(len(buffer)), extent.Length-copied)], 0, error(nil)
		for more := 0; n < len(piece) && err == nil; n += more { // io.ReadFull would hide which end the input had.
			more, err = in.Read(piece[n:])
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return copied, explainEnd(err)
		}
		if err := sparse.WriteNonZero(file, piece[:n], extent.Offset+copied); err != nil {
			return copied, err
		}
		if copied += int64(n); err != nil {
			break
		}
		if err := backlog.Add(file, int64(n)); err != nil {
			return copied, err
		}
	}
	return copied, nil
}
