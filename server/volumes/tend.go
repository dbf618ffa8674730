package volumes

import (
	"time"

	"stowage.dev/stowage/store/pool"
)

const surveyEvery = 10 * time.Minute

// tend does a site's background work. The watcher's first check sets it off.
func (m *Manager) tend(s *site) {
	var surveyed *pool.Pool
	var surveyedAt time.Time
	var tick <-chan time.Time
	for first := true; ; first = false {
		select {
		case <-tick:
		case <-s.tendNow:
		case <-s.life.Done():
			return
		}
		m.settleAll(s)
		if first {
			close(s.started)
		}
		if p, err := m.online(s); err == nil {
			m.measureAll(s, p)
			m.expireTrash(s)
			m.giveWay(s.life, s, s.shortForWritersLocked)
			if p != surveyed || m.now().Sub(surveyedAt) >= surveyEvery {
				surveyed, surveyedAt = p, m.now()
				m.surveySite(s, p)
				m.recountDirect(s, p)
			}
		}
		tick = time.After(m.config.timing.tendEvery)
	}
}

// settleAll finishes or undoes what a crash, a failure or an absent pool has interrupted. What is in
// somebody's hands is left to them.
func (m *Manager) settleAll(s *site) {
	for _, v := range members(m, s.unsettled) {
		if s.life.Err() == nil && v.turn.try() {
			_ = m.explain(s.life, v.subject(), m.settle(s.life, v)) // For its event.
			v.turn.release()
		}
	}
	for _, snap := range members(m, s.unsettledSnapshots) {
		if s.life.Err() == nil && snap.turn.try() {
			_ = m.explain(s.life, snap.subject(), m.settleSnapshot(s.life, snap))
			snap.turn.release()
		}
	}
}
