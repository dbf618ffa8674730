package iscsi

import (
	"sync"
	"sync/atomic"
)

// The two sizes of buffer. A large one holds any PDU, and the header of the next.
const (
	smallBufferBytes = 64 << 10
	largeBufferBytes = maxSegmentBytes + 8<<10
)

// buffer is a loan from a pool. An idle connection holds none.
type buffer struct {
	bytes []byte
	pool  *sync.Pool
}

var (
	smallBuffers, largeBuffers sync.Pool
	buffersOnLoan              atomic.Int64
)

func bufferBytes(atLeast int) int {
	if atLeast <= smallBufferBytes {
		return smallBufferBytes
	}
	return largeBufferBytes
}

func borrow(atLeast int) *buffer {
	buffersOnLoan.Add(1)
	pool := &smallBuffers
	if atLeast > smallBufferBytes {
		pool = &largeBuffers
	}
	if b, ok := pool.Get().(*buffer); ok {
		return b
	}
	return &buffer{bytes: make([]byte, bufferBytes(atLeast)), pool: pool}
}

func (b *buffer) giveBack() {
	buffersOnLoan.Add(-1)
	b.pool.Put(b)
}
