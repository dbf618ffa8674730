package iscsi

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

var (
	errProtocol     = errors.New("the initiator broke the protocol")
	errHeaderDigest = fmt.Errorf("%w: a header's digest is wrong", errProtocol)
	errDataDigest   = fmt.Errorf("%w: a data segment's digest is wrong", errProtocol)
)

// input takes many PDUs from one read of the socket, and hands them out in place. Only the connection's
// reader uses it.
type input struct {
	socket     syscall.RawConn
	digests    digests
	maxSegment int
	runsDry    func()       // Called before each read of the socket.
	heard      *atomic.Bool // Set by each that brings something.

	buffer     *buffer // Nil while there is nothing in it.
	start, end int     // What has been read and not yet handed out.

	// The argument and the result of read, which is bound once so that no call allocates.
	wanted int
	err    error
	read   func(fd uintptr) bool
}

// next returns the next PDU. With errDataDigest it returns the PDU's header, too.
func (in *input) next() (pdu, error) {
	if err := in.need(headerBytes); err != nil {
		return pdu{}, err
	}
	h := (*header)(in.buffer.bytes[in.start:])
	headerLength, length := in.digests.headerLength(headerBytes+h.TotalAHSLength()), h.DataSegmentLength()
	if in.digests.header {
		if err := in.need(headerLength); err != nil {
			return pdu{}, err
		}
		if !sealed(in.buffer.bytes[in.start:][:headerLength]) {
			return pdu{}, errHeaderDigest
		}
	}
	if length > in.maxSegment {
		return pdu{}, fmt.Errorf("%w: a data segment has %d bytes, and the limit is %d", errProtocol, length, in.maxSegment)
	}
	total := headerLength + in.digests.dataLength(length)
	if err := in.need(total); err != nil {
		return pdu{}, err
	}
	whole := in.buffer.bytes[in.start:][:total]
	in.start += total
	p := pdu{header: (*header)(whole), data: whole[headerLength:][:length]}
	if in.digests.data && length > 0 && !sealed(whole[headerLength:]) {
		return p, errDataDigest
	}
	return p, nil
}

// need waits until the buffer holds so many bytes.
func (in *input) need(bytes int) error {
	if in.end-in.start >= bytes {
		return nil
	}
	// After a large PDU only the next header is read, so that no large part of one has to be moved.
	in.wanted = max(bytes+headerBytes, smallBufferBytes)
	if old := in.buffer; old != nil {
		if len(old.bytes) < in.wanted {
			in.buffer = borrow(in.wanted)
		}
		in.start, in.end = 0, copy(in.buffer.bytes, old.bytes[in.start:in.end])
		if old != in.buffer {
			old.giveBack()
		}
	}
	in.runsDry()
	for in.end < bytes {
		if err := in.socket.Read(in.read); err != nil {
			return err
		}
		if in.err != nil {
			return in.err
		}
		in.heard.Store(true)
	}
	return nil
}

// tryRead reads the socket once, and reports false if it has to be waited for.
func (in *input) tryRead(fd uintptr) bool {
	if in.buffer == nil {
		in.buffer = borrow(in.wanted)
	}
	n, err := unix.Read(int(fd), in.buffer.bytes[in.end:in.wanted])
	switch {
	case errors.Is(err, unix.EAGAIN):
		if in.end == 0 {
			in.close()
		}
		return false
	case err != nil:
		in.err = os.NewSyscallError("read", err)
	case n == 0:
		in.err = io.EOF
	default:
		in.end += n
	}
	return true
}

func (in *input) close() {
	if in.buffer != nil {
		in.buffer.giveBack()
		in.buffer, in.start, in.end = nil, 0, 0
	}
}
