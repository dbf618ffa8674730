// Package stream is the format in which a snapshot's changes travel between two appliances. It has no state.
//
// A stream is a sequence of frames. Each is a kind (one byte), the length of its payload (four bytes, big-endian), the
// payload, and a CRC-32C of all three. The data of a change is described by blocks, each with the SHA-256 of its bytes,
// so the receiver can take a block from wherever it has one, and can verify it just before it is stored.
//
// The reader trusts nothing. It checks the framing and the blocks; the sinks of package snapshot check the changes.
package stream

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"stowage.dev/stowage/store/snapshot"
)

const (
	// BlockBytes is the most that one block holds. A block never crosses a multiple of it.
	BlockBytes = 128 << 10
	// MaxChangeBytes bounds one change without its data: a file with all the extended attributes that it may have.
	MaxChangeBytes = 24 << 20

	maxEntryBytes   = 1024
	headerBytes     = 5
	checksumBytes   = 4
	blockFrameBytes = 8 + 4 + sha256.Size
)

// Kind says what a frame holds.
type Kind byte

// The kinds of frame.
const (
	KindChange Kind = 'C' // A snapshot.Change as JSON. The blocks of its data follow, in ascending order.
	KindBlock  Kind = 'B' // A block's offset, length and hash.
	KindData   Kind = 'D' // The bytes of a block.
	KindEntry  Kind = 'E' // An entry of an index: its version, and then its key.
)

var maxPayloadBytes = map[Kind]uint32{
	KindChange: MaxChangeBytes, KindBlock: blockFrameBytes, KindData: BlockBytes, KindEntry: maxEntryBytes,
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrInvalid means that a stream is malformed, or was damaged on its way.
var ErrInvalid = errors.New("the stream is invalid")

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// Hash identifies the bytes of a block.
type Hash = [sha256.Size]byte

// Block describes a range of a band or a file. Whatever no block describes is zeros.
type Block struct {
	Offset int64
	Length int
	Hash   Hash
}

// End returns the offset after the block's last byte.
func (b Block) End() int64 { return b.Offset + int64(b.Length) }

// Frame is one frame. Its kind says which other field is set.
type Frame struct {
	Kind   Kind
	Change snapshot.Change
	Block  Block
	Data   []byte // It is valid until the next frame is read.
	Entry  snapshot.Entry
}

func appendFrame(out []byte, kind Kind, parts ...[]byte) []byte {
	start := len(out)
	out = append(out, byte(kind), 0, 0, 0, 0)
	for _, part := range parts {
		out = append(out, part...)
	}
	binary.BigEndian.PutUint32(out[start+1:], uint32(len(out)-start-headerBytes))
	return binary.BigEndian.AppendUint32(out, crc32.Checksum(out[start:], castagnoli))
}

// AppendChange appends the frame of a change, without its data.
func AppendChange(out []byte, change snapshot.Change) ([]byte, error) {
	payload, err := json.Marshal(change)
	if err == nil && len(payload) > MaxChangeBytes {
		err = fmt.Errorf("the metadata of %.60q takes more than %d bytes", change.Key, MaxChangeBytes)
	}
	return appendFrame(out, KindChange, payload), err
}

// AppendBlock appends the frame of a block.
func AppendBlock(out []byte, block Block) []byte {
	position := binary.BigEndian.AppendUint64(make([]byte, 0, 12), uint64(block.Offset))
	return appendFrame(out, KindBlock, binary.BigEndian.AppendUint32(position, uint32(block.Length)), block.Hash[:])
}

// AppendData appends the frame of a block's bytes.
func AppendData(out, data []byte) []byte { return appendFrame(out, KindData, data) }

// DataFrameBytes returns the length of the frame for a block of this length.
func DataFrameBytes(length int) int { return headerBytes + length + checksumBytes }

// AppendEntry appends the frame of an index's entry.
func AppendEntry(out []byte, entry snapshot.Entry) []byte {
	return appendFrame(out, KindEntry, entry.Version[:], []byte(entry.Key))
}

// Reader parses frames.
type Reader struct {
	in     io.Reader
	buffer bytes.Buffer
}

// NewReader returns a Reader that may read ahead in in.
func NewReader(in io.Reader) *Reader { return &Reader{in: bufio.NewReader(in)} }

// Next returns the next frame, or io.EOF after the last. Its memory grows with the bytes that have arrived, and not
// with the length that a frame claims.
func (r *Reader) Next() (Frame, error) {
	r.buffer.Reset()
	if n, err := io.CopyN(&r.buffer, r.in, headerBytes); n == 0 && errors.Is(err, io.EOF) {
		return Frame{}, io.EOF
	} else if err != nil {
		return Frame{}, cutShort(err)
	}
	kind, length := Kind(r.buffer.Bytes()[0]), binary.BigEndian.Uint32(r.buffer.Bytes()[1:])
	if length == 0 || length > maxPayloadBytes[kind] {
		return Frame{}, invalidf("a frame of the kind %q cannot have %d bytes", byte(kind), length)
	}
	if _, err := io.CopyN(&r.buffer, r.in, int64(length)+checksumBytes); err != nil {
		return Frame{}, cutShort(err)
	}
	checked, checksum := r.buffer.Bytes()[:headerBytes+length], r.buffer.Bytes()[headerBytes+length:]
	if crc32.Checksum(checked, castagnoli) != binary.BigEndian.Uint32(checksum) {
		return Frame{}, invalidf("a frame does not match its checksum")
	}
	return parse(kind, checked[headerBytes:])
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return invalidf("it ends inside a frame")
	}
	return err
}

