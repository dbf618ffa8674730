package wire

import (
	"sync/atomic"
	"time"
)

const (
	relayTick = 5 * time.Millisecond
	relayRest = time.Second // After jobs have held the reader up, how long they go to the workers.

	// Jobs that keep the reader busy for slowTicks in a row, at fewer than briskJobs a tick, are waiting
	// for a disk or a network. Workers would overlap those waits.
	slowTicks = 4
	briskJobs = 5
)

// Relay lets a connection's reader run a job that seldom blocks, such as a buffered write, without the
// cost of a hand-off. If the job does block, another goroutine takes over the reading within two ticks.
type Relay struct {
	workers *Workers
	read    func()
	timer   *time.Timer

	count     atomic.Uint64 // Odd while the reader runs a job. Whoever makes it even is the reader.
	seen      atomic.Uint64 // The count at the last tick.
	ticking   atomic.Bool
	slow      atomic.Int32 // Ticks in a row.
	restUntil atomic.Int64
}

// NewRelay returns the relay of one connection. It calls read on a new goroutine to replace the reader.
func NewRelay(workers *Workers, read func()) *Relay {
	r := &Relay{workers: workers, read: read}
	r.timer = time.AfterFunc(time.Hour, r.tick)
	r.timer.Stop()
	return r
}

// Begin gives job a place on the reader, which must then call Run. If the volume is busy, or a job has
// lately blocked, it returns false: submit the job to the workers.
func (r *Relay) Begin(job *Job) (Turn, bool) {
	if until := r.restUntil.Load(); until != 0 {
		if int64(sinceStart()) < until {
			return Turn{}, false
		}
		r.restUntil.Store(0)
	}
	return r.workers.tryBegin(job)
}

// Run runs the job, which must not touch the reader's state, and should pass its reply to [Outbox.Keep].
// If Run returns false, the caller has been replaced: it must touch that state no more, and must call
// [Outbox.Kick].
func (r *Relay) Run(t Turn) (stillReader bool) {
	count := r.count.Add(1)
	r.arm()
	t.task.Run()
	r.workers.end(t)
	return r.count.CompareAndSwap(count, count+1)
}

func (r *Relay) arm() {
	if !r.ticking.Load() && r.ticking.CompareAndSwap(false, true) {
		r.timer.Reset(relayTick)
	}
}

func (r *Relay) tick() {
	count := r.count.Load()
	if steps := count - r.seen.Swap(count); steps != 0 {
		if count%2 == 0 || steps >= 2*briskJobs {
			r.slow.Store(0)
		} else if r.slow.Add(1) >= slowTicks {
			r.restUntil.Store(int64(sinceStart() + relayRest))
		}
		r.timer.Reset(relayTick)
		return
	}
	r.ticking.Store(false)
	if count%2 == 1 && r.count.CompareAndSwap(count, count+1) {
		r.restUntil.Store(int64(sinceStart() + relayRest))
		r.read()
	} else if r.count.Load() != count {
		r.arm() // A job began while ticking was still set.
	}
}
