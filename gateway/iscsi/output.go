package iscsi

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/gateway/wire"
)

// outputBytes holds the largest PDU.
const outputBytes = headerBytes + maxSegmentBytes + 2*digestBytes

// gatherPDUs is how many PDUs are worth one write. With more, the initiator would sit idle, and then we.
const gatherPDUs = 16

// output gathers PDUs, so that many leave in one write. Its connection's mu guards it.
//
// A send that fails closes the socket, which ends the reader too; so nobody else has an error to handle.
type output struct {
	conn    net.Conn
	socket  syscall.RawConn
	digests digests
	heard   *atomic.Bool // Set when a full socket has taken more, which shows that the peer is reading.

	buffer *wire.Buffer // Nil while there is nothing in it.
	end    int
	pdus   int

	// The state of one transmit. The functions are bound once, so that no call allocates.
	source      source
	sent, total int
	flags       uintptr
	waited      bool
	err         error
	write       func(fd uintptr) bool
}

// source sends up to length of its bytes, from byte at, to a socket without waiting for room.
type source interface {
	sendTo(socket, at, length int) (int, error)
}

// room returns the place for the next PDU's data segment. Nothing counts until commit.
func (o *output) room(length int) []byte {
	offset := o.digests.headerLength(headerBytes)
	if o.end+offset+o.digests.dataLength(length) > outputBytes {
		o.flush()
	}
	if o.buffer == nil {
		o.buffer = wire.Get(outputBytes)
	}
	return o.buffer.B[o.end+offset:][:length]
}

// commit adds a PDU whose data segment is in the place that room gave.
func (o *output) commit(h *header, length int) {
	o.putHeader(h, length)
	segment := o.buffer.B[o.end:][:o.digests.dataLength(length)]
	clear(segment[length:])
	if o.digests.data && length > 0 {
		seal(segment)
	}
	o.end += len(segment)
	if o.pdus++; o.pdus == gatherPDUs {
		o.flush()
	}
}

func (o *output) putHeader(h *header, length int) {
	h.setDataSegmentLength(length)
	segment := o.buffer.B[o.end:][:o.digests.headerLength(headerBytes)]
	copy(segment, h[:])
	if o.digests.header {
		seal(segment)
	}
	o.end += len(segment)
}

func (o *output) put(h *header, data []byte) {
	copy(o.room(len(data)), data)
	o.commit(h, len(data))
}

// putFrom sends a PDU whose data segment is a part of from. It must need neither padding nor a digest.
func (o *output) putFrom(h *header, from source, at, length int) {
	o.room(0)
	o.putHeader(h, length)
	o.send(unix.MSG_MORE)
	o.transmit(from, at, at+length)
}

// flush sends all that has gathered. It waits while the socket is full.
func (o *output) flush() { o.send(0) }

func (o *output) send(flags uintptr) {
	if o.buffer == nil {
		return
	}
	o.flags = flags
	o.transmit(o, 0, o.end)
	o.buffer.Release()
	o.buffer, o.end, o.pdus = nil, 0, 0
}

func (o *output) sendTo(socket, at, length int) (int, error) {
	return wire.Send(uintptr(socket), o.buffer.B[at:][:length], o.flags)
}

func (o *output) transmit(from source, start, end int) {
	if o.err != nil || start == end {
		return
	}
	o.source, o.sent, o.total, o.waited = from, start, end, false
	if err := o.socket.Write(o.write); err != nil {
		o.err = err
	}
	if o.err != nil {
		o.conn.Close()
	}
}

// tryWrite sends what the socket takes, and reports false if it has to be waited for.
func (o *output) tryWrite(fd uintptr) bool {
	for o.sent < o.total {
		n, err := o.source.sendTo(int(fd), o.sent, o.total-o.sent)
		switch {
		case err == nil:
			o.sent += n
			if o.waited {
				o.heard.Store(true)
			}
		case errors.Is(err, unix.EAGAIN):
			o.waited = true
			return false
		case !errors.Is(err, unix.EINTR):
			o.err = err
			return true
		}
	}
	return true
}
