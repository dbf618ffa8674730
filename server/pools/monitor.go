package pools

import (
	"context"
	"errors"
	"fmt"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/pool"
)

func (c *Config) storeOptions(path string) pool.Options {
	options := pool.Options{Path: path, OnFault: c.Observer.VolumeFailed, WaitForSpace: c.Observer.WaitForSpace}
	options.Caches = c.Caches
	options.Failover.Enabled = c.Failover.Enabled
	if c.Step != nil {
		options.Step = func(name string) error { return c.Step(path, name) }
	}
	return options
}

func (p *Pool) start() {
	p.Go(p.maintain)
	go p.monitor()
}

// CheckSoon asks for a health check without waiting for the next interval.
func (p *Pool) CheckSoon() { wake(p.checkNow) }

// MaintainSoon asks for a round of maintenance without waiting for the next interval.
func (p *Pool) MaintainSoon() { wake(p.maintainNow) }

func wake(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// maintain is the maintenance loop. Its first round ends the wait of [Set.Start], so it follows the first health check
// however early a round was asked for.
func (p *Pool) maintain() {
	select {
	case <-p.checked:
	case <-p.ctx.Done():
		return
	}
	for first := true; ; first = false {
		select {
		case <-p.maintainNow: // This round answers the request.
		default:
		}
		p.config.Observer.Reconcile(p)
		if first {
			close(p.started)
		}
		p.config.Observer.Maintain(p)
		select {
		case <-time.After(p.config.Timing.MaintainEvery):
		case <-p.maintainNow:
		case <-p.ctx.Done():
			return
		}
	}
}

// monitor opens the pool, notices when it goes away, and opens it again. Nothing else replaces p.store. Slow work
// belongs in the maintenance loop, where it cannot delay a health check.
func (p *Pool) monitor() {
	defer close(p.closed)
	ticker := time.NewTicker(p.config.Timing.CheckEvery)
	defer ticker.Stop()
	for first := true; p.ctx.Err() == nil; first = false {
		p.check(first)
		if first {
			close(p.checked)
		}
		select {
		case <-ticker.C:
		case <-p.checkNow:
		case <-p.ctx.Done():
		}
	}
	p.work.Wait()
	p.mu.RLock()
	onDisk, isOpen := p.store, p.down == ""
	p.mu.RUnlock()
	if isOpen {
		_ = onDisk.Close() // Closing only releases the pool's lock, which ends with the process anyway.
	}
}

func (p *Pool) check(first bool) {
	p.mu.RLock()
	onDisk, isOpen, path := p.store, p.down == "", p.row.Path
	p.mu.RUnlock()

	options := p.config.storeOptions(path)
	// A standby's fence applies only to the first open. Before a later one, any host may have owned the pool.
	if onDisk == nil {
		options.Failover = p.config.Failover
	}
	var err error
	p.DetectHang(p.config.Timing.Hung, func() {
		if isOpen {
			err = onDisk.Check()
		} else if onDisk, err = pool.Open(options, p.id); err == nil {
			err = p.config.Observer.Verify(p, onDisk)
		} else {
			return
		}
		if err == nil {
			_, err = onDisk.Space()
		}
		if err != nil {
			onDisk.Stop(err)
		}
	})
	if err != nil {
		p.goOffline(err, isOpen || first)
		if onDisk != nil {
			p.DetectHang(p.config.Timing.Hung, func() { _ = onDisk.Close() })
		}
		return
	}
	if !isOpen {
		p.goOnline(onDisk, first)
	}
}

// DetectHang runs call. If call takes longer than limit, the pool counts as hung until it returns.
func (p *Pool) DetectHang(limit time.Duration, call func()) {
	about, marked := p.Subject(), make(chan struct{})
	alarm := time.AfterFunc(limit, func() {
		defer close(marked)
		p.mu.Lock()
		p.hung = true
		close(p.hangs)
		p.hangs = make(chan struct{})
		p.mu.Unlock()
		p.config.Report.Event(p.ctx, about, api.SeverityError, "pool.offline", about.Title+" "+HungProblem)
	})
	call()
	if alarm.Stop() {
		return
	}
	<-marked
	p.mu.Lock()
	p.hung = false
	isBack := p.outageLocked() == ""
	p.mu.Unlock()
	if isBack {
		p.config.Report.Info(p.ctx, about, "pool.online", "answers again")
	}
}

func (p *Pool) goOffline(cause error, isNews bool) {
	p.mu.Lock()
	p.down = cause.Error()
	p.mu.Unlock()
	if isNews {
		message := p.offlineError(cause.Error()).Error()
		p.config.Report.Event(p.ctx, p.Subject(), api.SeverityError, "pool.offline", message)
		p.config.Observer.StateChanged(p)
	}
}

func (p *Pool) goOnline(onDisk *pool.Pool, first bool) {
	p.mu.Lock()
	p.store, p.down = onDisk, ""
	p.mu.Unlock()
	p.config.Observer.StateChanged(p)
	if !first {
		p.config.Report.Info(p.ctx, p.Subject(), "pool.online", "is online again")
		p.MaintainSoon()
	}
}

// retire makes the pool refuse new work, interrupts its jobs and disconnects its clients. The monitor closes the pool
// when all of that has ended.
func (p *Pool) retire(reason string) {
	p.mu.Lock()
	p.retired = reason
	p.mu.Unlock()
	p.cancel()
	p.config.Observer.Retired(p)
}

// awaitClose waits for a retired pool to close. If the pool hangs or ctx ends first, it stops all I/O on the pool.
func (p *Pool) awaitClose(ctx context.Context) error {
	if hangs, hung := p.hangState(); !hung {
		select {
		case <-p.closed:
		case <-hangs:
		case <-ctx.Done():
		}
	}
	select {
	case <-p.closed:
		return nil
	default:
	}
	onDisk, _ := p.LastOpened()
	if onDisk == nil { // It has never been open, so nothing waits to be flushed.
		return nil
	}
	onDisk.Stop(errors.New("the appliance has released it"))
	return fmt.Errorf("pool %q did not answer in time, so its volumes may not have been flushed", p.name)
}
