package volumes

import (
	"context"
	"errors"
	"sync/atomic"

	"stowage.dev/stowage/api"
)

// maxCopies bounds the snapshots, clones and restores under way into one pool.
const maxCopies = 64

var (
	errInterrupted = errors.New("the appliance stopped, or the pool went away, before the copy had ended")
	errCancelled   = errors.New("it was deleted before the copy had ended")
)

// job is a copy that runs in the background.
type job struct {
	cancel     context.CancelCauseFunc
	done       chan struct{} // Closed when its outcome has been dealt with.
	doneBytes  atomic.Int64
	totalBytes atomic.Int64
}

// startJob puts a job in slot and runs it. Work must clear slot. Its first context ends if the job is
// cancelled or the site retired; the second does not, and is for what follows the copy. The caller keeps
// the site from closing.
func (m *Manager) startJob(ctx context.Context, s *site, slot *atomic.Pointer[job], work func(copying, after context.Context, j *job)) {
	after := context.WithoutCancel(ctx)
	copying, cancel := context.WithCancelCause(after)
	j := &job{cancel: cancel, done: make(chan struct{})}
	slot.Store(j)
	m.countCopy(s, +1)
	s.work.Go(func() {
		defer close(j.done)
		defer m.countCopy(s, -1)
		defer cancel(nil)
		defer context.AfterFunc(s.life, func() { cancel(errInterrupted) })()
		work(copying, after, j)
	})
}

func (m *Manager) countCopy(s *site, change int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	s.copies += change
}

func (s *site) mayCopyLocked() error {
	if s.copies >= maxCopies {
		return api.Errorf(api.CodeBusy, "pool %q has %d copies under way; repeat this when some have ended", s.name, maxCopies)
	}
	return nil
}

func (j *job) report(doneBytes, totalBytes int64) {
	j.totalBytes.Store(totalBytes)
	j.doneBytes.Store(doneBytes)
}

// progress returns nil for no job.
func (j *job) progress() *api.Progress {
	if j == nil {
		return nil
	}
	return &api.Progress{DoneBytes: j.doneBytes.Load(), TotalBytes: j.totalBytes.Load()}
}

// stopJob cancels a job, which may be nil, and waits for it.
func (m *Manager) stopJob(ctx context.Context, j *job, about subject) error {
	if j == nil {
		return nil
	}
	j.cancel(errCancelled)
	ctx, cancel := context.WithTimeout(ctx, m.config.timing.call)
	defer cancel()
	select {
	case <-j.done:
		return nil
	case <-ctx.Done():
		return api.Errorf(api.CodeBusy, "%s: its copy is being stopped; repeat this in a moment", about.title)
	}
}

// pin counts a copy among the readers of a volume or a snapshot until unpin is called.
func (m *Manager) pin(readers *int) (unpin func()) {
	count := func(change int) {
		m.mu.Lock()
		defer m.mu.Unlock()
		*readers += change
	}
	count(+1)
	return func() { count(-1) }
}

// unread returns the check that no copy reads something.
func unread(about subject, readers *int) check {
	return func() error {
		if *readers > 0 {
			return api.Errorf(api.CodeBusy, "%s is being copied; repeat this when that has ended", about.title)
		}
		return nil
	}
}
