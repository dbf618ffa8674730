package iscsi

import (
	"stowage.dev/stowage/gateway/scsi"
	"stowage.dev/stowage/gateway/throttle"
)

// largeCommandBytes is about the most that common initiators put into one command.
const largeCommandBytes = 1 << 20

// throttle counts a task against its volume's limits, and reports whether it has been delayed. A write's data has
// already been passed to the disk, so only its response waits. The caller holds mu.
func (c *connection) throttle(t *task) (delayed bool) {
	limiter := c.session.attachment.Volume.Limiter()
	if !limiter.Active() || !t.alive() {
		return false
	}
	bytes, counts := t.Cost(t.buffered)
	if !counts {
		return false
	}
	delay := limiter.Reserve(bytes)
	if delay.IsZero() {
		return false
	}
	c.workers.Add()
	t.endDelay = delay.Then(c.open, func() {
		if t.Kind == scsi.KindWrite || t.Kind == scsi.KindRead && t.toSend() == 0 {
			defer c.workers.Done()
			c.deliver(t, nil, scsi.Result{})
			return
		}
		c.mu.Lock() // The reader may not have finished with the task yet.
		t.endDelay = nil
		c.mu.Unlock()
		t.runWorker()
	})
	return true
}

// wantedWindow returns how many commands the initiator should have outstanding. Under a low limit that is few, so that
// further commands wait in the initiator, where their timeouts don't run.
func (s *session) wantedWindow() uint32 {
	if s.attachment == nil || !s.attachment.Volume.Limiter().Active() {
		return commandWindow
	}
	limiter := s.attachment.Volume.Limiter()
	if limiter.Congested() {
		return 1
	}
	window, limits, seconds := int64(commandWindow), limiter.Limits(), int64(throttle.MaxBacklog.Seconds())
	if limits.IOPS != 0 {
		window = min(window, limits.IOPS*seconds)
	}
	if limits.BytesPerSecond != 0 {
		window = min(window, limits.BytesPerSecond*seconds/largeCommandBytes)
	}
	return uint32(max(window, 1))
}
