package wire

import (
	"sync/atomic"
	"time"
)

const (
	inlineTick    = 5 * time.Millisecond
	inlineBackoff = time.Second // How long all jobs go to the workers after one has blocked the reader.

	// Jobs that keep the reader busy for slowTicks in a row, at fewer than minJobsPerTick a tick, are waiting
	// for a disk or a network. Workers would overlap those waits.
	slowTicks      = 4
	minJobsPerTick = 5
)

// InlineRunner lets a connection's reader run a job that seldom blocks, such as a buffered write, without the
// cost of a hand-off. If the job does block, another goroutine takes over the reading within two ticks.
type InlineRunner struct {
	workers *Workers
	read    func()
	timer   *time.Timer

	count        atomic.Uint64 // Odd while a job runs. The goroutine that makes it even becomes the reader.
	seen         atomic.Uint64 // The count at the last tick.
	ticking      atomic.Bool
	slow         atomic.Int32 // How many ticks in a row had too few jobs.
	backoffUntil atomic.Int64
}

// NewInlineRunner returns the runner of one connection. It calls read on a new goroutine to replace the reader.
func NewInlineRunner(workers *Workers, read func()) *InlineRunner {
	r := &InlineRunner{workers: workers, read: read}
	r.timer = time.AfterFunc(time.Hour, r.tick)
	r.timer.Stop()
	return r
}

// Begin reserves a slot for job, and the reader must then call Run. It returns false if the volume is busy or a job has
// blocked recently; the reader must then submit the job to the workers.
func (r *InlineRunner) Begin(job *Job) (Slot, bool) {
	if until := r.backoffUntil.Load(); until != 0 {
		if int64(sinceStart()) < until {
			return Slot{}, false
		}
		r.backoffUntil.Store(0)
	}
	return r.workers.tryBegin(job)
}

// Run runs the job, which must not touch the reader's state, and should pass its reply to [Outbox.Enqueue].
// If Run returns false, the caller has been replaced: it must touch that state no more, and must call
// [Outbox.FlushAsync].
func (r *InlineRunner) Run(slot Slot) (stillReader bool) {
	count := r.count.Add(1)
	r.arm()
	slot.task.Run()
	r.workers.end(slot)
	return r.count.CompareAndSwap(count, count+1)
}

func (r *InlineRunner) arm() {
	if !r.ticking.Load() && r.ticking.CompareAndSwap(false, true) {
		r.timer.Reset(inlineTick)
	}
}

func (r *InlineRunner) tick() {
	count := r.count.Load()
	if steps := count - r.seen.Swap(count); steps != 0 {
		if count%2 == 0 || steps >= 2*minJobsPerTick {
			r.slow.Store(0)
		} else if r.slow.Add(1) >= slowTicks {
			r.backoffUntil.Store(int64(sinceStart() + inlineBackoff))
		}
		r.timer.Reset(inlineTick)
		return
	}
	r.ticking.Store(false)
	if count%2 == 1 && r.count.CompareAndSwap(count, count+1) {
		r.backoffUntil.Store(int64(sinceStart() + inlineBackoff))
		r.read()
	} else if r.count.Load() != count {
		r.arm() // A job began while ticking was still set.
	}
}
