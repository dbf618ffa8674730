package store

import (
	"sync"
	"sync/atomic"
	"time"
)

// Lease is the right to change a pool whose lock can be lost without notice. No change begins more than
// a term after the lock was last seen to stand, so a successor who waits that long is the only writer.
// A nil Lease always holds.
type Lease struct {
	term    time.Duration
	confirm func() error
	epoch   time.Time
	until   atomic.Int64 // Nanoseconds from epoch.

	confirming sync.Mutex // Lets the changes that wait together share one confirmation.
}

// NewLease returns a lease that has run out. Confirm fails unless the lock stands.
func NewLease(term time.Duration, confirm func() error) *Lease {
	return &Lease{term: term, confirm: confirm, epoch: time.Now()}
}

// Valid reports whether Hold would return at once.
func (l *Lease) Valid() bool { return l == nil || int64(time.Since(l.epoch)) < l.until.Load() }

// Hold must precede each change. If the lease has run out, it waits for the lock to be confirmed.
func (l *Lease) Hold() error {
	if l.Valid() {
		return nil
	}
	l.confirming.Lock()
	defer l.confirming.Unlock()
	if l.Valid() {
		return nil
	}
	return l.Renew()
}

// Renew confirms the lock. The new term counts from before the question, since the answer may be slow.
func (l *Lease) Renew() error {
	asked := time.Since(l.epoch)
	if err := l.confirm(); err != nil {
		return err
	}
	l.until.Store(int64(asked + l.term))
	return nil
}
