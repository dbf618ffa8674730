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

	// These hold the state of the current flush. The method value is stored, so that no call allocates.
	sent   int
	waited bool
	err    error
	write  func(fd uintptr) bool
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

// flush sends all queued PDUs. It blocks while the socket is full.
func (o *output) flush() {
	if o.buffer == nil {
		return
	}
	if o.err == nil && o.end > 0 {
		o.sent, o.waited = 0, false
		if err := o.socket.Write(o.write); err != nil {
			o.err = err
		}
		if o.err != nil {
			o.conn.Close()
		}
	}
	o.buffer.Release()
	o.buffer, o.end, o.pdus = nil, 0, 0
}

// tryWrite sends as much as the socket accepts. It returns false if the socket is full.
func (o *output) tryWrite(fd uintptr) bool {
	for o.sent < o.end {
		n, err := wire.Send(fd, o.buffer.B[o.sent:o.end])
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
