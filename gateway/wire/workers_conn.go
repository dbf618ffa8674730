package wire

import (
	"sync"
	"sync/atomic"
)

const (
	// MaxConnWorkers is how many requests of one connection may wait for the disk at once.
	MaxConnWorkers = 32
	// WorkerBudgetBytes bounds the buffers, and so the threads, of all [ConnWorkers] but each connection's first.
	WorkerBudgetBytes = 64 << 20
	// minWorkerBytes is what a worker with a small buffer counts as.
	minWorkerBytes = 64 << 10
)

// WorkerBudget counts the bytes that the [ConnWorkers] of all connections hold. The zero value is ready for use.
type WorkerBudget struct{ used atomic.Int64 }

// UsedBytes returns how much of the budget is in use.
func (b *WorkerBudget) UsedBytes() int64 { return b.used.Load() }

// ConnWorkers runs and limits the blocking work of a connection that serves one volume, as an iSCSI connection does.
// Such work may wait for the peer and cannot be refused, so unlike [Workers] it shares no queue with other
// connections. A connection's first worker is always admitted. Peers that stop reading, or a pool that hangs, can
// therefore use up the budget without stalling any other connection.
type ConnWorkers struct {
	all    sync.WaitGroup // Every goroutine that works for the connection, admitted or waiting.
	budget *WorkerBudget

	mu      sync.Mutex // Guards running. Take no other lock under it.
	left    sync.Cond
	running int
}

// Init must be called before any other method.
func (w *ConnWorkers) Init(budget *WorkerBudget) { w.budget, w.left.L = budget, &w.mu }

// TryEnter admits a worker that needs a buffer of so many bytes, if the limits allow it now.
func (w *ConnWorkers) TryEnter(bytes int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tryEnterLocked(bytes)
}

// Enter is TryEnter, but waits. It only ever waits for workers of the same connection.
func (w *ConnWorkers) Enter(bytes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for !w.tryEnterLocked(bytes) {
		w.left.Wait()
	}
	w.left.Signal() // The next waiter may fit too.
}

func (w *ConnWorkers) tryEnterLocked(bytes int) bool {
	if w.running == MaxConnWorkers {
		return false
	}
	cost := int64(max(bytes, minWorkerBytes))
	if w.budget.used.Add(cost) > WorkerBudgetBytes && w.running > 0 {
		w.budget.used.Add(-cost)
		return false
	}
	w.running++
	return true
}

// Leave undoes an Enter, or a successful TryEnter, of so many bytes.
func (w *ConnWorkers) Leave(bytes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.budget.used.Add(-int64(max(bytes, minWorkerBytes)))
	w.running--
	w.left.Signal()
}

// Go runs work in a goroutine that Wait waits for.
func (w *ConnWorkers) Go(work func()) { w.all.Go(work) }

// Start is Go for the data path: it does not allocate, but work must call Done.
func (w *ConnWorkers) Start(work func()) {
	w.all.Add(1)
	go work()
}

// Add announces work that another goroutine will do later. That work must call Done.
func (w *ConnWorkers) Add() { w.all.Add(1) }

// Done ends work that was passed to Start, or announced by Add.
func (w *ConnWorkers) Done() { w.all.Done() }

// Wait returns once all work has ended.
func (w *ConnWorkers) Wait() { w.all.Wait() }
