package wire

import (
	"net"
	"slices"
	"sync"
	"syscall"
	"time"
)

// gatherBytes is the size of one write. A larger batch would only push its first reply out of the CPU cache.
const gatherBytes = 256 << 10

// Outbox gathers a connection's replies, and sends them in order with few writes. It closes the socket if
// a write fails or the peer takes longer than [PeerTimeout]. It is safe for concurrent use.
type Outbox struct {
	socket  Socket
	account *Account
	raw     syscall.RawConn
	send    func()                // o.sendAll, bound once.
	trySend func(fd uintptr) bool // o.sendFirstPart, likewise.

	mu      sync.Mutex // Guards the next group.
	sent    sync.Cond  // Signalled when sending ends.
	queue   []queuedReply
	bytes   int // In queue.
	sending bool

	// Only the goroutine that set sending uses these.
	spare        []queuedReply
	parts, batch net.Buffers
	deadlineFrom time.Duration
	failed       bool
}

type queuedReply struct {
	buffer  *Buffer
	sent    int // How many of its bytes have been sent.
	charged int
}

// NewOutbox returns an outbox that charges account for the replies of workers until they are sent.
func NewOutbox(socket Socket, account *Account) *Outbox {
	o := &Outbox{socket: socket, account: account, deadlineFrom: -PeerTimeout}
	o.sent.L = &o.mu
	o.send, o.trySend = o.sendAll, o.sendFirstPart
	o.raw, _ = socket.SyscallConn() // It fails only for a nil socket.
	return o
}

// Gather queues a reply from the connection's reader, which must call Flush before it waits for anything. If the outbox
// is full, Gather waits until the peer has taken its contents. Like all methods that are given a reply, it releases the
// buffer once that has been sent.
func (o *Outbox) Gather(reply *Buffer) {
	if o.add(queuedReply{buffer: reply}) >= gatherBytes {
		o.Drain()
	}
}

// Enqueue queues a reply, and neither sends it nor blocks. A call of DrainIfFull or FlushAsync must follow.
func (o *Outbox) Enqueue(reply *Buffer) { o.add(queuedReply{buffer: reply}) }

// DrainIfFull calls Drain if the queued replies have reached the size of one write.
func (o *Outbox) DrainIfFull() {
	o.mu.Lock()
	full := o.bytes >= gatherBytes
	o.mu.Unlock()
	if full {
		o.Drain()
	}
}

// Post queues a reply from any goroutine, and sends it in the background. It never blocks.
func (o *Outbox) Post(reply *Buffer) {
	o.account.Charge(cap(reply.B))
	o.add(queuedReply{buffer: reply, charged: cap(reply.B)})
	o.FlushAsync()
}

// PostLast is Post for the only reply that the peer is waiting for. Since no other reply can share its write, PostLast
// writes what the socket accepts at once, and starts a goroutine only for the rest.
func (o *Outbox) PostLast(reply *Buffer) {
	if !o.claimEmpty() {
		o.Post(reply)
		return
	}
	o.parts = append(o.parts[:0], reply.B)
	_ = o.raw.Write(o.trySend) // After an error, such as an old deadline, the normal path sends the rest.
	sent := len(reply.B) - len(o.parts[0])
	clear(o.parts)

	o.mu.Lock()
	defer o.mu.Unlock()
	if sent == len(reply.B) {
		reply.Release()
	} else {
		o.account.Charge(cap(reply.B))
		o.queue = slices.Insert(o.queue, 0, queuedReply{buffer: reply, sent: sent, charged: cap(reply.B)})
	}
	if !o.stopIfEmptyLocked() {
		go o.send()
	}
}

// FlushAsync sends what has gathered in the background.
func (o *Outbox) FlushAsync() {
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
		if !o.stopIfEmptyLocked() {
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

func (o *Outbox) add(l queuedReply) (gathered int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queue = append(o.queue, l)
	o.bytes += max(len(l.buffer.B), pageBytes)
	return o.bytes
}

// claim makes the caller the sender, if there is something to send and no other sender.
func (o *Outbox) claim() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.sending || len(o.queue) == 0 {
		return false
	}
	o.sending = true
	return true
}

// claimEmpty makes the caller the sender, if the outbox is empty and idle.
func (o *Outbox) claimEmpty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.sending || len(o.queue) > 0 || o.failed {
		return false
	}
	o.sending = true
	return true
}

// stopIfEmptyLocked ends the caller's role as sender if the queue is empty, and reports whether it was.
func (o *Outbox) stopIfEmptyLocked() bool {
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
		done = o.stopIfEmptyLocked()
		o.mu.Unlock()
	}
}

func (o *Outbox) sendBatch() {
	o.mu.Lock()
	replies := o.queue
	o.queue, o.bytes = o.spare[:0], 0
	o.mu.Unlock()
	o.spare = replies

	for len(replies) > 0 {
		o.parts = o.parts[:0]
		for bytes := 0; len(o.parts) < len(replies) && bytes < gatherBytes; {
			l := replies[len(o.parts)]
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
		for _, l := range replies[:len(o.parts)] {
			l.buffer.Release()
			charged += l.charged
		}
		o.account.Release(charged)
		clear(replies[:len(o.parts)])
		replies = replies[len(o.parts):]
		clear(o.parts)
	}
}

func (o *Outbox) write() (err error) {
	if now := sinceStart(); now-o.deadlineFrom > deadlineSlack {
		o.deadlineFrom = now
		if err := o.socket.SetWriteDeadline(start.Add(now + PeerTimeout)); err != nil {
			return err
		}
	}
	if len(o.parts) == 1 {
		if err := o.raw.Write(o.trySend); err != nil || len(o.parts[0]) == 0 {
			return err
		}
	}
	o.batch = o.parts // WriteTo uses up its receiver.
	_, err = o.batch.WriteTo(o.socket)
	return err
}

// sendFirstPart writes as much of parts[0] as the socket accepts. It ignores an error, which the write of the rest will
// get again.
func (o *Outbox) sendFirstPart(fd uintptr) bool {
	n, _ := Send(fd, o.parts[0])
	o.parts[0] = o.parts[0][n:]
	return true
}
