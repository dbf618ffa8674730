package nfs4

// SEQ4_STATUS bits.
const (
	statusAdminStateRevoked = 0x20
	statusCBPathDownSession = 0x200
)

const sequenceResultBytes = sessionIDSize + 5*4

// sequencer runs SEQUENCE, which gives a compound a slot of its session, and frees that slot at the end.
type sequencer struct {
	server *Server
	req    *request
	args   *arguments
	reply  *results
	place  *placement
}

// sequence is SEQUENCE: RFC 8881, 18.46.
func (s *sequencer) sequence() status {
	id, sequence, slotID := s.args.sessionID(), s.args.Uint32(), s.args.Uint32()
	s.place.alone = s.args.Uint32() == 0 // sa_highest_slotid
	cacheThis := s.args.Bool()
	switch {
	case s.args.malformed():
		return errBadXDR
	case s.reply.done > 0:
		return errSequencePos
	}
	s.server.mu.Lock()
	result := s.enterSlotLocked(id, sequence, slotID, cacheThis)
	var flags uint32
	if result == nfsOK {
		flags = s.req.session.statusFlagsLocked()
	}
	s.server.mu.Unlock()
	if result != nfsOK {
		return result
	}

	if s.req.slot.retried && s.req.slot.cached {
		s.reply.Truncate(s.reply.countAt)
		s.reply.Fixed(s.req.slot.results)
		s.reply.SetUint32(s.reply.statusAt, uint32(s.req.slot.status))
		return replayed
	}
	highest := uint32(len(s.req.session.slots) - 1)
	s.reply.Fixed(id[:])
	s.reply.Uint32(sequence)
	s.reply.Uint32(slotID)
	s.reply.Uint32(highest)
	s.reply.Uint32(highest)
	s.reply.Uint32(flags)
	return nfsOK
}

// enterSlotLocked takes the slot and renews the lease. If it fails, the slot is as it was.
func (s *sequencer) enterSlotLocked(id sessionID, sequence, slotID uint32, cacheThis bool) status {
	session := s.server.sessionLocked(id, s.req.origin())
	switch {
	case session == nil:
		return errBadSession
	case slotID >= uint32(len(session.slots)):
		return errBadSlot
	case s.reply.count > session.fore.maxOperations:
		return errTooManyOps
	case s.req.call.Size > int(session.fore.maxRequestSize):
		return errReqTooBig
	}
	s.req.session, s.req.cacheThis, s.reply.limitBytes = session, cacheThis, int(session.fore.maxResponseSize)
	if cached := int(session.fore.maxResponseSizeCached); cacheThis && cached < s.reply.limitBytes {
		s.reply.limitBytes, s.reply.limitedByCache = cached, true
	}

	slot := &session.slots[slotID]
	request := fingerprint{s.req.call.Cred.UID, s.reply.count, s.args.totalBytes}
	retried := slot.used && sequence == slot.sequence
	switch {
	case s.reply.space() < sequenceResultBytes:
		return s.reply.tooBig()
	case retried && slot.busy:
		return errDelay
	case retried && request != slot.request:
		return errSeqFalseRetry
	case !retried && (slot.busy || sequence != slot.sequence+1):
		return errSeqMisordered
	}
	slot.busy, slot.used, slot.retried, slot.sequence, slot.request = true, true, retried, sequence, request
	s.req.slot, s.req.client = slot, session.client
	s.req.client.requests++
	s.server.renewLocked(s.req.client)
	return nfsOK
}

// leaveSlot keeps the reply if the client asked for that, and frees the slot.
func (s *sequencer) leaveSlot(result status) {
	if slot := s.req.slot; !slot.retried {
		if slot.cached = s.req.cacheThis; slot.cached {
			slot.status, slot.results = result, append(slot.results[:0], s.reply.Bytes()[s.reply.countAt:]...)
		}
	}
	s.server.mu.Lock()
	s.req.slot.busy = false
	s.req.client.requests--
	s.server.mu.Unlock()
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
