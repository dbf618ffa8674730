package iscsi

import (
	"sync"

	"stowage.dev/stowage/gateway/scsi"
	"stowage.dev/stowage/gateway/wire"
)

// checkUnsolicited describes how a command's unsolicited data violates the negotiated parameters, or returns "".
func (params *parameters) checkUnsolicited(p pdu) string {
	write := p.has(flagWrite)
	switch {
	case len(p.data) > 0 && (!write || !params.immediateData):
		return "immediate data where none is allowed"
	case len(p.data) > min(params.firstBurst, p.ExpectedDataTransferLength()):
		return "more immediate data than FirstBurstLength or the command allows"
	case write && !p.has(flagFinal) && params.initialR2T:
		return "unsolicited Data-Out, though InitialR2T is Yes"
	}
	return ""
}

// firstBurst takes a command's immediate data, which starts its unsolicited sequence.
func (c *connection) firstBurst(t *task, p pdu) {
	t.receiving, t.transferTag, t.burstEnd = true, reservedTag, min(c.parameters.firstBurst, t.DataOutBytes)
	c.receive(t, p)
}

func (c *connection) dataOut(p pdu) error {
	c.mu.Lock()
	t := c.tasks.find(p.InitiatorTaskTag())
	if t == nil || t.aborted.Load() && !t.receiving { // The PDU was in transit when its task was aborted.
		c.mu.Unlock()
		return nil
	}
	if !t.receiving || p.TargetTransferTag() != t.transferTag || len(p.data) > t.burstEnd-t.received {
		c.mu.Unlock()
		return c.violation(p, "Data-Out that was not asked for")
	}
	cutShort := p.has(flagFinal) && t.transferTag != reservedTag && t.received+len(p.data) < t.burstEnd
	if p.DataSN() != t.nextDataSN || p.BufferOffset() != t.received || cutShort {
		t.recordResult(scsi.DataOutOfOrder)
	}
	t.nextDataSN++
	c.mu.Unlock()
	c.receive(t, p)
	return nil
}

// toReceive returns how many bytes of Data-Out a task needs.
func (t *task) toReceive() int {
	if t.Kind == scsi.KindRead {
		return 0
	}
	return min(t.Length, t.DataOutBytes)
}

// receive handles a PDU's data. At the end of a sequence it requests the next one, or dispatches the task. Even a task
// that has failed waits for the end of the sequence, as RFC 7143, 11.4.2 requires.
func (c *connection) receive(t *task, p pdu) {
	c.mu.Lock()
	alive := t.alive()
	c.mu.Unlock()
	var result scsi.Result
	if useful := min(len(p.data), t.toReceive()-t.received); alive && useful > 0 {
		if t.Kind == scsi.KindWrite {
			result = c.writeBlocks(t, p.data[:useful])
		} else {
			t.buffered = append(t.buffered, p.data[:useful]...)
		}
	}
	t.received += len(p.data)

	c.mu.Lock()
	defer c.mu.Unlock()
	t.recordResult(result)
	switch {
	case !p.has(flagFinal) && t.received < t.burstEnd:
	case t.alive() && t.received < t.toReceive():
		c.solicit(t)
	default:
		t.receiving = false
		c.dispatch(t)
	}
}

// solicit sends an R2T. The caller holds mu.
func (c *connection) solicit(t *task) {
	length := min(t.toReceive()-t.received, c.parameters.maxBurst)
	t.transferTag, t.burstEnd, t.nextDataSN = c.nextTransferTag(), t.received+length, 0
	h := newHeader(opR2T, flagFinal, t.tag)
	h.setLUN(t.LUN)
	h.setTargetTransferTag(t.transferTag)
	h.setDataSN(t.sentPDUs)
	h.setBufferOffset(t.received)
	h.setDesiredLength(length)
	t.sentPDUs++
	c.numbering.stamp(&h, false)
	c.out.put(&h, nil)
}

// writeBlocks writes the complete blocks in data, and buffers a trailing partial block until the next PDU. A broken
// connection therefore never leaves half a block written.
func (c *connection) writeBlocks(t *task, data []byte) scsi.Result {
	at := t.received
	if len(t.buffered) > 0 {
		rest := min(scsi.BlockBytes-len(t.buffered), len(data))
		t.buffered, data, at = append(t.buffered, data[:rest]...), data[rest:], at+rest
		if len(t.buffered) < scsi.BlockBytes {
			return scsi.Result{}
		}
		if result := c.write(t, t.buffered, at-scsi.BlockBytes); !result.Good() {
			return result
		}
	}
	whole := len(data) - len(data)%scsi.BlockBytes
	t.buffered = append(t.buffered[:0], data[whole:]...)
	if whole == 0 {
		return scsi.Result{}
	}
	return c.write(t, data[:whole], at)
}

// write writes blocks on the reader if that is unlikely to block. Otherwise it passes a copy to a worker, which records
// the result.
func (c *connection) write(t *task, blocks []byte, at int) scsi.Result {
	done := true
	result := t.withPass(func(readOnly bool) (result scsi.Result) {
		result, done = c.session.nexus.TryWrite(&t.Command, blocks, at, readOnly)
		return result
	})
	if done {
		return result
	}
	if !c.workers.TryEnter(len(blocks)) {
		c.sendPending()
		c.workers.Enter(len(blocks))
	}
	w, ok := segmentWriters.Get().(*segmentWriter)
	if !ok {
		w = new(segmentWriter)
		w.work = w.run
	}
	w.task, w.buffer, w.at = t, wire.Get(len(blocks)), at
	copy(w.buffer.B, blocks)
	c.mu.Lock()
	t.refs++
	c.mu.Unlock()
	c.workers.Start(w.work)
	return scsi.Result{}
}

// segmentWriter is the worker that writes one data segment of a command.
type segmentWriter struct {
	task   *task
	buffer *wire.Buffer
	at     int
	work   func() // The method value is stored, so that starting a worker does not allocate.
}

var segmentWriters sync.Pool

func (w *segmentWriter) run() {
	t, c := w.task, w.task.c
	defer c.workers.Done()
	defer c.workers.Leave(len(w.buffer.B))
	result := t.withPass(func(readOnly bool) scsi.Result {
		return c.session.nexus.Write(&t.Command, w.buffer.B, w.at, readOnly)
	})
	w.buffer.Release()
	w.task, w.buffer = nil, nil
	segmentWriters.Put(w)
	c.deliver(t, nil, result)
}
