package rpc

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
)

// callbacks matches replies to the calls that the server has made on a connection.
type callbacks struct {
	mu      sync.Mutex
	lastXID uint32
	waiting map[uint32]chan []byte
}

// Callback calls the client over its own connection (RFC 8881, 2.10.3.1), and returns a reader of the
// results. It waits for the reply, so it must not be called from Serve.
func (c *Conn) Callback(ctx context.Context, procedure Procedure, cred Cred, args []byte) (Reader, error) {
	xid, answer := c.callbacks.expect()
	defer c.callbacks.take(xid)

	w := beginRecord()
	WriteCall(&w, xid, procedure, &cred)
	w.Fixed(args)
	c.outbox.Post(w.endRecord())

	select {
	case reply := <-answer:
		return readReplyBody(reply)
	case <-c.ended:
		return Reader{}, net.ErrClosed
	case <-ctx.Done():
		return Reader{}, ctx.Err()
	}
}

func (b *callbacks) expect() (uint32, chan []byte) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting == nil {
		b.waiting = map[uint32]chan []byte{}
	}
	b.lastXID++
	answer := make(chan []byte, 1)
	b.waiting[b.lastXID] = answer
	return b.lastXID, answer
}

func (b *callbacks) take(xid uint32) chan []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	answer := b.waiting[xid]
	delete(b.waiting, xid)
	return answer
}

// deliver ignores a reply that nobody waits for: its caller may have given up.
func (b *callbacks) deliver(xid uint32, body []byte) {
	if answer := b.take(xid); answer != nil {
		answer <- bytes.Clone(body)
	}
}

// ReadReply decodes the header of a reply, without its record mark, and returns a reader of the results.
func ReadReply(reply []byte) (xid uint32, results Reader, err error) {
	r := NewReader(reply)
	if xid = r.Uint32(); r.Uint32() != msgReply {
		return 0, Reader{}, errors.New("the record is not a reply")
	}
	results, err = readReplyBody(r.Rest())
	return xid, results, err
}

func readReplyBody(body []byte) (Reader, error) {
	r := NewReader(body)
	if r.Uint32() != msgAccepted {
		return Reader{}, fmt.Errorf("the call was denied with reject_stat %d, detail %d", r.Uint32(), r.Uint32())
	}
	r.Uint32() // The verifier.
	r.Opaque(maxAuthBytes)
	if stat := AcceptStat(r.Uint32()); stat != success {
		return Reader{}, fmt.Errorf("the call was rejected with accept_stat %d", stat)
	}
	return r, r.Err()
}
