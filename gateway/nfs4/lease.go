package nfs4

import (
	"time"

	"stowage.dev/stowage/gateway/access"
)

// tick is the step of the server's clock. Leases are counted in ticks and not in wall-clock time, so that they do not
// expire while the server itself is suspended.
const tick = 500 * time.Millisecond

func (s *Server) runClock() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.advance(tick)
		case <-s.stop:
			return
		}
	}
}

// advance moves the clock, and expires leases, claims and waiters.
func (s *Server) advance(step time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	s.now += step
	for _, c := range s.clients {
		s.ageLocked(c)
	}
	s.ageClaimsLocked()
	s.ageWaitersLocked()
}

func (s *Server) renewLocked(c *client) {
	c.renewed = s.now
	if c.lapsed && s.clients[c.id] == c {
		c.setLapsed(false)
	}
}

func (c *client) setLapsed(lapsed bool) {
	c.lapsed = lapsed
	for _, m := range c.mounts {
		m.attachment.SetLapsed(lapsed)
	}
}

func (s *Server) ageLocked(c *client) {
	if c.requests > 0 {
		c.renewed = s.now
	}
	if silence := s.now - c.renewed; silence > s.lease {
		if !c.holdsState() || silence > s.lease+courtesy || c.mayBlockSMB() {
			s.dropClientLocked(c)
			return
		}
		c.setLapsed(true)
	}
	// A client that was told of its revoked state two leases ago, and has not freed it, is not going to.
	if c.renewed-c.revokedAt > 2*s.lease {
		clear(c.revoked)
	}
	for _, m := range c.mounts {
		if len(m.opens) == 0 && s.now-m.used > s.lease {
			s.retireLocked(m, errDelay)
		}
	}
}

// mayBlockSMB reports whether the client holds a lock on a volume that is also served over SMB. Samba asks the kernel
// for its locks, so this server cannot see a conflict, and must revoke such a client's state as soon as its lease
// expires.
func (c *client) mayBlockSMB() bool {
	for _, lock := range c.locks {
		if len(lock.ranges) > 0 && lock.mount.volume.Export().Serves(access.SMB) {
			return true
		}
	}
	return false
}

// expire revokes all state of holder's client if its lease is still expired. It is called when another request
// conflicts with that state.
func (s *Server) expire(holder *mount) {
	s.mu.Lock()
	c := holder.client
	lapsed := c.lapsed
	if lapsed {
		s.dropClientLocked(c)
	}
	s.mu.Unlock()
	if lapsed {
		s.log.Info("an NFS client past its lease lost its locks to another", "address", c.address, "client", c.owner)
		<-holder.done
	}
}
