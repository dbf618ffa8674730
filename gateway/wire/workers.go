package wire

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"stowage.dev/stowage/store"
)

const (
	heavyBytes = 72 << 10 // A job that holds more is heavy.

	maxRunning       = 256
	maxHeavy         = 32
	maxVolumeRunning = 64
	maxVolumeHeavy   = 8
	maxThreads       = 2048 // With those that hang. Go ends a program at 10,000.

	defaultPatience = 3 * time.Second
	sweepsToStall   = 4
)

// Task is the work of a [Job]. Exactly one of its methods is called.
type Task interface {
	// Run does the work, and may block.
	Run()
	// Refuse tells the peer to try again later, because the volume hangs. It must not block.
	Refuse()
}

// Job is a place in the queue. Embed it in the request; it is free again once a method of Task is called.
type Job struct {
	Task   Task
	Volume store.ID // Work for no volume shares the zero ID.
	Owner  *Account // Owners take turns.
	Bytes  int      // About how much memory it holds while it runs.

	next *Job
}

// Workers runs jobs that may block. Volumes take turns, as do the connections that wait for one volume,
// and heavy jobs never take all the places of light ones.
//
// A volume that finishes no job for a while is stalled. Its running jobs then stop counting against other
// volumes, and its jobs that can't start are refused. The zero Workers is ready for use, and an idle one
// has no goroutine.
type Workers struct {
	Patience time.Duration // How long until a volume is stalled. Zero means 3 s.

	mu       sync.Mutex // Guards the rest, and all lanes. No Task is called under it.
	lanes    map[store.ID]*lane
	waiting  []*lane // Those with queued jobs; the next turn first.
	load     load    // Of the lanes that are not stalled.
	threads  int     // All running jobs.
	idle     []chan Turn
	sweeping bool
}

type load struct{ running, heavy int }

func (l *load) add(other load, sign int) {
	l.running += sign * other.running
	l.heavy += sign * other.heavy
}

// lane is one volume's jobs.
type lane struct {
	load    load
	queues  []queue // One for each owner; the next turn first.
	quiet   int     // Sweeps since a job ended or the lane woke.
	stalled bool
}

type queue struct {
	owner      *Account
	head, tail *Job
}

// Turn is a job that has been given a place.
type Turn struct {
	task Task
	lane *lane
	load load
}

// Submit queues a job, and never blocks. Bound the queue with the owner's [Account].
func (w *Workers) Submit(job *Job) {
	w.mu.Lock()
	l := w.laneLocked(job.Volume)
	switch {
	case w.fitsLocked(l, job):
		w.handLocked(w.beginLocked(l, job))
	case l.stalled:
		w.mu.Unlock()
		job.Task.Refuse()
		return
	default:
		if len(l.queues) == 0 {
			w.waiting = append(w.waiting, l)
		}
		l.push(job)
	}
	w.mu.Unlock()
}

// tryBegin gives job a place if there is one, for the caller to run it in and then pass to end.
func (w *Workers) tryBegin(job *Job) (Turn, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l := w.laneLocked(job.Volume)
	if l.stalled || !w.fitsLocked(l, job) {
		return Turn{}, false
	}
	return w.beginLocked(l, job), true
}

func (w *Workers) end(t Turn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.endLocked(t)
	w.dispatchLocked()
}

func (w *Workers) laneLocked(volume store.ID) *lane {
	l := w.lanes[volume]
	if l == nil {
		if w.lanes == nil {
			w.lanes = map[store.ID]*lane{}
		}
		l = new(lane)
		w.lanes[volume] = l
		if !w.sweeping {
			w.sweeping = true
			go w.sweepUntilIdle()
		}
	}
	return l
}

func (w *Workers) fitsLocked(l *lane, job *Job) bool {
	if w.threads >= maxThreads || l.load.running >= maxVolumeRunning {
		return false
	}
	if job.Bytes > heavyBytes {
		return l.load.heavy < maxVolumeHeavy && w.load.heavy < maxHeavy && w.load.running < maxRunning
	}
	return w.load.running < maxRunning || l.load.running == 0
}

