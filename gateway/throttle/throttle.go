// Package throttle limits a volume's operations and bytes per second.
//
// A gateway reserves each request's cost from the volume's [Limiter], and gets a [Delay]. It delays a read before it
// reads, and a write before it replies. A delayed request therefore holds no data, no worker and no access.Pass, and
// cannot hold up another volume or a fence.
package throttle

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// docs/limits.md lists these for users.
const (
	// Burst is how much unused allowance an idle volume accumulates, as a time at its limits. It makes up for the time
	// that a client takes to send its next request.
	Burst = 100 * time.Millisecond
	// MaxDelay is the longest that a request is delayed. It is below the 30 s after which Linux aborts a SCSI command.
	MaxDelay = 20 * time.Second
	// MaxBacklog is how much work may be waiting before a gateway makes its clients send less. It is above the 5 s
	// that Linux waits after NFS3ERR_JUKEBOX, so that the volume is still busy when the client tries again.
	MaxBacklog = 10 * time.Second

	maxDebt    = 5 * time.Minute // The most that later requests repay for those answered early, at MaxDelay.
	maxWaiting = 16384
)

// Limits holds a volume's limits. Zero means no limit.
type Limits struct {
	IOPS           int64
	BytesPerSecond int64
}

// Limiter enforces one volume's limits, for all of its clients and protocols together. The zero Limiter has no
// limits. It is safe for concurrent use.
type Limiter struct {
	current    atomic.Pointer[buckets] // Nil if there is no limit.
	waiting    atomic.Int64
	delayed    atomic.Uint64
	delayNanos atomic.Uint64
}

// buckets holds the token buckets for one setting of the limits.
type buckets struct {
	limits   Limits
	replaced context.Context // Done once the limits have changed.
	replace  context.CancelFunc

	mu                sync.Mutex // Makes a look at the backlog and a reservation one step.
	operations, bytes bucket
}

// bucket is a token bucket. Its Limiter is nil if there is no limit.
type bucket struct{ *rate.Limiter }

func newBucket(perSecond int64) bucket {
	if perSecond == 0 {
		return bucket{}
	}
	return bucket{rate.NewLimiter(rate.Limit(perSecond), max(1, int(float64(perSecond)*Burst.Seconds())))}
}

// backlog returns how long it takes to earn the tokens that have already been reserved.
func (b bucket) backlog(now time.Time) time.Duration {
	if b.Limiter == nil {
		return 0
	}
	return time.Duration(max(0, -b.TokensAt(now)) / float64(b.Limit()) * float64(time.Second))
}

// reserve takes tokens, and returns how long it takes to earn them. A rate.Limiter hands out at most its burst at once.
func (b bucket) reserve(now time.Time, tokens int64) (wait time.Duration) {
	for b.Limiter != nil && tokens > 0 {
		if wait = b.backlog(now); wait >= maxDebt {
			break
		}
		part := min(tokens, int64(b.Burst()))
		wait, tokens = b.ReserveN(now, int(part)).DelayFrom(now), tokens-part
	}
	return wait
}

// Set changes the limits. If they differ from the old ones, it ends all delays. Calls must not overlap.
func (l *Limiter) Set(limits Limits) {
	if limits == l.Limits() {
		return
	}
	var next *buckets
	if limits != (Limits{}) {
		next = &buckets{limits: limits, operations: newBucket(limits.IOPS), bytes: newBucket(limits.BytesPerSecond)}
		next.replaced, next.replace = context.WithCancel(context.Background())
	}
	if old := l.current.Swap(next); old != nil {
		old.replace()
	}
}

// Limits returns the limits that are in force.
func (l *Limiter) Limits() Limits {
	if b := l.current.Load(); b != nil {
		return b.limits
	}
	return Limits{}
}

// Active reports whether there is a limit. It is all that a request to a volume without limits pays.
func (l *Limiter) Active() bool { return l.current.Load() != nil }

