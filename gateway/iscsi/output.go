package iscsi

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/gateway/wire"
)

// outputBytes is the size of the output buffer, which fits the largest PDU.
const outputBytes = headerBytes + maxSegmentBytes + 2*digestBytes

// maxBatchPDUs is the most PDUs that one write sends. With larger batches, initiator and target would take turns being
// idle.
const maxBatchPDUs = 16

// output batches PDUs, so that one write sends many. Its connection's mu guards it.
//
// A failed send closes the socket, which also stops the reader, so callers have no error to handle.
type output struct {
	conn       net.Conn
	socket     syscall.RawConn
	digests    digests
	peerActive *atomic.Bool // Set when a full socket accepts more data, which shows that the peer is reading.

	buffer *wire.Buffer // Nil while there is nothing in it.
	end    int
	pdus   int

	// These hold the state of the current transmit call. The method value is stored, so that no call allocates.
	source      source
	sent, total int
	flags       uintptr
	waited      bool
	err         error
	write       func(fd uintptr) bool
}

// source is data that can be sent to a socket. Its method sends up to length bytes from offset at, without blocking.
type source interface {
	sendTo(socket, at, length int) (int, error)
}

// reserve returns the buffer for the next PDU's data segment. The PDU is not queued until commit is called.
func (o *output) reserve(length int) []byte {
	offset := o.digests.headerLength(headerBytes)
	if o.end+offset+o.digests.dataLength(length) > outputBytes {
		o.flush()
	}
	if o.buffer == nil {
		o.buffer = wire.Get(outputBytes)
	}
	return o.buffer.B[o.end+offset:][:length]
}

// commit queues a PDU whose data segment is in the buffer that reserve returned.
func (o *output) commit(h *header, length int) {
	o.putHeader(h, length)
	segment := o.buffer.B[o.end:][:o.digests.dataLength(length)]
	clear(segment[length:])
	if o.digests.data && length > 0 {
		putDigest(segment)
	}
	o.end += len(segment)
	if o.pdus++; o.pdus == maxBatchPDUs {
		o.flush()
	}
}

func (o *output) putHeader(h *header, length int) {
	h.setDataSegmentLength(length)
	segment := o.buffer.B[o.end:][:o.digests.headerLength(headerBytes)]
	copy(segment, h[:])
	if o.digests.header {
		putDigest(segment)
	}
	o.end += len(segment)
}

func (o *output) put(h *header, data []byte) {
	copy(o.reserve(len(data)), data)
	o.commit(h, len(data))
}

// putFrom sends a PDU whose data segment is read from a source. The segment must need neither padding nor a digest.
func (o *output) putFrom(h *header, from source, at, length int) {
	o.reserve(0)
	o.putHeader(h, length)
	o.send(unix.MSG_MORE)
	o.transmit(from, at, at+length)
}

// flush sends all queued PDUs. It blocks while the socket is full.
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

// tryWrite sends as much as the socket accepts. It returns false if the socket is full.
func (o *output) tryWrite(fd uintptr) bool {
	for o.sent < o.total {
		n, err := o.source.sendTo(int(fd), o.sent, o.total-o.sent)
		switch {
		case err == nil:
			o.sent += n
			if o.waited {
				o.peerActive.Store(true)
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
