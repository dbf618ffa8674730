package rpc

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"stowage.dev/stowage/gateway/wire"
)

const (
	// idleTimeout is above the five minutes after which Linux closes an idle connection itself. A client
	// of version 4 renews its lease much sooner, and any client connects again when it needs to.
	idleTimeout = 6 * time.Minute

	callOverheadBytes = 8 << 10 // A Call and its first reply buffer.
)

var errHeader = errors.New("a record is neither a call nor a reply")

// Conn is one client's connection.
type Conn struct {
	server  *Server
	socket  wire.Socket
	remote  netip.AddrPort
	local   netip.Addr
	account *wire.Account
	outbox  *wire.Outbox
	// Calls that sync have their own runner, so that a slow disk does not send the quick calls to the workers too.
	quickCalls, loneCalls *wire.InlineRunner

	// The reader owns these.
	input *wire.Reader
	idle  time.Duration

	stopping   atomic.Bool
	calls      atomic.Uint64  // How many records it has sent.
	deferred   sync.WaitGroup // Its calls that are with the workers.
	unanswered atomic.Int32   // Those of them that have no reply yet.
	ended      chan struct{}  // Closed when reading has ended.

	open      context.Context // Ends when the connection stops, and with it the delays of its calls.
	endDelays context.CancelFunc

	callbacks callbacks
}

// RemoteAddr returns the client's address and port. An IPv4 address is never in its IPv6 form.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.remote }

// LocalAddr returns the address that the client called, in the same form.
func (c *Conn) LocalAddr() netip.Addr { return c.local }

// IsDatagram reports whether the Conn stands for a single call over UDP. Such a Conn has only its addresses.
func (c *Conn) IsDatagram() bool { return c.socket == nil }

// Close ends the connection at once. It does not wait for calls, and may be called again.
func (c *Conn) Close() {
	c.stopping.Store(true)
	c.endDelays()
	_ = c.socket.Close() // Only a second Close fails.
	c.account.Close()
}

// stop takes no more calls, and lets those under way send their replies.
func (c *Conn) stop() {
	c.stopping.Store(true)
	c.account.Close()
	c.endDelays()
	if socket, ok := c.socket.(interface{ CloseRead() error }); !ok || socket.CloseRead() != nil {
		c.Close()
	}
}

// read is the connection's reader. It returns early if a job blocked it, and another reader has taken over.
func (c *Conn) read() {
	for !c.stopping.Load() {
		call, err := c.receive()
		if err != nil {
			if !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) {
				c.server.log.Debug("closing an NFS connection", "client", c.remote, "cause", err)
			}
			break
		}
		if call != nil && !c.dispatch(call) {
			c.outbox.FlushAsync()
			return
		}
	}
	c.end()
}

// receive reads and serves one record. It returns the call if that has been deferred.
func (c *Conn) receive() (*Call, error) {
	if err := c.input.Await(c.idle); err != nil {
		return nil, err
	}
	rec, err := c.readRecord()
	if err != nil {
		return nil, err
	}
	c.idle = idleTimeout
	c.calls.Add(1)

	call := calls.Get().(*Call)
	call.Conn, call.Size, call.record, call.reserved = c, len(rec.data), rec.buffer, rec.reserved
	call.Args, call.Reply = NewReader(rec.data), beginRecord()
	call.XID = call.Args.Uint32()
	switch kind := call.Args.Uint32(); {
	case kind == msgReply:
		c.callbacks.deliver(call.XID, call.Args.Rest())
		call.dropped = true
	case kind != msgCall || !call.route():
		call.dropped = true
		err = errHeader
	case !call.taskDelay.IsZero():
		return call, nil
	case call.task != nil:
		c.reserveQueued(call, rec)
		return call, nil
	case !call.replyDelay.IsZero():
		c.replyLater(call)
		return nil, nil
	}
	if reply := call.finish(); reply != nil {
		c.outbox.Gather(reply)
	}
	return nil, err
}

// reserveQueued waits until the account has space for a deferred call. That slows down a client that
// sends faster than its disk works, or than it reads.
func (c *Conn) reserveQueued(call *Call, rec record) {
	bytes := callOverheadBytes + call.work.ReplyBytes + rec.pinned
	// A call that holds a reservation would wait for itself. On a closed connection, its task must still be called.
	if call.reserved > 0 || !c.reserve(bytes) {
		c.account.Charge(bytes)
	}
	call.reserved += bytes
}

func (c *Conn) reserve(bytes int) bool {
	if c.account.TryReserve(bytes) {
		return true
	}
	c.outbox.Flush()
	return c.account.Reserve(bytes)
}

// dispatch starts a deferred call, and reports whether this goroutine is still the reader.
func (c *Conn) dispatch(call *Call) bool {
	c.deferred.Add(1)
	c.unanswered.Add(1)
	if !call.taskDelay.IsZero() {
		c.submitLater(call)
		return true
	}
	job := call.prepareJob()
	inline := c.loneCalls
	if call.work.RarelyBlocks {
		inline = c.quickCalls
	}
	if call.work.RarelyBlocks || call.work.Alone {
		if slot, ok := inline.Begin(job); ok {
			call.onReader = true
			if !inline.Run(slot) {
				return false
			}
			c.outbox.DrainIfFull()
			return true
		}
	}
	c.server.workers.Submit(job)
	return true
}

func (c *Conn) end() {
	c.input.Release()
	close(c.ended)
	c.outbox.Flush()
	if !c.stopping.Load() {
		c.Close() // A call that hangs must not keep the descriptor.
	}
	c.deferred.Wait()
	c.outbox.Drain()
	c.Close()
	c.server.forget(c)
}
