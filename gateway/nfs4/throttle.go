package nfs4

import "stowage.dev/stowage/gateway/throttle"

// throttling is what a compound remembers of its volumes' limits.
type throttling struct {
	counted    uint32 // How many operations have been counted. One that returns wouldBlock is evaluated again.
	replyDelay throttle.Delay
	holdsSlot  bool // The compound is one of session.delayed.
}

// throttler applies the volumes' I/O limits to a compound.
type throttler struct {
	server *Server
	req    *request
	args   *arguments
	reply  *results
	fh     *filehandles
	place  *placement

	throttling throttling
}

// admit counts an operation against the current volume's limits. It runs outside the fence.
//
// A delayed request occupies a slot, and Linux has one session for all its mounts of a server. So a client that uses
// several volumes may have only half of its slots delayed, and gets NFS4ERR_DELAY for further requests. A client that
// uses one volume may have them all delayed, which stops it from sending its writes again and again.
func (t *throttler) admit(code opcode, traits traits) status {
	limiter := t.fh.current.mount.volume.Limiter()
	if !limiter.Active() || t.throttling.counted > t.reply.done ||
		code != opRead && code != opOpen && traits&modifies == 0 {
		return nfsOK
	}
	t.throttling.counted = t.reply.done + 1
	bytes := t.transferBytes(code)
	t.server.mu.Lock()
	shared := len(t.req.client.mounts) > 1
	t.server.mu.Unlock()
	session := t.req.session
	mayQueue := !shared || t.throttling.holdsSlot || int(session.delayed.Load()) < max(1, len(session.slots)/2)
	delay, admitted := limiter.TryReserve(int64(bytes), mayQueue)
	switch {
	case !admitted:
		if !shared {
			t.delayReply(limiter.Pause(int64(bytes)))
		}
		return errDelay
	case code == opRead && !delay.IsZero():
		t.holdSlot()
		t.place.canRun(t.fh.volumeID(), mayBlock, bytes)
		t.req.call.DelayTask(delay)
		return wouldBlock
	}
	t.delayReply(delay)
	return nfsOK
}

// transferBytes returns how many bytes a READ or a WRITE asks to move, without consuming its arguments.
func (t *throttler) transferBytes(code opcode) int {
	const stateIDAndOffsetBytes = 16 + 8
	if code != opRead && code != opWrite {
		return 0
	}
	args := *t.args.Reader
	args.Fixed(stateIDAndOffsetBytes)
	if code == opWrite {
		args.Uint32() // stable
	}
	return int(min(args.Uint32(), maxTransferBytes))
}

// limitCopy shortens a COPY to what the volume's bandwidth allows in a second. The client asks again for the rest.
func (t *throttler) limitCopy(length uint64) uint64 {
	if limit := t.fh.current.mount.volume.Limiter().Limits().BytesPerSecond; limit > 0 {
		return min(length, max(uint64(limit)&^(maxTransferBytes-1), maxTransferBytes))
	}
	return length
}

// throttleCopy counts the bytes that a COPY has written.
func (t *throttler) throttleCopy(bytes int64) {
	t.delayReply(t.fh.current.mount.volume.Limiter().ReserveBytes(bytes))
}

func (t *throttler) delayReply(delay throttle.Delay) {
	if !delay.IsZero() {
		t.holdSlot()
		t.throttling.replyDelay = t.throttling.replyDelay.Max(delay)
	}
}

func (t *throttler) holdSlot() {
	if !t.throttling.holdsSlot {
		t.throttling.holdsSlot = true
		t.req.session.delayed.Add(1)
	}
}

// finish ends the compound, and delays its reply if the limits call for that.
func (t *throttler) finish() {
	state := t.throttling
	t.throttling = throttling{}
	if !state.holdsSlot {
		return
	}
	session := t.req.session
	done := func() { session.delayed.Add(-1) }
	if state.replyDelay.IsZero() {
		done()
	} else {
		t.req.call.DelayReply(state.replyDelay, done)
	}
}