// Congested reports whether more than [MaxBacklog] of work is waiting.
func (l *Limiter) Congested() bool {
	b := l.current.Load()
	return b != nil && b.backlog(time.Now(), 1) > MaxBacklog
}

// backlog returns how long a request would wait for earlier ones. One that moves no data doesn't wait for bandwidth.
func (b *buckets) backlog(now time.Time, bytes int64) time.Duration {
	if bytes == 0 {
		return b.operations.backlog(now)
	}
	return max(b.operations.backlog(now), b.bytes.backlog(now))
}

// Reserve counts one operation that moves so many bytes, and returns its delay.
func (l *Limiter) Reserve(bytes int64) Delay {
	delay, _ := l.reserve(1, bytes, func(time.Duration) bool { return true })
	return delay
}

// ReserveBytes is Reserve for an operation that has been counted, and whose size is known only now.
func (l *Limiter) ReserveBytes(bytes int64) Delay {
	delay, _ := l.reserve(0, bytes, func(time.Duration) bool { return true })
	return delay
}

// TryReserve is Reserve for a protocol that can tell its client to try again. It counts nothing, and returns false, if
// too much is waiting already. If mayQueue is false, anything is too much.
func (l *Limiter) TryReserve(bytes int64, mayQueue bool) (Delay, bool) {
	return l.reserve(1, bytes, func(backlog time.Duration) bool {
		return backlog == 0 || mayQueue && backlog <= MaxBacklog && l.waiting.Load() < maxWaiting
	})
}

func (l *Limiter) reserve(operations, bytes int64, admit func(backlog time.Duration) bool) (Delay, bool) {
	b := l.current.Load()
	if b == nil {
		return Delay{}, true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if !admit(b.backlog(now, bytes)) {
		return Delay{}, false
	}
	wait := min(max(b.operations.reserve(now, operations), b.bytes.reserve(now, bytes)), MaxDelay)
	if wait == 0 {
		return Delay{}, true
	}
	l.delayed.Add(1)
	l.delayNanos.Add(uint64(wait))
	return Delay{limiter: l, buckets: b, until: now.Add(wait)}, true
}

// Pause returns a delay for the answer to a request that TryReserve has refused, so that the client does not send it
// again at once. It is short enough that the volume is still busy then.
func (l *Limiter) Pause(bytes int64) Delay {
	b := l.current.Load()
	if b == nil || l.waiting.Load() >= maxWaiting {
		return Delay{}
	}
	now := time.Now()
	return Delay{limiter: l, buckets: b, until: now.Add(min(b.backlog(now, bytes), MaxBacklog) / 2)}
}

// Delayed returns how many requests have been delayed since the appliance started, and the sum of their delays.
func (l *Limiter) Delayed() (requests uint64, total time.Duration) {
	return l.delayed.Load(), time.Duration(l.delayNanos.Load())
}

// Delay says until when a request has to wait. The zero Delay means that it need not.
type Delay struct {
	limiter *Limiter
	buckets *buckets
	until   time.Time
}

// IsZero reports whether the request need not wait.
func (d Delay) IsZero() bool { return d.limiter == nil }

// Max returns the delay that ends later.
func (d Delay) Max(other Delay) Delay {
	if other.until.After(d.until) {
		return other
	}
	return d
}

// Then calls resume once, in a goroutine of its own: when the delay is over, the limits change, ctx ends or cancel is
// called. No goroutine waits until then. The delay must not be zero.
func (d Delay) Then(ctx context.Context, resume func()) (cancel func()) {
	d.limiter.waiting.Add(1)
	over, cancel := context.WithDeadline(d.buckets.replaced, d.until)
	stop := context.AfterFunc(ctx, cancel)
	context.AfterFunc(over, func() {
		stop()
		cancel()
		d.limiter.waiting.Add(-1)
		resume()
	})
	return cancel
}
