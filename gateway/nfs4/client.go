package nfs4

import (
	"crypto/rand"
	"encoding/binary"
	"net/netip"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
)

// origin is a peer's address and port class, which are the only parts of its identity that a peer can't choose freely
// under AUTH_SYS. A client, with its sessions and state, exists only for its origin: neither another host nor an
// ordinary user of the same host can use, replace or destroy it, and two hosts with the same host name do not collide.
type origin struct {
	address    netip.Addr
	privileged bool // The source port is one that only root may bind.
}

func originOf(peer netip.AddrPort) origin {
	return origin{peer.Addr().Unmap(), access.Rights{}.AdmitsPort(peer.Port())}
}

// peer returns an address and port of this origin.
func (o origin) peer() netip.AddrPort {
	if o.privileged {
		return netip.AddrPortFrom(o.address, 1)
	}
	return netip.AddrPortFrom(o.address, 1<<16-1)
}

// clientKey names a client across its restarts and ours.
type clientKey struct {
	origin
	owner string // co_ownerid.
}

// principal is who made a client ID.
type principal struct{ flavor, uid uint32 }

// client is one client ID: RFC 8881, 2.4.
type client struct {
	clientKey
	id        uint64
	verifier  [verifierSize]byte
	principal principal

	// Server.mu guards the rest.
	confirmed       bool
	reclaimComplete bool
	createSequence  uint32         // Of the last CREATE_SESSION: RFC 8881, 18.36.4.
	lastCreated     *sessionParams // Its reply.
	sessions        map[*session]struct{}
	mounts          map[store.ID]*mount

	renewed  time.Duration
	requests int  // In progress. They keep the lease from expiring.
	lapsed   bool // Its lease has expired, so a conflicting request revokes its state.

	stateCounter uint64
	opens        map[stateOther]*openState
	locks        map[stateOther]*lockState
	revoked      map[stateOther]struct{} // Until the client frees them.
	revokedAt    time.Duration
}

// newClientLocked adds an unconfirmed client, or returns nil if a limit forbids it.
func (s *Server) newClientLocked(key clientKey, verifier [verifierSize]byte, by principal) *client {
	if !s.allowOrEvictLocked(key.origin, clientCount, nil) {
		return nil
	}
	var id [8]byte
	rand.Read(id[:])
	c := &client{
		clientKey: key, id: binary.BigEndian.Uint64(id[:]), verifier: verifier, principal: by, renewed: s.now,
		sessions: map[*session]struct{}{}, mounts: map[store.ID]*mount{},
		opens: map[stateOther]*openState{}, locks: map[stateOther]*lockState{}, revoked: map[stateOther]struct{}{},
	}
	s.clients[c.id] = c
	s.unconfirmed[key] = c
	s.quota.add(key.origin, clientCount, 1)
	return c
}

// identifyLocked returns the client for an EXCHANGE_ID, by the numbered cases of RFC 8881, 18.35.4.
func (s *Server) identifyLocked(
	key clientKey, verifier [verifierSize]byte, by principal, update bool,
) (*client, status) {
	known := s.confirmed[key]
	switch {
	case known != nil && known.principal == by && known.verifier == verifier: // 2 and 6
		return known, nfsOK
	case update && known == nil: // 7
		return nil, errNoEnt
	case update && known.verifier != verifier: // 8
		return nil, errNotSame
	case update: // 9
		return nil, errPerm
	case known != nil && known.principal != by: // 3
		if !known.lapsed && (len(known.sessions) > 0 || known.holdsState()) {
			return nil, errClidInUse
		}
		s.dropClientLocked(known)
	}
	if earlier := s.unconfirmed[key]; earlier != nil { // 4
		s.dropClientLocked(earlier)
	}
	client := s.newClientLocked(key, verifier, by) // 1, and 5: the old one lasts until this one is confirmed.
	if client == nil {
		return nil, errDelay
	}
	return client, nfsOK
}

// confirmLocked makes client the confirmed one for its name, and drops the state that it held before it restarted.
func (s *Server) confirmLocked(client *client) {
	s.renewLocked(client)
	if client.confirmed {
		return
	}
	if earlier := s.confirmed[client.clientKey]; earlier != nil {
		s.dropClientLocked(earlier)
	}
	delete(s.unconfirmed, client.clientKey)
	s.confirmed[client.clientKey], client.confirmed = client, true
}

// allowOrEvictLocked reports whether host may have one more client or session. If the table is full, it evicts the
// client that has been silent longest among those that use no volume, and so have nothing to lose. Hosts without a
// grant therefore cannot keep the table full. It never evicts spare.
func (s *Server) allowOrEvictLocked(host origin, what resource, spare *client) bool {
	if !s.quota.hostAllows(host, what) {
		return false
	}
	if s.quota.allows(host, what) {
		return true
	}
	var oldest *client
	for _, c := range s.clients {
		helps := what == clientCount || len(c.sessions) > 0
		if helps && c != spare && len(c.mounts) == 0 && c.requests == 0 &&
			(oldest == nil || c.renewed < oldest.renewed) {
			oldest = c
		}
	}
	if oldest != nil {
		s.dropClientLocked(oldest)
	}
	return oldest != nil
}

// clientLocked returns the client with this ID, if it is of this origin.
func (s *Server) clientLocked(id uint64, from origin) *client {
	if c := s.clients[id]; c != nil && c.origin == from {
		return c
	}
	return nil
}

// dropClientLocked forgets a client and its sessions, and starts to end its mounts. It returns those for a
// caller that must wait until their state is gone.
func (s *Server) dropClientLocked(c *client) []*mount {
	if s.clients[c.id] != c {
		return nil
	}
	delete(s.clients, c.id)
	if c.confirmed {
		delete(s.confirmed, c.clientKey)
	} else {
		delete(s.unconfirmed, c.clientKey)
	}
	s.quota.add(c.origin, clientCount, -1)
	c.lapsed = true
	for session := range c.sessions {
		s.dropSessionLocked(session)
	}
	mounts := make([]*mount, 0, len(c.mounts))
	for _, m := range c.mounts {
		mounts = append(mounts, m)
		s.retireLocked(m, errDelay)
	}
	return mounts
}

func (c *client) holdsState() bool { return len(c.opens) > 0 }
