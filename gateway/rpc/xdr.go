package rpc

import (
	"encoding/binary"
	"errors"

	"stowage.dev/stowage/gateway/wire"
)

// errXDR means that input ended early, or held a length or a boolean out of range.
var errXDR = errors.New("malformed XDR")

// Padded rounds size up to XDR's unit of four bytes.
func Padded(size int) int { return (size + 3) &^ 3 }

// Reader decodes XDR (RFC 4506) in place. After an error all reads return zero values, so a caller decodes
// a whole structure and then checks Err. A copy of a Reader reads ahead without moving the original.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader returns a reader of data.
func NewReader(data []byte) Reader { return Reader{rest: data} }

// Err returns an error if any read has failed.
func (r *Reader) Err() error {
	if r.failed {
		return errXDR
	}
	return nil
}

// Fail marks the input as malformed.
func (r *Reader) Fail() { r.rest, r.failed = nil, true }

// Rest returns the unread bytes, and leaves them unread.
func (r *Reader) Rest() []byte { return r.rest }

// Uint32 reads an unsigned int or an enum.
func (r *Reader) Uint32() uint32 {
	if len(r.rest) < 4 {
		r.Fail()
		return 0
	}
	v := binary.BigEndian.Uint32(r.rest)
	r.rest = r.rest[4:]
	return v
}

// Uint64 reads an unsigned hyper.
func (r *Reader) Uint64() uint64 {
	if len(r.rest) < 8 {
		r.Fail()
		return 0
	}
	v := binary.BigEndian.Uint64(r.rest)
	r.rest = r.rest[8:]
	return v
}

// Bool reads a boolean.
func (r *Reader) Bool() bool {
	v := r.Uint32()
	if v > 1 {
		r.Fail()
	}
	return v == 1
}

// Fixed reads size bytes and their padding. The result points into the input, and is nil after an error.
func (r *Reader) Fixed(size int) []byte {
	if size < 0 || Padded(size) > len(r.rest) {
		r.Fail()
		return nil
	}
	v := r.rest[:size:size]
	r.rest = r.rest[Padded(size):]
	return v
}

// Opaque reads a string or opaque data of at most limit bytes. The result points into the input.
func (r *Reader) Opaque(limit int) []byte {
	size := r.Uint32()
	if int64(size) > int64(limit) {
		r.Fail()
		return nil
	}
	return r.Fixed(int(size))
}

// Count reads the length of an array of at most limit items, which the input must be long enough to hold.
func (r *Reader) Count(limit int) int {
	count := r.Uint32()
	if int64(count) > int64(min(limit, len(r.rest)/4)) {
		r.Fail()
		return 0
	}
	return int(count)
}

// Writer encodes XDR. The zero Writer grows on the heap. That of a [Call] grows in pooled buffers, and its
// user must keep it under [MaxRecordBytes].
type Writer struct {
	data   []byte
	pooled *wire.Buffer
}

// Len returns the position of the next byte.
func (w *Writer) Len() int { return len(w.data) }

// Bytes returns all that was written. It is valid until the next write.
func (w *Writer) Bytes() []byte { return w.data }

// Truncate goes back to a position that Len returned.
func (w *Writer) Truncate(position int) { w.data = w.data[:position] }

// Uint32 writes an unsigned int or an enum.
func (w *Writer) Uint32(v uint32) { binary.BigEndian.PutUint32(w.extend(4), v) }

// Uint64 writes an unsigned hyper.
func (w *Writer) Uint64(v uint64) { binary.BigEndian.PutUint64(w.extend(8), v) }

// Bool writes a boolean.
func (w *Writer) Bool(v bool) {
	if v {
		w.Uint32(1)
	} else {
		w.Uint32(0)
	}
}

// Fixed writes bytes and their padding.
func (w *Writer) Fixed(v []byte) {
	space := w.extend(Padded(len(v)))
	clear(space[copy(space, v):])
}

// Opaque writes a length, bytes and their padding.
func (w *Writer) Opaque(v []byte) {
	w.Uint32(uint32(len(v)))
	w.Fixed(v)
}

// String writes a string.
func (w *Writer) String(v string) {
	w.Uint32(uint32(len(v)))
	space := w.extend(Padded(len(v)))
	clear(space[copy(space, v):])
}

// Placeholder writes a zero for SetUint32 to replace, and returns its position.
func (w *Writer) Placeholder() int {
	w.Uint32(0)
	return len(w.data) - 4
}

// SetUint32 replaces the word at position.
func (w *Writer) SetUint32(position int, v uint32) { binary.BigEndian.PutUint32(w.data[position:], v) }

// BeginOpaque returns space for opaque data of at most limit bytes, so that a file can be read straight
// into the reply. Nothing counts as written until EndOpaque, and no other write may come in between.
func (w *Writer) BeginOpaque(limit int) []byte {
	position := len(w.data)
	space := w.extend(4 + Padded(limit))
	w.Truncate(position)
	return space[4 : 4+limit]
}

// EndOpaque keeps the first size bytes of the space that BeginOpaque returned.
func (w *Writer) EndOpaque(size int) {
	w.Uint32(uint32(size))
	clear(w.extend(Padded(size))[size:])
}

func (w *Writer) extend(size int) []byte {
	end := len(w.data) + size
	if end > cap(w.data) {
		w.grow(end)
	}
	w.data = w.data[:end]
	return w.data[end-size:]
}

func (w *Writer) grow(size int) {
	old := w.pooled
	if old == nil {
		w.data = append(make([]byte, 0, 2*size), w.data...)
		return
	}
	w.pooled = wire.Get(size)
	w.data = append(w.pooled.B[:0], w.data...)
	old.Release()
}
