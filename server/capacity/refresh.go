package capacity

import (
	"context"
	"errors"
	"time"
)

const (
	// retryPause separates two looks at a filesystem that is about to free space.
	retryPause = 25 * time.Millisecond
	// A refusal waits this long after a removal for the space to show: briefly in any case, since blocks that the
	// item shared become another's own, and longer if it had blocks of its own.
	minRefusalDelay = time.Second
	maxRefusalDelay = 8 * time.Second
)

// errStale is the answer of a decision that needs fresh figures.
var errStale = errors.New("the figures are not fresh")

// Run reads the free space at each interval, and calls [Ledger.Maintain] when space is short or a write is waiting.
// It returns when the Ledger's life ends.
func (l *Ledger) Run(interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-l.life.Done():
			return
		case <-l.wake:
		case <-ticker.C:
			// The owner of the pool reports one that fails.
			if l.readFilesystem() != nil || !l.shouldEvict(Amount{}) {
				continue
			}
		}
		l.Maintain(l.life)
	}
}

// Maintain measures what has changed, evicts what keeps the margin free, and raises alerts. Call it every few seconds.
func (l *Ledger) Maintain(ctx context.Context) {
	if l.Refresh(ctx) != nil {
		return
	}
	l.evict(ctx, Amount{})
	l.raiseAlerts()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.passes++
}

// Refresh measures what has changed. A scan for shared blocks that takes long goes on in the background.
func (l *Ledger) Refresh(ctx context.Context) error { return l.refresh(ctx, routineScan) }

func (l *Ledger) refresh(ctx context.Context, policy scanPolicy) error {
	if err := l.readFilesystem(); err != nil {
		return err
	}
	l.storage.RefreshUsage(ctx)
	if l.scan(ctx, policy) {
		l.storage.RefreshUsage(ctx)
	}
	if ctx.Err() != nil {
		return ctx.Err() // Some usage may be old, so the free space must not rise.
	}
	l.mu.Lock()
	consumedBefore := l.consumed
	l.mu.Unlock()
	fs, err := l.storage.Filesystem()
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setFilesystemLocked(fs)
	l.free = fs.free().minus(l.consumed.minus(consumedBefore))
	l.checkShortfallLocked()
	return nil
}

// readFilesystem is the quick part of a refresh. It can only lower the free space that requests are judged by.
func (l *Ledger) readFilesystem() error {
	fs, err := l.storage.Filesystem()
	if err != nil {
		return err
	}
	overcommit := l.storage.Overcommit()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setFilesystemLocked(fs)
	l.free, l.overcommit = l.free.atMost(fs.free()), overcommit
	return nil
}

func (l *Ledger) setFilesystemLocked(fs Filesystem) {
	recount := fs.Reflinks != l.fs.Reflinks
	l.fs = fs
	if recount {
		l.totals = totals{copying: l.totals.copying, copyingExtra: l.totals.copyingExtra}
		for _, e := range l.entries {
			l.totals.add(l.totalsOfLocked(e))
		}
		l.sharing.stale = true
	}
}

// decide calls judge with the lock held, first with the cached figures. If judge refuses, decide measures again and
// repeats the call, so that a request which fits costs the same however many volumes there are.
func (l *Ledger) decide(ctx context.Context, judge func(fresh bool) error) error {
	if err := l.readFilesystem(); err != nil {
		return err
	}
	l.mu.Lock()
	refusal := judge(false)
	l.mu.Unlock()
	for deadline := time.Now().Add(maxRefusalDelay); refusal != nil; time.Sleep(retryPause) {
		began := time.Now()
		if err := l.refresh(ctx, urgentScan); err != nil {
			return err
		}
		l.mu.Lock()
		refusal = judge(true)
		settled := began.Sub(l.freeing.removedAt) >= minRefusalDelay && l.awaitedLocked().isZero()
		l.mu.Unlock()
		if refusal == nil || settled || began.After(deadline) {
			break
		}
	}
	return refusal
}
