// Package wire owns the data path that iSCSI and NFS share: pooled buffers, a [Reader] that takes many requests from
// one read, an [Outbox] that batches replies, and a [Budget] that bounds what peers can make the server hold. Work
// that may block runs on [Workers] where a connection carries many volumes (NFS), and on [ConnWorkers] where it
// carries one (iSCSI). None of it allocates in a steady state.
package wire

import (
	"sync"
	"sync/atomic"
)

const (
	pageBytes = 4096
	classes   = 10

	// MaxBufferBytes is the size of the largest buffer.
	MaxBufferBytes = pageBytes<<(classes-1) + pageBytes
)

var (
	pools [classes]sync.Pool
	loans atomic.Int64
)

// Buffer is pooled memory with a reference count.
type Buffer struct {
	B []byte // Holders may reslice its end. It comes with old contents.

	class   int
	holders atomic.Int32
}

// classBytes is a power of two, for a payload, and a page for the headers around it.
func classBytes(class int) int { return pageBytes<<class + pageBytes }

// Get returns a buffer of size bytes, at most [MaxBufferBytes]. The caller must release it.
func Get(size int) *Buffer {
	class := 0
	for classBytes(class) < size {
		class++
	}
	b, _ := pools[class].Get().(*Buffer)
	if b == nil {
		b = &Buffer{B: make([]byte, classBytes(class)), class: class}
	}
	b.B = b.B[:size]
	b.holders.Store(1)
	loans.Add(1)
	return b
}

// Hold adds a holder, who must call Release.
func (b *Buffer) Hold() { b.holders.Add(1) }

// Release ends one holder's use. The last one returns the buffer to the pool.
func (b *Buffer) Release() {
	switch left := b.holders.Add(-1); {
	case left == 0:
		loans.Add(-1)
		pools[b.class].Put(b)
	case left < 0:
		panic("wire: a buffer was released twice")
	}
}

// Shared reports whether the buffer has more than one holder.
func (b *Buffer) Shared() bool { return b.holders.Load() > 1 }

// Loans counts the buffers that have not been released, so that tests can find leaks.
func Loans() int64 { return loans.Load() }
