package snapshot

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"math"
)

// A stored index has a line that names its format, the source and the epoch, a record for each entry in order, and a
// CRC-32 of all that. A record has the depth, the links and the name's length as varints, then the name, a byte of
// flags, the version and the stamp.
const (
	fileIndexHeading = "stowage-file-index %d\n"
	fileIndexFormat  = 1

	flagDir, flagCtimeTrusted = 1, 2
	stampBytes                = 8
	recordTailBytes           = 1 + len(Version{}) + stampBytes
)

// FileRecordBytes is about what an entry takes in a stored index, without its name.
const FileRecordBytes = 4 + recordTailBytes

// Encode writes the index in its stored format.
func (x *FileIndex) Encode(to io.Writer) error {
	sum := crc32.NewIEEE()
	w := bufio.NewWriter(io.MultiWriter(to, sum)) // It keeps its first error for Flush.
	fmt.Fprintf(w, fileIndexHeading+"%s%s", fileIndexFormat, x.Source[:], x.Epoch[:])
	var record []byte
	for depth, n := range x.All() {
		record = record[:0]
		for _, number := range [...]int{depth, n.Links, len(n.Name)} {
			record = binary.AppendUvarint(record, uint64(number))
		}
		var flags byte
		if n.IsDir {
			flags |= flagDir
		}
		if n.CtimeTrusted {
			flags |= flagCtimeTrusted
		}
		record = append(append(append(record, n.Name...), flags), n.Version[:]...)
		record = binary.BigEndian.AppendUint64(record, n.Stamp)
		_, _ = w.Write(record)
	}
	if err := w.Flush(); err != nil {
		return err
	}
	_, err := to.Write(sum.Sum(nil))
	return err
}

// DecodeFileIndex reads what [FileIndex.Encode] wrote. It fails with [ErrDamaged] or [ErrNewer].
func DecodeFileIndex(data []byte) (*FileIndex, error) {
	var format int
	_, _ = fmt.Sscanf(string(data[:min(len(data), 64)]), fileIndexHeading, &format)
	if format > fileIndexFormat {
		return nil, fmt.Errorf("%w: its index has format %d, and this release reads up to %d; upgrade Stowage",
			ErrNewer, format, fileIndexFormat)
	}
	var x FileIndex
	end := max(0, len(data)-crc32.Size)
	rest, known := bytes.CutPrefix(data[:end], fmt.Appendf(nil, fileIndexHeading, fileIndexFormat))
	if !known || len(rest) <= 2*len(Version{}) ||
		crc32.ChecksumIEEE(data[:end]) != binary.BigEndian.Uint32(data[end:]) {
		return nil, fmt.Errorf("%w: its index does not match its checksum", ErrDamaged)
	}
	rest = rest[copy(x.Source[:], rest):]
	rest = rest[copy(x.Epoch[:], rest):]
	var at position
	var above []*FileNode
	for len(rest) > 0 {
		depth, n, length := decodeRecord(rest)
		if n == nil || !isValidName(depth, n.Name) || at.advance(depth, n.Name) != nil ||
			depth == 0 && !n.IsDir || depth > 0 && !above[depth-1].IsDir {
			return nil, fmt.Errorf("%w: its index has an invalid entry at byte %d", ErrDamaged, end-len(rest))
		}
		if depth > 0 {
			above[depth-1].Children = append(above[depth-1].Children, n)
		}
		above, rest = append(above[:depth], n), rest[length:]
	}
	x.Root = above[0]
	return &x, nil
}

// decodeRecord returns a nil node if data does not begin with a complete record.
func decodeRecord(data []byte) (depth int, n *FileNode, length int) {
	var numbers [3]int
	for i := range numbers {
		number, size := binary.Uvarint(data[length:])
		if size <= 0 || number > math.MaxInt32 {
			return 0, nil, 0
		}
		numbers[i], length = int(number), length+size
	}
	depth, links, nameBytes := numbers[0], numbers[1], numbers[2]
	if len(data)-length < nameBytes+recordTailBytes {
		return 0, nil, 0
	}
	name, tail := data[length:][:nameBytes], data[length+nameBytes:]
	return depth, &FileNode{
		Name: string(name), Links: links, IsDir: tail[0]&flagDir != 0, CtimeTrusted: tail[0]&flagCtimeTrusted != 0,
		Version: Version(tail[1:]), Stamp: binary.BigEndian.Uint64(tail[1+len(Version{}):]),
	}, length + nameBytes + recordTailBytes
}
