package wire

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"stowage.dev/stowage/store"
)

const (
	heavyBytes = 72 << 10 // A job that holds more memory is heavy, and has lower limits.

	maxRunning       = 256
	maxHeavy         = 32
	maxVolumeRunning = 64
	maxVolumeHeavy   = 8
	maxThreads       = 2048 // Includes the jobs of stalled volumes. The Go runtime aborts at 10,000 threads.

	defaultStallTimeout = 3 * time.Second
	sweepsToStall       = 4
)

// Task is the work of a [Job]. Exactly one of its methods is called.
type Task interface {
	// Run does the work, and may block.
	Run()
	// Refuse tells the peer to try again later, because the volume hangs. It must not block.
	Refuse()
}

// Job is an entry in the queue of [Workers]. Embed it in the request. It may be reused once a method of its Task has
// been called.
type Job struct {
	Task   Task
	Volume store.ID // Work for no volume shares the zero ID.
	Owner  *Account // The connection that sent the request.
	Bytes  int      // About how much memory it holds while it runs.

	next *Job
}

// Workers runs jobs that may block. It serves volumes in round-robin order, and within a volume the connections. Heavy
// jobs have limits of their own, so that they cannot keep light ones waiting.
//
// A volume that finishes no job within StallTimeout is stalled. Its running jobs then stop counting against other
// volumes, and its jobs that cannot start are refused. The zero Workers is ready for use, and an idle one has no
// goroutine.
type Workers struct {
	StallTimeout time.Duration // How long a volume may finish no job before it counts as stalled. Zero means 3 s.

	mu       sync.Mutex // Guards the rest, and all queues. No Task is called under it.
	volumes  map[store.ID]*volumeQueue
	waiting  []*volumeQueue // The volumes with queued jobs, in round-robin order.
	load     load           // The running jobs of the volumes that are not stalled.
	threads  int            // All running jobs.
	idle     []chan Slot
	sweeping bool
}

type load struct{ running, heavy int }

func (v *load) add(other load, sign int) {
	v.running += sign * other.running
	v.heavy += sign * other.heavy
}

// volumeQueue holds the queued jobs of one volume, and counts its running ones.
type volumeQueue struct {
	load        load
	queues      []ownerQueue // One for each owner, in round-robin order.
	quietSweeps int          // Sweeps since a job ended, or since the first of the running jobs began.
	stalled     bool
}

type ownerQueue struct {
	owner      *Account
	head, tail *Job
}

// Slot is a job that has been counted against the limits, and may now run.
type Slot struct {
	task   Task
	volume *volumeQueue
	load   load
}

// Submit queues a job, and never blocks. Bound the queue with the owner's [Account].
func (w *Workers) Submit(job *Job) {
	w.mu.Lock()
	v := w.volumeLocked(job.Volume)
	switch {
	case w.fitsLocked(v, job):
		w.handLocked(w.beginLocked(v, job))
	case v.stalled:
		w.mu.Unlock()
		job.Task.Refuse()
		return
	default:
		if len(v.queues) == 0 {
			w.waiting = append(w.waiting, v)
		}
		v.push(job)
	}
	w.mu.Unlock()
}

// tryBegin gives job a slot if one is free. The caller runs the job itself, and then passes the slot to end.
func (w *Workers) tryBegin(job *Job) (Slot, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	v := w.volumeLocked(job.Volume)
	if v.stalled || !w.fitsLocked(v, job) {
		return Slot{}, false
	}
	return w.beginLocked(v, job), true
}

func (w *Workers) end(slot Slot) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.endLocked(slot)
	w.dispatchLocked()
}

func (w *Workers) volumeLocked(volume store.ID) *volumeQueue {
	v := w.volumes[volume]
	if v == nil {
		if w.volumes == nil {
			w.volumes = map[store.ID]*volumeQueue{}
		}
		v = new(volumeQueue)
		w.volumes[volume] = v
		if !w.sweeping {
			w.sweeping = true
			go w.sweepUntilIdle()
		}
	}
	return v
}

func (w *Workers) fitsLocked(v *volumeQueue, job *Job) bool {
	if w.threads >= maxThreads || v.load.running >= maxVolumeRunning {
		return false
	}
	if job.Bytes > heavyBytes {
		return v.load.heavy < maxVolumeHeavy && w.load.heavy < maxHeavy && w.load.running < maxRunning
	}
	return w.load.running < maxRunning || v.load.running == 0
}

