package rpc

import (
	"encoding/binary"
	"fmt"
	"net"

	"stowage.dev/stowage/gateway/wire"
)

const (
	maxInPlaceBytes = 36 << 10 // A larger record gets a buffer of its own.
	maxFragments    = 4096
)

// record is one message (RFC 5531, section 11).
type record struct {
	data     []byte
	buffer   *wire.Buffer // Held for the record.
	reserved int          // What was taken from the account for a buffer of its own.
	pinned   int          // The size of the reader's chunk, if this is the first record to hold it.
}

func (c *Conn) readMark() (size int, last bool, err error) {
	mark, err := c.input.Peek(markBytes)
	if err != nil {
		return 0, false, err
	}
	c.input.Discard(markBytes)
	word := binary.BigEndian.Uint32(mark)
	return int(word &^ lastFragment), word&lastFragment != 0, nil
}

func (c *Conn) readRecord() (record, error) {
	size, last, err := c.readMark()
	switch {
	case err != nil:
		return record{}, err
	case size > MaxRecordBytes:
		return record{}, fmt.Errorf("a record of %d bytes is above the limit of %d", size, MaxRecordBytes)
	case !last:
		return c.readLarge(size, false, MaxRecordBytes)
	case size == 0:
		return record{}, errHeader
	case size > maxInPlaceBytes:
		return c.readLarge(size, true, size)
	}
	data, err := c.input.Peek(size)
	if err != nil {
		return record{}, err
	}
	c.input.Discard(size)
	rec := record{data: data, buffer: c.input.Chunk()}
	if !rec.buffer.Shared() {
		rec.pinned = wire.ChunkBytes
	}
	rec.buffer.Hold()
	return rec, nil
}

// readLarge reads a record of at most limit bytes, whose first mark has been read, into its own buffer.
func (c *Conn) readLarge(size int, last bool, limit int) (record, error) {
	if !c.reserve(limit) {
		return record{}, net.ErrClosed
	}
	buffer := wire.Get(limit)
	total, err := c.readFragments(buffer.B, size, last)
	if err != nil {
		buffer.Release()
		c.account.Release(limit)
		return record{}, err
	}
	return record{data: buffer.B[:total], buffer: buffer, reserved: limit}, nil
}

func (c *Conn) readFragments(space []byte, size int, last bool) (total int, err error) {
	for range maxFragments {
		if size > len(space)-total {
			return 0, fmt.Errorf("a record's fragments are above the limit of %d bytes", len(space))
		}
		if err := c.input.ReadFull(space[total : total+size]); err != nil {
			return 0, err
		}
		if total += size; last {
			return total, nil
		}
		if size, last, err = c.readMark(); err != nil {
			return 0, err
		}
	}
	return 0, fmt.Errorf("a record has more than %d fragments", maxFragments)
}
