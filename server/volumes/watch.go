package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

func (m *Manager) poolOptions(path string) pool.Options {
	options := pool.Options{Path: path, OnFault: m.onFault}
	if step := m.config.step; step != nil {
		options.Step = func(name string) error { return step(path, name) }
	}
	return options
}

// start sets a site's watcher and tender going.
func (m *Manager) start(s *site) {
	s.work.Go(func() { m.tend(s) })
	go m.watch(s)
}

// watch opens a site's pool, notices when it goes, and opens it again. It alone changes which pool a
// site has, and it does little else, so that a long removal does not delay its checks.
func (m *Manager) watch(s *site) {
	defer close(s.closed)
	ticker := time.NewTicker(m.config.timing.checkEvery)
	defer ticker.Stop()
	for first := true; s.life.Err() == nil; first = false {
		m.checkSite(s, first)
		if first {
			nudge(s.tendNow)
		}
		select {
		case <-ticker.C:
		case <-s.checkNow:
		case <-s.life.Done():
		}
	}
	s.work.Wait()
	m.mu.RLock()
	p, isOpen := s.pool, s.down == ""
	m.mu.RUnlock()
	if isOpen {
		_ = p.Close() // It only gives up the lock, which ends with the process anyway.
	}
}

func (m *Manager) checkSite(s *site, first bool) {
	m.mu.RLock()
	p, isOpen, path := s.pool, s.down == "", s.row.Path
	m.mu.RUnlock()

	var err error
	m.timed(s, m.config.timing.hung, func() {
		if isOpen {
			err = p.Check()
		} else if p, err = pool.Open(m.poolOptions(path), s.id); err != nil {
			return
		}
		if err == nil {
			err = m.readSpace(s, p)
		}
		if err != nil {
			p.Stop(err)
		}
	})
	switch {
	case err != nil:
		m.goOffline(s, err, isOpen || first)
		if p != nil {
			m.timed(s, m.config.timing.hung, func() { _ = p.Close() })
		}
	case !isOpen:
		m.goOnline(s, p, first)
	}
	if err == nil {
		m.judgeFullness(s)
	}
}

// timed runs call, and has the site count as hung for as long as that is overdue.
func (m *Manager) timed(s *site, limit time.Duration, call func()) {
	marked := make(chan struct{})
	alarm := time.AfterFunc(limit, func() {
		defer close(marked)
		m.mu.Lock()
		s.hung = true
		close(s.hangs)
		s.hangs = make(chan struct{})
		m.mu.Unlock()
		m.raise(s.life, s.subject(), api.SeverityError, "pool.offline", s.subject().title+" "+hungProblem)
	})
	call()
	if alarm.Stop() {
		return
	}
	<-marked
	m.mu.Lock()
	s.hung = false
	isBack := s.outageLocked() == ""
	m.mu.Unlock()
	if isBack {
		m.note(s.life, s.subject(), "pool.online", "answers again")
	}
}

func (m *Manager) goOffline(s *site, cause error, isNews bool) {
	m.mu.Lock()
	s.down = cause.Error()
	m.mu.Unlock()
	if isNews {
		m.raise(s.life, s.subject(), api.SeverityError, "pool.offline", s.offlineError(cause.Error()).Error())
		m.republish(s)
	}
}

func (m *Manager) goOnline(s *site, p *pool.Pool, first bool) {
	m.mu.Lock()
	s.pool, s.down = p, ""
	m.mu.Unlock()
	m.republish(s)
	if !first {
		m.note(s.life, s.subject(), "pool.online", "is online again")
		nudge(s.tendNow)
	}
}

// retire has a site take no more work, end its copies, cut its clients off, and give up its pool.
func (m *Manager) retire(s *site, reason string) {
	m.mu.Lock()
	s.retired = reason
	var open []*volume
	for v := range s.unmeasured {
		if v.opens > 0 {
			open = append(open, v)
		}
	}
	m.mu.Unlock()
	s.end()
	m.publishAll(open)
}

func (m *Manager) awaitRetirement(ctx context.Context, s *site) error {
	hangs, hung := m.hangOf(s)
	if !hung {
		select {
		case <-s.closed:
			return nil
		case <-hangs:
		case <-ctx.Done():
		}
	}
	m.mu.RLock()
	p := s.pool
	m.mu.RUnlock()
	select {
	case <-s.closed:
		return nil
	default:
	}
	if p == nil { // It has never been open, so nothing waits to be flushed.
		return nil
	}
	p.Stop(errors.New("it has been given up"))
	return fmt.Errorf("pool %q did not answer in time, so its volumes may not have been flushed", s.name)
}

// onFault hears from a pool that a volume's read, write or sync has failed, or that its manifest is damaged.
func (m *Manager) onFault(id store.ID, err error) {
	m.mu.Lock()
	v, lost := m.volumes[id], isLostManifest(err)
	if v != nil && lost {
		v.manifestLost = true
		v.site.unsettled.put(v, true)
	}
	m.mu.Unlock()
	switch {
	case v == nil:
	case lost:
		m.complain(context.Background(), v.subject(), "volume.fault",
			fmt.Sprintf("%s: %v; its manifest is written again from the inventory", v.subject().title, err))
		nudge(v.site.tendNow)
	default:
		m.setFault(v, err)
	}
}

// setFault shows a failure as a volume's problem, and has its pool checked.
func (m *Manager) setFault(v *volume, err error) {
	m.mu.Lock()
	v.fault, v.faultAt = err.Error(), m.now()
	m.mu.Unlock()
	m.complain(context.Background(), v.subject(), "volume.fault", fmt.Sprintf("%s: %v", v.subject().title, err))
	nudge(v.site.checkNow)
}

// fullnessMarks are the percentages of a pool's room that raise an event.
var fullnessMarks = []int{80, 90}

// judgeFullness raises an event when a pool passes a mark. It must fall a little below one to pass it again.
func (m *Manager) judgeFullness(s *site) {
	const slack = 2
	m.mu.Lock()
	space, before := s.space, s.fullness
	percent := 100 * float64(space.UsedBytes) / float64(max(1, space.UsedBytes+space.FreeBytes))
	s.fullness = 0
	for _, mark := range fullnessMarks {
		if percent >= float64(mark) || before >= mark && percent >= float64(mark-slack) {
			s.fullness = mark
		}
	}
	now := s.fullness
	if s.shortForWritersLocked() > 0 && s.sums.trashBytes > 0 {
		nudge(s.tendNow)
	}
	m.mu.Unlock()
	if now > before {
		concern := fullnessConcern(s.name, now, space)
		m.raise(s.life, s.subject(), concern.Severity, "pool.filling", concern.Message)
	}
}

func fullnessConcern(name string, mark int, space pool.Space) Concern {
	severity := api.SeverityWarning
	if mark == slices.Max(fullnessMarks) {
		severity = api.SeverityError
	}
	return Concern{Severity: severity, Pool: name, Message: fmt.Sprintf(
		"pool %q is over %d%% full, with %s free; grow it, or delete snapshots or volumes", name, mark, api.FormatSize(space.FreeBytes))}
}
