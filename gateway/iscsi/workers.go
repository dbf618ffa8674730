package iscsi

import (
	"sync"
	"sync/atomic"
)

const (
	// maxWorkers is how many of one connection's commands may wait for the disk at once.
	maxWorkers = 32
	// budgetBytes bounds the buffers, and so the threads, of all workers but each connection's first.
	budgetBytes = 64 << 20
	// minWorkerBytes is what a worker with a small buffer counts as.
	minWorkerBytes = 64 << 10
)

// budget counts the bytes that the workers of all connections hold.
type budget struct{ used atomic.Int64 }

// workers admits a connection's blocking work. The first worker needs nobody's leave, so peers that stop
// reading, or a pool that hangs, can use the budget up and still stall no other connection.
type workers struct {
	all    sync.WaitGroup // Every goroutine that works for the connection, admitted or waiting.
	budget *budget

	mu      sync.Mutex // Guards running. Take no other lock under it.
	left    sync.Cond
	running int
}

func (w *workers) init(b *budget) { w.budget, w.left.L = b, &w.mu }

// tryEnter admits a worker that needs a buffer of so many bytes, if there is room now.
func (w *workers) tryEnter(bytes int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tryEnterLocked(bytes)
}

// enter is tryEnter, but waits. It only ever waits for workers of the same connection.
func (w *workers) enter(bytes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.tryEnterLocked(bytes) {
		w.left.Wait()
	}
	w.left.Signal() // There may be room for the next, too.
}

func (w *workers) tryEnterLocked(bytes int) bool {
	if w.running == maxWorkers {
		return false
	}
	cost := int64(max(bytes, minWorkerBytes))
	if w.budget.used.Add(cost) > budgetBytes && w.running > 0 {
		w.budget.used.Add(-cost)
		return false
	}
	w.running++
	return true
}

func (w *workers) leave(bytes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.budget.used.Add(-int64(max(bytes, minWorkerBytes)))
	w.running--
	w.left.Signal()
}

// start runs work, which must call all.Done. Unlike [sync.WaitGroup.Go] it does not allocate.
func (w *workers) start(work func()) {
	w.all.Add(1)
	go work()
}
