// Package syncgroup lets the flushes that wait on one file share a single sync.
package syncgroup

import "sync"

// Group runs one sync at a time. Its zero value is ready, and it allocates nothing.
type Group struct {
	mu       sync.Mutex // Guards the rest. The sync runs outside it.
	changed  sync.Cond
	started  uint64 // Syncs begun; one more than finished while one runs.
	finished uint64
	failures uint64
	lastErr  error
}

// Do returns once a sync that started after this call has ended. That sync is either this caller's flush or
// another caller's, so all callers must pass equivalent functions.
//
// Do fails if any sync fails while it waits, even one that had started earlier, because the kernel reports a lost
// write only once, to whichever sync comes first. The flush function must remember a failure for later calls.
func (g *Group) Do(flush func() error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.changed.L == nil {
		g.changed.L = &g.mu
	}
	needed, failuresBefore := g.started+1, g.failures
	for g.finished < needed && g.failures == failuresBefore {
		if g.started == g.finished {
			g.runLocked(flush)
		} else {
			g.changed.Wait()
		}
	}
	if g.failures != failuresBefore {
		return g.lastErr
	}
	return nil
}

func (g *Group) runLocked(flush func() error) {
	g.started++
	g.mu.Unlock()
	err := flush()
	g.mu.Lock()
	g.finished++
	if err != nil {
		g.failures++
		g.lastErr = err
	}
	g.changed.Broadcast()
}
