package jobs

import (
	"context"
	"sync"
)

// Host is what a job runs on: a pool, or a service's [Background].
type Host interface {
	// Context ends when the host shuts down, which interrupts its jobs.
	Context() context.Context
	// Go runs work in the background, and delays the host's shutdown until it returns.
	Go(work func())
}

// Background is the [Host] of a service whose work belongs to no pool. It is safe for concurrent use.
type Background struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu     sync.Mutex // Guards closed, and adding to work.
	closed bool
	work   sync.WaitGroup
}

// NewBackground returns a host that runs until it is closed.
func NewBackground() *Background {
	ctx, cancel := context.WithCancel(context.Background())
	return &Background{ctx: ctx, cancel: cancel}
}

// Context implements [Host].
func (b *Background) Context() context.Context { return b.ctx }

// Go implements [Host]. Work that comes after Close still runs, so that it can clean up, but nothing waits for it.
func (b *Background) Go(work func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		go work()
	} else {
		b.work.Go(work)
	}
}

// Close ends the context, and waits for the work in progress. It is safe to repeat.
func (b *Background) Close() {
	b.cancel()
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.work.Wait()
}
