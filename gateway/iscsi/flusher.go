package iscsi

import "stowage.dev/stowage/gateway/scsi"

// flusher holds the tasks that wait for a flush. One flush completes all the tasks that were waiting when it began.
type flusher struct {
	waiting, flushing []*task
	running           bool
	run               func() // The method value is stored, so that starting a worker does not allocate.
}

// startFlusher starts a worker for the waiting tasks, unless one is running. The caller holds mu.
func (c *connection) startFlusher() {
	if f := &c.flusher; len(f.waiting) > 0 && !f.running {
		f.running = true
		c.workers.Start(f.run)
	}
}

func (c *connection) flushTasks() {
	defer c.workers.Done()
	f := &c.flusher
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(f.waiting) > 0 {
		f.flushing, f.waiting = f.waiting, f.flushing[:0]
		c.mu.Unlock()
		var result scsi.Result
		pass := c.session.attachment.Enter()
		if pass != nil {
			result = c.session.nexus.Flush()
			pass.Leave()
		}
		c.mu.Lock()
		for _, t := range f.flushing {
			if t.recordResult(result); pass == nil {
				t.aborted.Store(true)
			}
			c.respond(t)
		}
		c.out.flush()
	}
	f.running = false
}
