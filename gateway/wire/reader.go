package wire

import (
	"errors"
	"io"
	"net"
	"syscall"
	"time"
)

const (
	// ChunkBytes is the size of one large read, and the most that Peek can show.
	ChunkBytes = 128 << 10

	// PeerTimeout is how long a peer may take to send the rest of a request, or to take a batch of replies.
	PeerTimeout = 30 * time.Second

	// shortReadBytes bounds the read that follows a large payload. Another large payload is likely to follow, and
	// whatever this read takes of it must be copied to its own buffer.
	shortReadBytes = 512

	deadlineSlack = time.Second // A deadline is costly to move, so it may lag by this much.
)

var start = time.Now()

// sinceStart reads only the monotonic clock. It is cheaper than time.Now, which reads the wall clock too.
func sinceStart() time.Duration { return time.Since(start) }

// Socket is a TCP or Unix connection.
type Socket interface {
	net.Conn
	syscall.Conn
}

// Reader takes many requests from one read, and returns them without a copy. While its peer is silent it holds no
// buffer. Only one goroutine may use it at a time.
type Reader struct {
	socket     Socket
	raw        syscall.RawConn
	beforeRead func()
	readOnce   func(fd uintptr) bool // r.tryRead, bound once.

	chunk      *Buffer // Nil, or holds the unread bytes between head and tail.
	head, tail int
	want       int // How many unread bytes must fit in chunk.
	shortRead  bool
	err        error

	idle      time.Duration // The last deadline's length, if it was Await's.
	idleFrom  time.Duration
	inRequest bool // The deadline for the rest of the current request has been set.
}

// NewReader returns a reader that calls beforeRead before each read from the socket, so that the caller can send its
// replies first.
func NewReader(socket Socket, beforeRead func()) (*Reader, error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	r := &Reader{socket: socket, raw: raw, beforeRead: beforeRead}
	r.readOnce = r.tryRead
	return r, nil
}

// Await waits up to idle for the first byte of the next request. The rest must follow within [PeerTimeout].
func (r *Reader) Await(idle time.Duration) error {
	r.inRequest = false
	if r.head < r.tail {
		return nil
	}
	r.beforeRead()
	if now := sinceStart(); idle != r.idle || now-r.idleFrom > min(deadlineSlack, idle/8) {
		r.idle, r.idleFrom = idle, now
		if err := r.socket.SetReadDeadline(start.Add(now + idle)); err != nil {
			return err
		}
	}
	return r.fill(1)
}

// Peek returns the next size bytes, at most [ChunkBytes]. They are valid until the next Await, Peek or
// ReadFull, or for as long as the caller holds [Reader.Chunk].
func (r *Reader) Peek(size int) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	for r.tail-r.head < size {
		if err := r.awaitRest(); err != nil {
			return nil, err
		}
		if err := r.fill(size); err != nil {
			return nil, err
		}
	}
	return r.chunk.B[r.head : r.head+size : r.head+size], nil
}

// Discard passes over bytes that Peek has returned.
func (r *Reader) Discard(size int) { r.head += size }

// Chunk returns the buffer that the last Peek pointed into.
func (r *Reader) Chunk() *Buffer { return r.chunk }

// ReadFull fills p, straight from the socket once the bytes already read are used up.
func (r *Reader) ReadFull(p []byte) error {
	if r.chunk != nil {
		n := copy(p, r.chunk.B[r.head:r.tail])
		r.head += n
		p = p[n:]
	}
	if len(p) == 0 {
		return nil
	}
	r.Release()
	r.shortRead = true
	if err := r.awaitRest(); err != nil {
		return err
	}
	_, err := io.ReadFull(r.socket, p)
	return err
}

// Release gives up the buffer and what is unread in it. Call it when the connection ends.
func (r *Reader) Release() {
	if r.chunk != nil {
		r.chunk.Release()
		r.chunk, r.head, r.tail = nil, 0, 0
	}
}

// awaitRest prepares a read in the middle of a request: the rest of it must arrive within PeerTimeout.
func (r *Reader) awaitRest() error {
	r.beforeRead()
	if r.inRequest {
		return nil
	}
	r.inRequest, r.idle = true, 0
	return r.socket.SetReadDeadline(time.Now().Add(PeerTimeout))
}

func (r *Reader) fill(want int) error {
	r.want = want
	if err := r.raw.Read(r.readOnce); err != nil {
		return err
	}
	return r.err
}

// tryRead reads once, and returns false to wait for input.
func (r *Reader) tryRead(fd uintptr) bool {
	r.compact()
	space := r.chunk.B[r.tail:]
	if r.shortRead {
		space = space[:min(len(space), max(shortReadBytes, r.want))]
	}
	n, err := receive(fd, space)
	switch {
	case errors.Is(err, syscall.EAGAIN):
		if r.head == r.tail {
			r.Release()
		}
		return false
	case errors.Is(err, syscall.EINTR):
		return r.tryRead(fd)
	case err != nil:
		r.err = err
	case n == 0:
		r.err = io.EOF
	default:
		r.tail += n
		r.shortRead = false
	}
	return true
}

// compact moves the unread bytes to the front of a chunk that nobody else holds. It does so only if that costs no copy,
// or if the wanted bytes would not fit otherwise.
func (r *Reader) compact() {
	old := r.chunk
	switch {
	case old == nil:
		r.chunk = Get(ChunkBytes)
		return
	case r.head+r.want <= ChunkBytes && (r.head < r.tail || old.Shared()):
		return
	case old.Shared():
		r.chunk = Get(ChunkBytes)
		defer old.Release()
	}
	r.head, r.tail = 0, copy(r.chunk.B, old.B[r.head:r.tail])
}
