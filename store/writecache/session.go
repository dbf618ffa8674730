package writecache

import (
	"slices"
	"sync/atomic"
)

// Session is one initiator's connected path to a disk. Its methods are safe for concurrent use.
type Session struct {
	cache   *Cache
	id      sessionID
	faulted atomic.Bool
}

// Login records a session, which counts as logged in until [Session.Logout], across lost connections and restarts.
// The ISID tells one initiator's paths apart. Login may block on the pool.
//
// A session that can't be recorded is served all the same, so that a client can still free space in a full pool.
// No write is acknowledged from the cache until the record has been saved.
func (c *Cache) Login(initiator, isid string) *Session {
	s := &Session{cache: c, id: sessionID{Initiator: normalize(initiator), ISID: isid}}
	_ = c.update(func(r *record) {
		c.connected[s] = struct{}{}
		if !slices.Contains(r.Sessions, s.id) {
			r.Sessions = append(r.Sessions, s.id)
			c.trimSessionsLocked()
		}
		if r.Dirty != nil {
			r.Dirty.Initiators = c.activeInitiatorsLocked()
		}
	})
	return s
}

// trimSessionsLocked forgets the oldest disconnected sessions beyond maxDisconnected. Their faults remain, and
// the dirty mark goes on naming their initiators.
func (c *Cache) trimSessionsLocked() {
	excess := len(c.record.Sessions) - len(c.connected) - maxDisconnected
	c.record.removeSessions(func(id sessionID) bool {
		if excess <= 0 || c.isConnectedLocked(id) {
			return false
		}
		excess--
		return true
	})
}

func (c *Cache) isConnectedLocked(id sessionID) bool {
	for session := range c.connected {
		if session.id == id {
			return true
		}
	}
	return false
}

// Disconnect ends a session whose connection was lost. The initiator still counts as logged in.
func (s *Session) Disconnect() {
	s.cache.mu.Lock()
	defer s.cache.mu.Unlock()
	delete(s.cache.connected, s)
}

// Logout ends a session at the initiator's request. The logout of its last path ends an initiator's fault.
func (s *Session) Logout() {
	_ = s.cache.update(func(r *record) { // An older record can only cause a needless fault.
		delete(s.cache.connected, s)
		r.removeSessions(func(id sessionID) bool { return id == s.id })
		r.releaseIfLoggedOut(s.id.Initiator)
	})
}

// Faulted reports whether the initiator may have lost acknowledged writes, so that its I/O must fail.
func (s *Session) Faulted() bool { return s.faulted.Load() }

// Enabled reports whether the disk is in writeback mode, which is what the WCE bit tells the initiator.
func (s *Session) Enabled() bool { return s.cache.enabled.Load() }

// Admit reports whether a write that has reached the page cache may be acknowledged now. If not, the caller must
// flush the disk first, and then call [Session.Flushed]. Admit neither blocks nor allocates.
func (s *Session) Admit() bool {
	c := s.cache
	if s.Faulted() || !c.enabled.Load() {
		return false
	}
	// The second load sees a writer that won the race for the swap.
	if c.admission.Load() == admitActive || c.admission.CompareAndSwap(admitIdle, admitActive) ||
		c.admission.Load() == admitActive {
		return true
	}
	c.markWanted.Store(true)
	return false
}

// Flushed follows each successful flush. If Admit refused a write for lack of a dirty mark, Flushed stores the
// mark, so that the next writes are cached. It may block.
func (s *Session) Flushed() {
	if s.cache.markWanted.Swap(false) {
		s.cache.mark()
	}
}
