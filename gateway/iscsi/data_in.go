package iscsi

import (
	"runtime"

	"stowage.dev/stowage/gateway/scsi"
	"stowage.dev/stowage/gateway/wire"
)

// minLendBytes is the size from which a read is cheaper sent from the page cache than copied.
const minLendBytes = 64 << 10

// toSend is how much Data-In a task has in all.
func (t *task) toSend() int { return min(t.Length, t.DataInBytes) }

// nextSegment is the length of a task's next Data-In PDU, given so many bytes at most.
func (c *connection) nextSegment(t *task, available int) int {
	burst := c.parameters.maxBurst
	return min(available, c.parameters.maxSendSegment, burst-t.sent%burst)
}

// dataIn returns the header for a task's next length bytes. The last one carries the status, and retires
// the task; the caller recycles it.
func (c *connection) dataIn(t *task, length int) (h header, last bool) {
	h = newHeader(opDataIn, 0, t.tag)
	h.setTargetTransferTag(reservedTag)
	h.setDataSN(t.sentPDUs)
	h.setBufferOffset(t.sent)
	t.sentPDUs++
	t.sent += length
	if t.sent == t.toSend() {
		h.setFlags(flagFinal | flagStatus)
		c.conclude(t, &h)
		return h, true
	}
	if t.sent%c.parameters.maxBurst == 0 {
		h.setFlags(flagFinal)
	}
	c.stamp(&h, false)
	return h, false
}

// readCached sends as much of a read as the page cache holds, and reports whether that ended the task.
// It needs mu.
func (c *connection) readCached(t *task) bool {
	total := t.toSend()
	if total == 0 {
		c.respond(t)
		return true
	}
	lend := total >= minLendBytes && total == t.Length && !c.out.digests.data && c.canLend(t)
	for last := false; !last; {
		var h header
		at, length := t.sent, c.nextSegment(t, total-t.sent)
		if lend {
			c.lent, c.lentStatSN = true, c.statSN
			h, last = c.dataIn(t, length)
			c.out.putFrom(&h, t, at, length)
			continue
		}
		if !c.tryRead(t, c.out.room(length), at) {
			return false
		}
		h, last = c.dataIn(t, length)
		c.out.commit(&h, length)
	}
	t.recycle()
	return true
}

func (c *connection) canLend(t *task) (can bool) {
	t.admitted(func(bool) scsi.Result {
		can = c.nexus.CanLend(&t.Command)
		return scsi.Result{}
	})
	return can
}

func (c *connection) tryRead(t *task, p []byte, at int) (done bool) {
	t.admitted(func(bool) scsi.Result {
		done = c.nexus.TryRead(&t.Command, p, at)
		return scsi.Result{}
	})
	return done
}

// sendTo makes a task the source of its own Data-In. The header has left by then, so an error can only end
// the connection.
func (t *task) sendTo(socket, at, length int) (int, error) {
	pass := t.c.attachment.Enter()
	if pass == nil {
		return 0, errFenced
	}
	defer pass.Leave()
	return t.c.nexus.Lend(&t.Command, socket, at, length)
}

// readFromDisk is the worker that sends the rest of a read.
func (c *connection) readFromDisk(t *task) {
	size := min(t.toSend()-t.sent, maxSegmentBytes)
	c.workers.Enter(size)
	defer c.workers.Leave(size)
	buffer := wire.Get(size)
	defer buffer.Release()
	for ended := false; !ended; {
		piece := buffer.B[:min(size, t.toSend()-t.sent)]
		result := t.admitted(func(bool) scsi.Result { return c.nexus.Read(&t.Command, piece, t.sent) })
		ended = c.deliver(t, piece, result)
	}
}

// execute is the worker for a command of KindOther.
func (c *connection) execute(t *task) {
	c.workers.Enter(0)
	defer c.workers.Leave(0)
	var data []byte
	result := t.admitted(func(readOnly bool) (result scsi.Result) {
		data, result = c.nexus.Execute(&t.Command, t.gathered, readOnly)
		return result
	})
	if len(data) > 0 {
		t.Length, t.reported = len(data), true
	}
	c.deliver(t, data[:min(len(data), t.DataInBytes)], result)
}

// deliver sends what a worker has got, and reports whether the worker is done with the task.
func (c *connection) deliver(t *task, data []byte, result scsi.Result) (ended bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.catchUpWithOthers()
	if t.note(result); !t.alive() || len(data) == 0 {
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

// catchUpWithOthers first lets the workers that are ready add their replies, so that one write takes them
// all. It needs mu, and lets go of it meanwhile.
func (c *connection) catchUpWithOthers() {
	if len(c.tasks) > 0 {
		c.mu.Unlock()
		runtime.Gosched()
		c.mu.Lock()
	}
	c.catchUpLocked()
}
