package nfs4

import (
	"errors"
	"sync/atomic"
	"time"
)

const (
	// recordTimeout is how long a client waits for the state directory before it is served without it.
	recordTimeout = 5 * time.Second
	// maxRecordWrites bounds the threads that a frozen state directory can block.
	maxRecordWrites = 32
)

var errStalled = errors.New("the data directory does not answer")

// recordWriter adds and removes client records in the background, so that a frozen state directory delays clients
// only briefly. A change that is late still takes place when the directory answers again.
type recordWriter struct {
	dir     stateDir
	timeout time.Duration
	fault   func(what string, err error)

	slots   chan struct{} // Holds one element for each change in progress.
	stalled atomic.Bool   // A wait has timed out, and no change has ended since.
}

// recordWrite is the writing of one record.
type recordWrite struct {
	record *record
	cancel chan struct{} // Closed when the record is no longer wanted.
	done   chan struct{}

	// These are set before done is closed.
	started bool
	err     error
}

// failed reports whether the write has ended with an error.
func (w *recordWrite) failed() bool { return isClosed(w.done) && w.err != nil }

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// add starts to store a record. If that fails, it calls onFailure.
func (w *recordWriter) add(r *record, onFailure func(error)) *recordWrite {
	write := &recordWrite{record: r, cancel: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(write.done)
		select {
		case w.slots <- struct{}{}:
		case <-write.cancel:
			return
		}
		write.started, write.err = true, w.dir.add(r)
		if w.releaseSlot(); write.err != nil {
			onFailure(write.err)
		}
	}()
	return write
}

// undo cancels a write, or removes its record once it has ended. It waits as await does.
func (w *recordWriter) undo(write *recordWrite) {
	close(write.cancel)
	w.inBackground(func() {
		if <-write.done; write.started && write.err == nil {
			w.removeNow(write.record)
		}
	})
}

// remove deletes records from an earlier run. It waits as await does.
func (w *recordWriter) remove(records []*record) {
	w.inBackground(func() { w.removeNow(records...) })
}

func (w *recordWriter) removeNow(records ...*record) {
	w.slots <- struct{}{}
	err := w.dir.remove(records...)
	if w.releaseSlot(); err != nil {
		w.fault("cannot remove an NFS client's record, so after a restart it might reclaim locks that it has lost", err)
	}
}

func (w *recordWriter) releaseSlot() {
	<-w.slots
	w.stalled.Store(false)
}

func (w *recordWriter) inBackground(change func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		change()
	}()
	w.await(done)
}

// await waits for a change, up to the timeout. While the directory is stalled, it does not wait at all.
func (w *recordWriter) await(done <-chan struct{}) {
	if isClosed(done) || w.stalled.Load() {
		return
	}
	select {
	case <-done:
	case <-time.After(w.timeout):
		if !w.stalled.Swap(true) {
			// The report may need the same directory.
			go w.fault("NFS clients are served without up-to-date records, so after a crash they might "+
				"lose their locks, or reclaim some that they have lost", errStalled)
		}
	}
}
