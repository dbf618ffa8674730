package iscsi

import "stowage.dev/stowage/gateway/scsi"

// throttle counts a task against its volume's limits, and reports whether it has been delayed. A write's data has
// already been passed to the disk, so only its response waits. The caller holds mu.
func (c *connection) throttle(t *task) (delayed bool) {
	limiter := c.attachment.Volume.Limiter()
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

// reopenWindow gives the initiator back the place of a command that has ended. While the volume has a long backlog it
// keeps the place instead, down to a window of one command. Further commands then wait in the initiator, where their
// timeouts don't run. The caller holds mu.
func (c *connection) reopenWindow() {
	switch {
	case !c.attachment.Volume.Limiter().Congested():
		regained := min(c.withheld, 1)
		c.withheld -= regained
		c.maxCmdSN += 1 + regained
	case c.withheld < commandWindow-1:
		c.withheld++
	default:
		c.maxCmdSN++
	}
}
