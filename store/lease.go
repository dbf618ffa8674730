package store

import (
	"sync"
	"sync/atomic"
	"time"
)

// Lease is the right to modify a pool whose lock can be lost without notice, as on Lustre. No modification starts more
// than one term after the lock was last confirmed, so a new owner that waits for one term is the only writer. A nil
// Lease is always valid.
type Lease struct {
	term    time.Duration
	confirm func() error
	start   time.Time
	until   atomic.Int64 // When the lease expires, in nanoseconds after start.

	confirming sync.Mutex // Lets concurrent callers of Hold share one confirmation.
}

// NewLease returns an expired lease. The confirm function must fail unless this process still holds the lock.
func NewLease(term time.Duration, confirm func() error) *Lease {
	return &Lease{term: term, confirm: confirm, start: time.Now()}
}

// Valid reports whether the lease is unexpired, in which case Hold returns at once.
func (l *Lease) Valid() bool { return l == nil || int64(time.Since(l.start)) < l.until.Load() }

// Hold must be called before each modification. If the lease has expired, Hold waits until it has been renewed.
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

// Renew confirms the lock and extends the lease. The new term starts before the confirmation, which may be slow.
func (l *Lease) Renew() error {
	asked := time.Since(l.start)
	if err := l.confirm(); err != nil {
		return err
	}
	l.until.Store(int64(asked + l.term))
	return nil
}