func (w *Workers) beginLocked(v *volumeQueue, job *Job) Slot {
	slot := Slot{task: job.Task, volume: v, load: load{running: 1}}
	if job.Bytes > heavyBytes {
		slot.load.heavy = 1
	}
	if v.load.running == 0 {
		v.quietSweeps = 0
	}
	w.threads++
	v.load.add(slot.load, 1)
	if !v.stalled {
		w.load.add(slot.load, 1)
	}
	return slot
}

func (w *Workers) endLocked(slot Slot) {
	v := slot.volume
	if v.stalled {
		v.stalled = false
		w.load.add(v.load, 1)
	}
	v.quietSweeps = 0
	w.threads--
	v.load.add(slot.load, -1)
	w.load.add(slot.load, -1)
}

// nextLocked gives a slot to the next queued job that fits within the limits, if there is one.
func (w *Workers) nextLocked() (Slot, bool) {
	for i, v := range w.waiting {
		for j := range v.queues {
			if !w.fitsLocked(v, v.queues[j].head) {
				continue
			}
			job := v.pop(j)
			if w.waiting = slices.Delete(w.waiting, i, i+1); len(v.queues) > 0 {
				w.waiting = append(w.waiting, v)
			}
			return w.beginLocked(v, job), true
		}
	}
	return Slot{}, false
}

func (w *Workers) dispatchLocked() {
	for slot, ok := w.nextLocked(); ok; slot, ok = w.nextLocked() {
		w.handLocked(slot)
	}
}

// handLocked passes a job to the worker that became idle last, whose stack is most likely still in the CPU cache.
func (w *Workers) handLocked(slot Slot) {
	last := len(w.idle) - 1
	if last < 0 {
		go w.work(slot)
		return
	}
	w.idle[last] <- slot
	w.idle = w.idle[:last]
}

func (w *Workers) work(slot Slot) {
	inbox := make(chan Slot, 1)
	for ok := true; ok; {
		slot.task.Run()
		w.mu.Lock()
		w.endLocked(slot)
		if slot, ok = w.nextLocked(); ok {
			w.dispatchLocked()
			w.mu.Unlock()
			continue
		}
		w.idle = append(w.idle, inbox)
		w.mu.Unlock()
		slot, ok = <-inbox
	}
}

func (w *Workers) sweepUntilIdle() {
	for more := true; more; {
		time.Sleep(cmp.Or(w.StallTimeout, defaultStallTimeout) / sweepsToStall)
		var refused []Task
		refused, more = w.sweep()
		for _, task := range refused {
			task.Refuse()
		}
	}
}

// sweep marks the volumes that have stalled, and forgets the idle ones. It returns the tasks that must be refused.
func (w *Workers) sweep() (refused []Task, more bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for volume, v := range w.volumes {
		v.quietSweeps++
		switch {
		case v.quietSweeps <= sweepsToStall || v.stalled:
		case v.load.running > 0 || w.threads >= maxThreads && len(v.queues) > 0:
			v.stalled = v.load.running > 0
			w.load.add(v.load, -1)
			for len(v.queues) > 0 {
				refused = append(refused, v.pop(0).Task)
			}
		case len(v.queues) == 0:
			delete(w.volumes, volume)
		}
	}
	w.waiting = slices.DeleteFunc(w.waiting, func(v *volumeQueue) bool { return len(v.queues) == 0 })
	w.dispatchLocked()
	if w.sweeping = len(w.volumes) > 0; !w.sweeping {
		for _, inbox := range w.idle {
			close(inbox)
		}
		w.idle = nil
	}
	return refused, w.sweeping
}

func (v *volumeQueue) push(job *Job) {
	job.next = nil
	for i := range v.queues {
		if q := &v.queues[i]; q.owner == job.Owner {
			q.tail.next, q.tail = job, job
			return
		}
	}
	v.queues = append(v.queues, ownerQueue{owner: job.Owner, head: job, tail: job})
}

// pop takes the first job of a queue, and sends that queue to the back.
func (v *volumeQueue) pop(i int) *Job {
	q := v.queues[i]
	job := q.head
	v.queues = slices.Delete(v.queues, i, i+1)
	if q.head = job.next; q.head != nil {
		v.queues = append(v.queues, q)
	}
	return job
}
