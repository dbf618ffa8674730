package nfs4

import (
	"sync/atomic"

	"stowage.dev/stowage/gateway/rpc"
)

// SEQ4_STATUS bits.
const (
	statusAdminStateRevoked = 0x20
	statusCBPathDownSession = 0x200
)

const sequenceResultBytes = sessionIDSize + 5*4

type sessionID [sessionIDSize]byte

// sessionParams is what CREATE_SESSION agreed.
type sessionParams struct {
	id         sessionID
	flags      uint32
	fore, back channelAttrs
}

// session is RFC 8881, 2.10. Any connection of its client's origin may use it.
type session struct {
	sessionParams
	client      *client
	slots       []slot
	backchannel backchannel
	delayed     atomic.Int32 // How many of its requests wait for a volume's limits.
}

// slot serves one request at a time, and ensures that a retried request is executed only once: RFC 8881, 2.10.6.
// Server.mu guards busy, and the compound that set it owns the rest.
type slot struct {
	busy     bool
	used     bool
	sequence uint32
	request  fingerprint
	retried  bool // The compound is a retry whose reply was not kept.
	cached   bool
	status   status
	results  []byte // With their count.
}

// fingerprint tells most false retries from true ones.
type fingerprint struct {
	uid, operations uint32
	bytes           int
}

func (s *Server) dropSessionLocked(session *session) {
	delete(s.sessions, session.id)
	delete(session.client.sessions, session)
	session.backchannel.conn = nil
	s.quota.add(session.client.origin, sessionCount, -1)
}

func (c *compound) sessionID() (id sessionID) {
	copy(id[:], c.args.Fixed(sessionIDSize))
	return id
}

// sessionLocked returns the session with this ID, if the caller may use it.
func (c *compound) sessionLocked(id sessionID) *session {
	if session := c.sessions[id]; session != nil && session.client.origin == c.origin() {
		return session
	}
	return nil
}

// sequence is SEQUENCE: RFC 8881, 18.46.
func (c *compound) sequence() status {
	id, sequence, slotID := c.sessionID(), c.args.Uint32(), c.args.Uint32()
	c.args.Uint32() // sa_highest_slotid
	cacheThis := c.args.Bool()
	switch {
	case c.malformed():
		return errBadXDR
	case c.done > 0:
		return errSequencePos
	}
	c.mu.Lock()
	result := c.enterSlotLocked(id, sequence, slotID, cacheThis)
	var flags uint32
	if result == nfsOK {
		flags = c.session.statusFlagsLocked()
	}
	c.mu.Unlock()
	if result != nfsOK {
		return result
	}

	if c.slot.retried && c.slot.cached {
		c.reply.Truncate(c.resultCountAt)
		c.reply.Fixed(c.slot.results)
		c.reply.SetUint32(c.statusAt, uint32(c.slot.status))
		return replayed
	}
	highest := uint32(len(c.session.slots) - 1)
	c.reply.Fixed(id[:])
	c.reply.Uint32(sequence)
	c.reply.Uint32(slotID)
	c.reply.Uint32(highest)
	c.reply.Uint32(highest)
	c.reply.Uint32(flags)
	return nfsOK
}

// enterSlotLocked takes the slot and renews the lease. If it fails, the slot is as it was.
func (c *compound) enterSlotLocked(id sessionID, sequence, slotID uint32, cacheThis bool) status {
	session := c.sessionLocked(id)
	switch {
	case session == nil:
		return errBadSession
	case slotID >= uint32(len(session.slots)):
		return errBadSlot
	case c.count > session.fore.maxOperations:
		return errTooManyOps
	case c.call.Size > int(session.fore.maxRequestSize):
		return errReqTooBig
	}
	c.session, c.cacheThis, c.replyLimit = session, cacheThis, int(session.fore.maxResponseSize)
	if cacheThis {
		c.replyLimit = min(c.replyLimit, int(session.fore.maxResponseSizeCached))
	}

	slot := &session.slots[slotID]
	request := fingerprint{c.call.Cred.UID, c.count, c.argsBytes}
	retried := slot.used && sequence == slot.sequence
	switch {
	case c.replySpace() < sequenceResultBytes:
		return c.tooBig()
	case retried && slot.busy:
		return errDelay
	case retried && request != slot.request:
		return errSeqFalseRetry
	case !retried && (slot.busy || sequence != slot.sequence+1):
		return errSeqMisordered
	}
	slot.busy, slot.used, slot.retried, slot.sequence, slot.request = true, true, retried, sequence, request
	c.slot, c.client = slot, session.client
	c.client.requests++
	c.renewLocked(c.client)
	return nfsOK
}

// leaveSlot keeps the reply if the client asked for that, and frees the slot.
func (c *compound) leaveSlot(result status) {
	if slot := c.slot; !slot.retried {
		if slot.cached = c.cacheThis; slot.cached {
			slot.status, slot.results = result, append(slot.results[:0], c.reply.Bytes()[c.resultCountAt:]...)
		}
	}
	c.mu.Lock()
	c.slot.busy = false
	c.client.requests--
	c.mu.Unlock()
}

func (s *session) statusFlagsLocked() (flags uint32) {
	if len(s.client.revoked) > 0 {
		flags |= statusAdminStateRevoked
	}
	if s.backchannel.wanted && s.backchannel.conn == nil {
		flags |= statusCBPathDownSession
	}
	return flags
}

// Closed implements [rpc.Program]. Sessions outlive their connections.
func (s *Server) Closed(conn *rpc.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, session := range s.sessions {
		if session.backchannel.conn == conn {
			session.backchannel.conn = nil
		}
	}
}
