package wire

import (
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

// gatherBytes is how much is worth one write. More only pushes the first reply out of the CPU's cache.
const gatherBytes = 256 << 10

// Outbox gathers a connection's replies, and sends them in order with few writes. It closes the socket if
// a write fails or the peer takes longer than [Patience]. It is safe for concurrent use.
type Outbox struct {
	socket  Socket
	account *Account
	raw     syscall.RawConn
	send    func()                // o.sendAll, bound once.
	offer   func(fd uintptr) bool // o.offerPart, likewise.

	mu      sync.Mutex // Guards the next group.
	sent    sync.Cond  // Signalled when sending ends.
	queue   []letter
	bytes   int // In queue.
	sending bool

	// Whoever set sending owns these.
	spare        []letter
	parts, batch net.Buffers
	deadlineFrom time.Duration
	failed       bool
}

type letter struct {
	buffer  *Buffer
	sent    int // So much of it has left already.
	charged int
}

// NewOutbox returns an outbox that charges account for the replies of workers until they are sent.
func NewOutbox(socket Socket, account *Account) *Outbox {
	o := &Outbox{socket: socket, account: account, deadlineFrom: -Patience}
	o.sent.L = &o.mu
	o.send, o.offer = o.sendAll, o.offerPart
	o.raw, _ = socket.SyscallConn() // It fails only for a nil socket.
	return o
}

// Gather takes over a reply from the connection's reader, who must call Flush before it waits for
// anything. Once much has gathered, it waits for the peer to take it.
func (o *Outbox) Gather(reply *Buffer) {
	if o.add(letter{buffer: reply}) >= gatherBytes {
		o.Drain()
	}
}

// Keep takes over a reply, and neither sends it nor blocks. Relieve or Kick must follow.
func (o *Outbox) Keep(reply *Buffer) { o.add(letter{buffer: reply}) }

// Relieve waits for the peer to take what has gathered, if that is much.
func (o *Outbox) Relieve() {
	o.mu.Lock()
	full := o.bytes >= gatherBytes
	o.mu.Unlock()
	if full {
		o.Drain()
	}
}

// Post takes over a reply from any goroutine, and sends it in the background. It never blocks.
func (o *Outbox) Post(reply *Buffer) {
	o.account.Charge(cap(reply.B))
	o.add(letter{buffer: reply, charged: cap(reply.B)})
	o.Kick()
}

// Offer is Post for the only reply that the peer awaits. No other will join it, so what the socket takes
// at once leaves without a hand-off.
func (o *Outbox) Offer(reply *Buffer) {
	if !o.claimEmpty() {
		o.Post(reply)
		return
	}
	o.parts = append(o.parts[:0], reply.B)
	_ = o.raw.Write(o.offer) // The write of the rest meets an error again, or moves a stale deadline.
	sent := len(reply.B) - len(o.parts[0])
	clear(o.parts)

	o.mu.Lock()
	defer o.mu.Unlock()
	if sent == len(reply.B) {
		reply.Release()
	} else {
		o.account.Charge(cap(reply.B))
		o.queue = slices.Insert(o.queue, 0, letter{buffer: reply, sent: sent, charged: cap(reply.B)})
	}
	if !o.restLocked() {
		go o.send()
	}
}

// Kick sends what has gathered in the background.
func (o *Outbox) Kick() {
	if o.claim() {
		go o.send()
	}
}

// Flush sends what has gathered, unless another goroutine is doing so. It may wait for the peer.
func (o *Outbox) Flush() {
	if o.claim() {
		o.sendBatch()
		o.mu.Lock()
		defer o.mu.Unlock()
		if !o.restLocked() {
			go o.send() // The reader has other work.
		}
	}
}

// Drain returns once the outbox is empty.
func (o *Outbox) Drain() {
	o.Flush()
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.sending {
		o.sent.Wait()
	}
}

func (o *Outbox) add(l letter) (gathered int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = append(o.queue, l)
	o.bytes += max(len(l.buffer.B), pageBytes)
	return o.bytes
}

func (o *Outbox) claim() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.sending || len(o.queue) == 0 {
		return false
	}
	o.sending = true
	return true
}

func (o *Outbox) claimEmpty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.sending || len(o.queue) > 0 || o.failed {
		return false
	}
	o.sending = true
	return true
}

// restLocked ends sending if there is nothing to send.
func (o *Outbox) restLocked() bool {
	if len(o.queue) > 0 {
		return false
	}
	o.sending = false
	o.sent.Broadcast()
	return true
}

func (o *Outbox) sendAll() {
	for done := false; !done; {
		o.sendBatch()
		o.mu.Lock()
		done = o.restLocked()
		o.mu.Unlock()
	}
}

func (o *Outbox) sendBatch() {
	o.mu.Lock()
	letters := o.queue
	o.queue, o.bytes = o.spare[:0], 0
	o.mu.Unlock()
	o.spare = letters

	for len(letters) > 0 {
		o.parts = o.parts[:0]
		for bytes := 0; len(o.parts) < len(letters) && bytes < gatherBytes; {
			l := letters[len(o.parts)]
			part := l.buffer.B[l.sent:]
			o.parts = append(o.parts, part)
			bytes += len(part)
		}
		if !o.failed && o.write() != nil {
			o.failed = true
			_ = o.socket.Close() // The reader finds out, and ends the connection.
			o.account.Close()
		}
		charged := 0
		for _, l := range letters[:len(o.parts)] {
			l.buffer.Release()
			charged += l.charged
		}
		o.account.Release(charged)
		clear(letters[:len(o.parts)])
		letters = letters[len(o.parts):]
		clear(o.parts)
	}
}

func (o *Outbox) write() (err error) {
	if now := sinceStart(); now-o.deadlineFrom > deadlineSlack {
		o.deadlineFrom = now
		if err := o.socket.SetWriteDeadline(start.Add(now + Patience)); err != nil {
			return err
		}
	}
	if len(o.parts) == 1 {
		if err := o.raw.Write(o.offer); err != nil || len(o.parts[0]) == 0 {
			return err
		}
	}
	o.batch = o.parts // WriteTo uses up its receiver.
	_, err = o.batch.WriteTo(o.socket)
	return err
}

// offerPart sends what the socket takes of the only part. An error is left for the write of the rest to meet.
func (o *Outbox) offerPart(fd uintptr) bool {
	n, _ := Send(fd, o.parts[0], 0)
	o.parts[0] = o.parts[0][n:]
	return true
}