func (w *Workers) beginLocked(l *lane, job *Job) Turn {
	t := Turn{task: job.Task, lane: l, load: load{running: 1}}
	if job.Bytes > heavyBytes {
		t.load.heavy = 1
	}
	if l.load.running == 0 {
		l.quiet = 0
	}
	w.threads++
	l.load.add(t.load, 1)
	if !l.stalled {
		w.load.add(t.load, 1)
	}
	return t
}

func (w *Workers) endLocked(t Turn) {
	l := t.lane
	if l.stalled {
		l.stalled = false
		w.load.add(l.load, 1)
	}
	l.quiet = 0
	w.threads--
	l.load.add(t.load, -1)
	w.load.add(t.load, -1)
}

// nextLocked gives a place to the queued job whose turn it is, if any fits.
func (w *Workers) nextLocked() (Turn, bool) {
	for i, l := range w.waiting {
		for j := range l.queues {
			if !w.fitsLocked(l, l.queues[j].head) {
				continue
			}
			job := l.pop(j)
			if w.waiting = slices.Delete(w.waiting, i, i+1); len(l.queues) > 0 {
				w.waiting = append(w.waiting, l)
			}
			return w.beginLocked(l, job), true
		}
	}
	return Turn{}, false
}

func (w *Workers) dispatchLocked() {
	for t, ok := w.nextLocked(); ok; t, ok = w.nextLocked() {
		w.handLocked(t)
	}
}

// handLocked wakes the worker that rested last, whose stack is the warmest.
func (w *Workers) handLocked(t Turn) {
	last := len(w.idle) - 1
	if last < 0 {
		go w.work(t)
		return
	}
	w.idle[last] <- t
	w.idle = w.idle[:last]
}

func (w *Workers) work(t Turn) {
	inbox := make(chan Turn, 1)
	for ok := true; ok; {
		t.task.Run()
		w.mu.Lock()
		w.endLocked(t)
		if t, ok = w.nextLocked(); ok {
			w.dispatchLocked()
			w.mu.Unlock()
			continue
		}
		w.idle = append(w.idle, inbox)
		w.mu.Unlock()
		t, ok = <-inbox
	}
}

func (w *Workers) sweepUntilIdle() {
	for more := true; more; {
		time.Sleep(cmp.Or(w.Patience, defaultPatience) / sweepsToStall)
		var refused []Task
		refused, more = w.sweep()
		for _, task := range refused {
			task.Refuse()
		}
	}
}

// sweep finds the lanes that have stalled, and forgets the idle ones.
func (w *Workers) sweep() (refused []Task, more bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for volume, l := range w.lanes {
		l.quiet++
		switch {
		case l.quiet <= sweepsToStall || l.stalled:
		case l.load.running > 0 || w.threads >= maxThreads && len(l.queues) > 0:
			l.stalled = l.load.running > 0
			w.load.add(l.load, -1)
			for len(l.queues) > 0 {
				refused = append(refused, l.pop(0).Task)
			}
		case len(l.queues) == 0:
			delete(w.lanes, volume)
		}
	}
	w.waiting = slices.DeleteFunc(w.waiting, func(l *lane) bool { return len(l.queues) == 0 })
	w.dispatchLocked()
	if w.sweeping = len(w.lanes) > 0; !w.sweeping {
		for _, inbox := range w.idle {
			close(inbox)
		}
		w.idle = nil
	}
	return refused, w.sweeping
}

func (l *lane) push(job *Job) {
	job.next = nil
	for i := range l.queues {
		if q := &l.queues[i]; q.owner == job.Owner {
			q.tail.next, q.tail = job, job
			return
		}
	}
	l.queues = append(l.queues, queue{owner: job.Owner, head: job, tail: job})
}

// pop takes the first job of a queue, and sends that queue to the back.
func (l *lane) pop(i int) *Job {
	q := l.queues[i]
	job := q.head
	l.queues = slices.Delete(l.queues, i, i+1)
	if q.head = job.next; q.head != nil {
		l.queues = append(l.queues, q)
	}
	return job
}
