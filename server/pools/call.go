package pools

import (
	"context"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
)

const (
	// maxCalls bounds the changes in progress on one pool, each of which may occupy a thread.
	maxCalls = 1024
	// maxQueries bounds the threads that listings can lose to a pool before it is known to be hung.
	maxQueries = 16
)

// Lock is a mutex that a caller can stop waiting for: see [Pool.Lock]. With a capacity above one it is a semaphore.
type Lock chan struct{}

// NewLock returns a lock that is free.
func NewLock() Lock { return make(Lock, 1) }

// Lock waits for the lock without a time limit.
func (l Lock) Lock() { l <- struct{}{} }

// TryLock takes the lock if it is free.
func (l Lock) TryLock() bool {
	select {
	case l <- struct{}{}:
		return true
	default:
		return false
	}
}

// Unlock releases the lock. Any goroutine may call it.
func (l Lock) Unlock() { <-l }

type patientKey struct{}

// Patiently lifts the limit of [Timing.Call] for a job, which no client is waiting for and which cannot repeat its call
// to learn the outcome. The job still stops waiting when the pool hangs, or ctx ends.
func Patiently(ctx context.Context) context.Context {
	return context.WithValue(ctx, patientKey{}, true)
}

// callLimit returns a channel that receives when a caller has waited long enough, or nil if it waits without a limit.
func (p *Pool) callLimit(ctx context.Context) <-chan time.Time {
	if patient, _ := ctx.Value(patientKey{}).(bool); patient {
		return nil
	}
	return time.After(p.config.Timing.Call)
}

// Lock takes a lock whose holder may be waiting for the pool. It gives up when the pool hangs, when ctx ends, and
// after [Timing.Call].
func (p *Pool) Lock(ctx context.Context, lock Lock, about report.Subject) error {
	if lock.TryLock() {
		return nil
	}
	if hangs, hung := p.hangState(); !hung {
		select {
		case lock <- struct{}{}:
			return nil
		case <-hangs:
		case <-ctx.Done():
		case <-p.callLimit(ctx):
		}
	}
	if _, hung := p.hangState(); hung {
		return api.Errorf(api.CodeUnavailable, "%s: pool %q %s", about.Title, p.name, HungProblem)
	}
	return api.Errorf(api.CodeBusy, "%s: another change is still in progress; try again when it has ended", about.Title)
}

// Run is [Call] for work that has no result.
func (p *Pool) Run(ctx context.Context, lock Lock, about report.Subject, work func(context.Context) error) error {
	_, err := Call(ctx, p, lock, about, func(ctx context.Context) (struct{}, error) { return struct{}{}, work(ctx) })
	return err
}

// Call runs work under lock, keeps the pool open meanwhile, and translates the error into an [*api.Error].
//
// A system call on a hung filesystem cannot be interrupted. So work runs in a goroutine of its own, and continues if
// the caller stops waiting. It must therefore write to no variable that the caller reads.
func Call[T any](
	ctx context.Context, p *Pool, lock Lock, about report.Subject, work func(context.Context) (T, error),
) (T, error) {
	var none T
	hangs, _ := p.hangState()
	if err := p.Lock(ctx, lock, about); err != nil {
		return none, err
	}
	if err := p.beginCall(); err != nil {
		lock.Unlock()
		return none, err
	}
	var result T
	done := make(chan error, 1)
	go func() {
		var err error
		// Nothing can cancel the work, so its waits for further locks keep their limit.
		result, err = work(context.WithValue(context.WithoutCancel(ctx), patientKey{}, false))
		err = p.config.Report.Explain(ctx, about, err)
		lock.Unlock()
		p.endCall()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-hangs:
		return none, api.Errorf(api.CodeUnavailable,
			"%s: pool %q %s. The change may still take effect", about.Title, p.name, HungProblem)
	case <-ctx.Done():
	case <-p.callLimit(ctx):
	}
	return none, api.Errorf(api.CodeUnavailable, "%s: the change is taking a long time, and continues in the "+
		"background; repeat the call to learn how it ended", about.Title)
}

// hangState returns a channel that is closed when the pool next hangs, and whether it is hung now.
func (p *Pool) hangState() (next <-chan struct{}, hung bool) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.hangs, p.hung
}

func (p *Pool) beginCall() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.retired != "":
		return p.offlineError(p.retired)
	case p.calls >= maxCalls:
		return api.Errorf(api.CodeBusy,
			"pool %q has %d changes in progress; try again when some have ended", p.name, maxCalls)
	}
	p.calls++
	p.work.Add(1)
	return nil
}

func (p *Pool) endCall() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls--
	p.work.Done()
}

// Query calls read for each online pool, in parallel. It returns after [Timing.Query] at the latest, so that a hung
// pool can't block a listing.
func Query(ctx context.Context, pools []*Pool, read func(context.Context, *Pool)) {
	if len(pools) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, pools[0].config.Timing.Query)
	defer cancel()
	done, running := make(chan struct{}, len(pools)), 0
	for _, p := range pools {
		if p.Err() == nil && p.queries.TryLock() {
			running++
			go func() {
				read(ctx, p)
				p.queries.Unlock()
				done <- struct{}{}
			}()
		}
	}
	for range running {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}
