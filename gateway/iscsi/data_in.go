package iscsi

import (
	"runtime"

	"stowage.dev/stowage/gateway/scsi"
	"stowage.dev/stowage/gateway/wire"
)

// toSend returns the total length of a task's Data-In.
func (t *task) toSend() int { return min(t.Length, t.DataInBytes) }

// nextSegment returns the length of a task's next Data-In PDU, which is at most available.
func (c *connection) nextSegment(t *task, available int) int {
	burst := c.parameters.maxBurst
	return min(available, c.parameters.maxSendSegment, burst-t.sent%burst)
}

// dataIn returns the header for a task's next length bytes. The last header carries the status and retires the task,
// which the caller must then recycle.
func (c *connection) dataIn(t *task, length int) (h header, last bool) {
	h = newHeader(opDataIn, 0, t.tag)
	h.setTargetTransferTag(reservedTag)
	h.setDataSN(t.sentPDUs)
	h.setBufferOffset(t.sent)
	t.sentPDUs++
	t.sent += length
	if t.sent == t.toSend() {
		h.setFlags(flagFinal | flagStatus)
		c.complete(t, &h)
		return h, true
	}
	if t.sent%c.parameters.maxBurst == 0 {
		h.setFlags(flagFinal)
	}
	c.numbering.stamp(&h, false)
	return h, false
}

// readCached sends as much of a read as the page cache holds, and reports whether that completed the task. The caller
// holds mu.
func (c *connection) readCached(t *task) bool {
	total := t.toSend()
	if total == 0 {
		c.respond(t)
		return true
	}
	for last := false; !last; {
		var h header
		at, length := t.sent, c.nextSegment(t, total-t.sent)
		if !c.session.tryRead(t, c.out.reserve(length), at) {
			return false
		}
		h, last = c.dataIn(t, length)
		c.out.commit(&h, length)
	}
	t.recycle()
	return true
}

func (s *session) tryRead(t *task, p []byte, at int) (done bool) {
	t.withPass(func(bool) scsi.Result {
		done = s.nexus.TryRead(&t.Command, p, at)
		return scsi.Result{}
	})
	return done
}

// readFromDisk is the worker that sends the rest of a read.
func (c *connection) readFromDisk(t *task) {
	size := min(t.toSend()-t.sent, maxSegmentBytes)
	c.workers.Enter(size)
	defer c.workers.Leave(size)
	buffer := wire.Get(size)
	defer buffer.Release()
	for ended := false; !ended; {
		segment := buffer.B[:min(size, t.toSend()-t.sent)]
		result := t.withPass(func(bool) scsi.Result { return c.session.nexus.Read(&t.Command, segment, t.sent) })
		ended = c.deliver(t, segment, result)
	}
}

// execute is the worker for a command of KindOther.
func (c *connection) execute(t *task) {
	c.workers.Enter(0)
	defer c.workers.Leave(0)
	var data []byte
	result := t.withPass(func(readOnly bool) (result scsi.Result) {
		data, result = c.session.nexus.Execute(&t.Command, t.buffered, readOnly)
		return result
	})
	if len(data) > 0 {
		t.Length, t.hasDataIn = len(data), true
	}
	c.deliver(t, data[:min(len(data), t.DataInBytes)], result)
}

// deliver sends a worker's data or result, and reports whether the worker has finished with the task.
func (c *connection) deliver(t *task, data []byte, result scsi.Result) (ended bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.yieldAndSendPending()
	if t.recordResult(result); !t.alive() || len(data) == 0 {
		c.release(t)
		return true
	}
	for len(data) > 0 {
		var h header
		length := c.nextSegment(t, len(data))
		h, ended = c.dataIn(t, length)
		c.out.put(&h, data[:length])
		data = data[length:]
	}
	if ended {
		t.recycle()
	}
	return ended
}

// yieldAndSendPending lets other runnable workers add their responses first, so that one write sends them all. The
// caller holds mu, which is released during the yield.
func (c *connection) yieldAndSendPending() {
	if len(c.tasks) > 0 {
		c.mu.Unlock()
		runtime.Gosched()
		c.mu.Lock()
	}
	c.sendPendingLocked()
}
