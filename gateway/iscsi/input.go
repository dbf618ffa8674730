package iscsi

import (
	"errors"
	"fmt"
	"time"

	"stowage.dev/stowage/gateway/wire"
)

var (
	errProtocol     = errors.New("the initiator violated the protocol")
	errHeaderDigest = fmt.Errorf("%w: a header's digest is wrong", errProtocol)
	errDataDigest   = fmt.Errorf("%w: a data segment's digest is wrong", errProtocol)
)

// idleLimit is never reached, because the login timer or the keepalive closes a silent connection long before.
const idleLimit = time.Hour

// input splits a connection's byte stream into PDUs. Only the connection's reader uses it.
type input struct {
	reader     *wire.Reader
	digests    digests
	maxSegment int
	large      *wire.Buffer // A copy of the last PDU, if it was too large for the reader's buffer.
}

// next returns the next PDU. With errDataDigest it returns the PDU too.
func (in *input) next() (pdu, error) {
	in.releaseLarge()
	if err := in.reader.Await(idleLimit); err != nil {
		return pdu{}, err
	}
	start, err := in.reader.Peek(headerBytes)
	if err != nil {
		return pdu{}, err
	}
	h := (*header)(start)
	headerLength, length := in.digests.headerLength(headerBytes+h.TotalAHSLength()), h.DataSegmentLength()
	if in.digests.header {
		if start, err = in.reader.Peek(headerLength); err != nil {
			return pdu{}, err
		}
		if !hasValidDigest(start) {
			return pdu{}, errHeaderDigest
		}
	}
	if length > in.maxSegment {
		return pdu{}, fmt.Errorf("%w: a data segment has %d bytes, and the limit is %d",
			errProtocol, length, in.maxSegment)
	}
	whole, err := in.take(headerLength + in.digests.dataLength(length))
	if err != nil {
		return pdu{}, err
	}
	p := pdu{header: (*header)(whole), data: whole[headerLength:][:length]}
	if in.digests.data && length > 0 && !hasValidDigest(whole[headerLength:]) {
		return p, errDataDigest
	}
	return p, nil
}

func (in *input) take(bytes int) ([]byte, error) {
	if bytes > wire.ChunkBytes {
		in.large = wire.Get(bytes)
		return in.large.B, in.reader.ReadFull(in.large.B)
	}
	whole, err := in.reader.Peek(bytes)
	in.reader.Discard(len(whole))
	return whole, err
}

func (in *input) releaseLarge() {
	if in.large != nil {
		in.large.Release()
		in.large = nil
	}
}

func (in *input) close() {
	in.releaseLarge()
	in.reader.Release()
}
