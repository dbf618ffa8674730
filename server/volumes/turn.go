package volumes

import (
	"context"
	"time"

	"stowage.dev/stowage/api"
)

// maxCalls bounds the changes under way on one pool, each of which may hold a thread.
const maxCalls = 1024

// turn is a lock that one can stop waiting for. Changes of one volume, or of one snapshot, take turns.
type turn chan struct{}

func (t turn) try() bool {
	select {
	case t <- struct{}{}:
		return true
	default:
		return false
	}
}

func (t turn) release() { <-t }

// take waits for a turn, but not on a pool that hangs.
func (m *Manager) take(ctx context.Context, t turn, about subject) error {
	if t.try() {
		return nil
	}
	hangs, hung := m.hangOf(about.site)
	if !hung {
		select {
		case t <- struct{}{}:
			return nil
		case <-hangs:
		case <-ctx.Done():
		case <-time.After(m.config.timing.call):
		}
	}
	if _, hung := m.hangOf(about.site); hung {
		return api.Errorf(api.CodeUnavailable, "%s: pool %q %s", about.title, about.site.name, hungProblem)
	}
	return api.Errorf(api.CodeBusy, "%s: another change is still under way; repeat this when it has ended", about.title)
}

// run does work in its turn. A system call cannot be interrupted, so work has a goroutine of its own, and
// carries on if the caller stops waiting. It must therefore share no variable with the caller.
func (m *Manager) run(ctx context.Context, t turn, about subject, work func(context.Context) error) error {
	hangs, _ := m.hangOf(about.site)
	if err := m.take(ctx, t, about); err != nil {
		return err
	}
	if err := m.enterCall(about.site); err != nil {
		t.release()
		return m.explain(ctx, about, err)
	}
	result := make(chan error, 1)
	go func() {
		err := m.explain(ctx, about, work(context.WithoutCancel(ctx)))
		t.release()
		m.leaveCall(about.site)
		result <- err
	}()
	select {
	case err := <-result:
		return err
	case <-hangs:
		return api.Errorf(api.CodeUnavailable, "%s: pool %q %s. The change may yet be made", about.title, about.site.name, hungProblem)
	case <-ctx.Done():
	case <-time.After(m.config.timing.call):
	}
	return api.Errorf(api.CodeUnavailable, "%s: the change is taking long, and goes on in the background; repeat the call to learn how it ended", about.title)
}

// change runs work in the turn of a volume outside the trash, and returns the volume as it then stands.
func (m *Manager) change(ctx context.Context, ref string, work func(context.Context, *volume) error) (*volume, error) {
	v, err := m.find(ref)
	if err != nil {
		return nil, err
	}
	return v, m.run(ctx, v.turn, v.subject(), func(ctx context.Context) error {
		if err := m.requireLive(v); err != nil {
			return err
		}
		return work(ctx, v)
	})
}

// enterCall keeps a site, which may be nil, from closing until leaveCall.
func (m *Manager) enterCall(s *site) error {
	if s == nil {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case s.retired != "":
		return s.offlineError(s.retired)
	case s.calls >= maxCalls:
		return api.Errorf(api.CodeBusy, "pool %q has %d changes under way; repeat this when some have ended", s.name, maxCalls)
	}
	s.calls++
	s.work.Add(1)
	return nil
}

func (m *Manager) leaveCall(s *site) {
	if s == nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s.calls--
	s.work.Done()
}
