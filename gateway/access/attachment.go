package access

import (
	"sync"
	"sync/atomic"
	"time"
)

// Attachment is one client's use of one volume: an iSCSI session, or an NFS client that holds state on
// the volume or has used it within one lease. Its Data stays open until it has ended and its last
// request has left.
type Attachment struct {
	Data
	Client Client
	Volume *Volume

	backing  Backing
	release  func() // Closes Data.
	cut      func(reason error)
	since    time.Time
	pass     atomic.Pointer[Pass] // Nil once it has ended. Changed under Volume.mu.
	lapsed   atomic.Bool
	counters counters
	passes   sync.WaitGroup // Its passes that have not drained.
}

// Pass admits the requests of one attachment with one set of rights, and counts those in flight. A change of rights
// retires the pass and issues a new one, so that a fence waits only for the old requests, and Enter never waits.
type Pass struct {
	Rights

	attachment *Attachment
	inFlight   atomic.Int64
	retired    atomic.Bool
	idle       chan struct{} // Signalled when a retired pass has no request in flight.
	finished   chan struct{} // Closed when it has drained and, if the attachment ended, the volume is released.
}

// Enter admits one request, or returns nil if the attachment has ended. It neither blocks nor allocates.
// The caller must call Leave, from any goroutine, and must not wait for its peer in between: a fence
// waits for it.
func (a *Attachment) Enter() *Pass {
	for {
		pass := a.pass.Load()
		if pass == nil {
			return nil
		}
		pass.inFlight.Add(1)
		if a.pass.Load() == pass {
			return pass
		}
		pass.Leave()
	}
}

// Leave ends the request that Enter admitted.
func (p *Pass) Leave() {
	if p.inFlight.Add(-1) == 0 && p.retired.Load() {
		select {
		case p.idle <- struct{}{}:
		default:
		}
	}
}

// SetLapsed says whether the client's lease has expired. [Volume.Hold] cuts such a client off, whereas any other client
// makes it fail.
func (a *Attachment) SetLapsed(lapsed bool) { a.lapsed.Store(lapsed) }

// Detach ends the attachment. It does not wait, and may be called again.
func (a *Attachment) Detach() {
	a.Volume.mu.Lock()
	defer a.Volume.mu.Unlock()
	if a.pass.Load() != nil {
		a.endLocked(nil)
	}
}

// AwaitRequests returns once the attachment has ended and its last request has left.
func (a *Attachment) AwaitRequests() { a.passes.Wait() }

// issueLocked gives the attachment new rights.
func (a *Attachment) issueLocked(rights Rights) {
	a.passes.Add(1)
	next := &Pass{Rights: rights, attachment: a, idle: make(chan struct{}, 1), finished: make(chan struct{})}
	if old := a.pass.Swap(next); old != nil {
		a.retireLocked(old, old.drain)
	}
}

// endLocked ends the attachment. A reason means that the gateway did not ask for the end, so the gateway is told
// through cut.
func (a *Attachment) endLocked(reason error) {
	delete(a.Volume.attachments, a)
	table := a.Volume.table
	table.mu.Lock()
	delete(table.attached, a)
	table.mu.Unlock()

	last := a.pass.Swap(nil)
	a.retireLocked(last, func() {
		go last.drain() // In parallel, since cut may wait for it.
		if reason != nil {
			a.cut(reason)
		}
		a.AwaitRequests()
		a.release()
	})
}

// retireLocked retires a pass and runs finish in the background. Fences wait until finish has returned.
func (a *Attachment) retireLocked(pass *Pass, finish func()) {
	volume := a.Volume
	if volume.draining == nil {
		volume.draining = map[*Pass]struct{}{}
	}
	volume.draining[pass] = struct{}{}
	pass.retired.Store(true)
	go func() {
		finish()
		volume.mu.Lock()
		defer volume.mu.Unlock()
		delete(volume.draining, pass)
		close(pass.finished)
	}()
}

func (p *Pass) drain() {
	for p.inFlight.Load() != 0 {
		<-p.idle
	}
	p.attachment.passes.Done()
}
