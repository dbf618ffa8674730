package nfs4

import "stowage.dev/stowage/gateway/throttle"

// throttling is what a compound remembers of its volumes' limits.
type throttling struct {
	counted    uint32 // How many operations have been counted. One that returns wouldBlock is evaluated again.
	replyDelay throttle.Delay
	holdsSlot  bool // The compound is one of session.delayed.
}

// throttle counts an operation against the current volume's limits. It runs outside the fence.
//
// A delayed request occupies a slot, and Linux has one session for all its mounts of a server. So a client that uses
// several volumes may have only half of its slots delayed, and gets NFS4ERR_DELAY for further requests. A client that
// uses one volume may have them all delayed, which stops it from sending its writes again and again.
func (c *compound) throttle(code opcode) status {
	limiter := c.current.mount.volume.Limiter()
	if !limiter.Active() || c.throttling.counted > c.done ||
		code != opRead && code != opOpen && operations[code].traits&modifies == 0 {
		return nfsOK
	}
	c.throttling.counted = c.done + 1
	bytes := c.transferBytes(code)
	c.mu.Lock()
	shared := len(c.client.mounts) > 1
	c.mu.Unlock()
	mayQueue := !shared || c.throttling.holdsSlot || int(c.session.delayed.Load()) < max(1, len(c.session.slots)/2)
	delay, admitted := limiter.TryReserve(int64(bytes), mayQueue)
	switch {
	case !admitted:
		if !shared {
			c.delayReply(limiter.Pause(int64(bytes)))
		}
		return errDelay
	case code == opRead && !delay.IsZero():
		c.holdSlot()
		c.canRun(mayBlock, bytes)
		c.call.DelayTask(delay)
		return wouldBlock
	}
	c.delayReply(delay)
	return nfsOK
}

// transferBytes returns how many bytes a READ or a WRITE asks to move, without consuming its arguments.
func (c *compound) transferBytes(code opcode) int {
	const stateIDAndOffsetBytes = 16 + 8
	if code != opRead && code != opWrite {
		return 0
	}
	args := *c.args
	args.Fixed(stateIDAndOffsetBytes)
	if code == opWrite {
		args.Uint32() // stable
	}
	return int(min(args.Uint32(), maxTransferBytes))
}

// limitCopy shortens a COPY to what the volume's bandwidth allows in a second. The client asks again for the rest.
func (c *compound) limitCopy(length uint64) uint64 {
	if limit := c.current.mount.volume.Limiter().Limits().BytesPerSecond; limit > 0 {
		return min(length, max(uint64(limit)&^(maxTransferBytes-1), maxTransferBytes))
	}
	return length
}

// throttleCopy counts the bytes that a COPY has written.
func (c *compound) throttleCopy(bytes int64) {
	c.delayReply(c.current.mount.volume.Limiter().ReserveBytes(bytes))
}

func (c *compound) delayReply(delay throttle.Delay) {
	if !delay.IsZero() {
		c.holdSlot()
		c.throttling.replyDelay = c.throttling.replyDelay.Max(delay)
	}
}

func (c *compound) holdSlot() {
	if !c.throttling.holdsSlot {
		c.throttling.holdsSlot = true
		c.session.delayed.Add(1)
	}
}

// finishThrottled ends a compound that has been delayed, or whose reply has to be.
func (c *compound) finishThrottled() {
	session := c.session
	done := func() { session.delayed.Add(-1) }
	if c.throttling.replyDelay.IsZero() {
		done()
	} else {
		c.call.DelayReply(c.throttling.replyDelay, done)
	}
}
