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

	mu      sync.Mutex // Guards running.
	running int
	idle    sync.Cond // Signalled when running becomes zero.
}

// NewBackground returns a host that runs until it is closed.
func NewBackground() *Background {
	b := &Background{}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.idle.L = &b.mu
	return b
}

// Context implements [Host].
func (b *Background) Context() context.Context { return b.ctx }

// Go implements [Host]. Work that comes after Close has returned still runs, so that it can clean up.
func (b *Background) Go(work func()) {
	b.add(1)
	go func() {
		defer b.add(-1)
		work()
	}()
}

func (b *Background) add(count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.running += count; b.running == 0 {
		b.idle.Broadcast()
	}
}

// Close ends the context, and waits for the work in progress and for whatever that starts. It is safe to repeat.
func (b *Background) Close() {
	b.cancel()
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.running > 0 {
		b.idle.Wait()
	}
}