func parse(kind Kind, payload []byte) (Frame, error) {
	frame := Frame{Kind: kind}
	switch versionBytes := len(frame.Entry.Version); {
	case kind == KindData:
		frame.Data = payload
	case kind == KindChange:
		// Each JSON object costs far more memory than its text. A file has at most 64 KiB of attributes' names.
		const maxObjects = 64 << 10
		if bytes.Count(payload, []byte("{"))+bytes.Count(payload, []byte(","))/2 > 2*maxObjects {
			return frame, invalidf("a change has too many extended attributes")
		}
		if err := json.Unmarshal(payload, &frame.Change); err != nil {
			return frame, invalidf("a change cannot be read: %.100v", err)
		}
	case kind == KindEntry && len(payload) > versionBytes:
		frame.Entry = snapshot.Entry{Version: snapshot.Version(payload), Key: string(payload[versionBytes:])}
	case kind == KindBlock && len(payload) == blockFrameBytes:
		offset, length := binary.BigEndian.Uint64(payload), uint64(binary.BigEndian.Uint32(payload[8:]))
		if offset >= 1<<63-BlockBytes || length == 0 || offset%BlockBytes+length > BlockBytes {
			return frame, invalidf("%d bytes at byte %d are not a block", length, offset)
		}
		frame.Block = Block{Offset: int64(offset), Length: int(length), Hash: Hash(payload[12:])}
	default:
		return frame, invalidf("a frame of the kind %q cannot have %d bytes", byte(kind), len(payload))
	}
	return frame, nil
}

// Order checks that the frames of a list of changes fit together. Its zero value expects the first frame.
type Order struct{ next, limit int64 }

// Add accepts the next frame.
func (o *Order) Add(frame Frame) error {
	switch block := frame.Block; {
	case frame.Kind == KindChange && frame.Change.Op == snapshot.Put:
		o.next, o.limit = 0, frame.Change.SizeBytes
	case frame.Kind == KindChange:
		o.next, o.limit = 0, 0
	case frame.Kind != KindBlock:
		return invalidf("a frame of the kind %q does not belong among changes", byte(frame.Kind))
	case block.Offset < o.next || block.End() > o.limit:
		return invalidf("the block at byte %d is out of order, or beyond the end of its change", block.Offset)
	default:
		o.next = block.End()
	}
	return nil
}

// Index returns the entries in a stream. It can be read more than once.
func Index(encoded []byte) snapshot.Index {
	return func(yield func(snapshot.Entry, error) bool) {
		for reader := NewReader(bytes.NewReader(encoded)); ; {
			frame, err := reader.Next()
			if errors.Is(err, io.EOF) {
				return
			} else if err == nil && frame.Kind != KindEntry {
				err = invalidf("a frame of the kind %q does not belong in an index", byte(frame.Kind))
			}
			if !yield(frame.Entry, err) || err != nil {
				return
			}
		}
	}
}
