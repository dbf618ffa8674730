package iscsi

import (
	"slices"
	"sync"
	"sync/atomic"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/scsi"
)

// maxImmediateTasks limits the immediate commands, which bypass the command window.
const maxImmediateTasks = 8

const attributeOrdered = 2

// task is a SCSI command in progress.
type task struct {
	taskState
	work     func() // The method value is stored, so that starting a worker does not allocate.
	buffered []byte // The parameter list so far, or the start of a block that continues in the next PDU.
}

type taskState struct {
	scsi.Command
	c         *connection
	tag       uint32
	immediate bool
	started   access.Moment
	aborted   atomic.Bool // An aborted task does no more work, and gets no response.

	// Only the reader uses these.
	receiving   bool // A sequence of Data-Out is open.
	received    int
	burstEnd    int
	transferTag uint32
	nextDataSN  uint32 // The DataSN that the next Data-Out must have.

	// The connection's mu guards these.
	refs      int // One for the reader and one for each worker. Releasing the last completes the task.
	result    scsi.Result
	sent      int    // Counts the bytes of Data-In that have been sent.
	hasDataIn bool   // The command is of KindOther, and returns Length bytes of Data-In.
	sentPDUs  uint32 // Counts the Data-In and R2T PDUs.
	endDelay  func() // Set if the task has been delayed by the volume's limits.
}

var taskPool sync.Pool

func (c *connection) newTask(p pdu) *task {
	t, ok := taskPool.Get().(*task)
	if !ok {
		t = new(task)
		t.work = t.runWorker
	}
	t.c, t.tag, t.immediate, t.started, t.refs = c, p.InitiatorTaskTag(), p.Immediate(), access.Now(), 1
	t.CDB, t.LUN = p.CDB(), p.LUN()
	if p.has(flagWrite) {
		t.DataOutBytes = p.ExpectedDataTransferLength()
	} else if p.has(flagRead) {
		t.DataInBytes = p.ExpectedDataTransferLength()
	}
	return t
}

func (t *task) recycle() {
	t.taskState, t.buffered = taskState{}, t.buffered[:0]
	taskPool.Put(t)
}

// command starts a SCSI command.
func (c *connection) command(p pdu) error {
	if fault := c.parameters.checkUnsolicited(p); fault != "" {
		return c.violation(p, fault)
	}
	c.mu.Lock()
	mayRun := c.awaitOrdering(p)
	if c.tasks.find(p.InitiatorTaskTag()) != nil {
		c.mu.Unlock()
		return c.violation(p, "a task tag that is in use")
	}
	if p.Immediate() && c.tasks.countImmediate() == maxImmediateTasks {
		c.mu.Unlock()
		c.reject(p, rejectTooManyImmediate)
		return nil
	}
	t := c.newTask(p)
	c.tasks = append(c.tasks, t)
	t.result = scsi.Busy
	if mayRun {
		t.result = t.withPass(func(readOnly bool) scsi.Result { return c.session.nexus.Begin(&t.Command, readOnly) })
	}
	if !p.has(flagWrite) {
		c.dispatch(t)
		c.mu.Unlock()
		return nil
	}
	c.mu.Unlock()
	c.firstBurst(t, p)
	return nil
}

// awaitOrdering blocks the reader until all earlier tasks have ended, if this command or the previous one is ORDERED.
// It returns false where the wait would depend on the initiator, which must first send more Data-Out.
func (c *connection) awaitOrdering(p pdu) bool {
	ordered := p.ATTR() == attributeOrdered
	if !ordered && !c.barrier {
		return true
	}
	if slices.ContainsFunc(c.tasks, func(t *task) bool { return t.receiving }) {
		return false
	}
	c.sendPendingLocked()
	for len(c.tasks) > 0 {
		c.retired.Wait()
	}
	c.barrier = ordered
	return true
}

// withPass runs one step of a task while holding an access.Pass. It skips the step if the task has been aborted. If the
// grant has been removed it aborts the task, so that the initiator sees the connection end and gets no status.
func (t *task) withPass(step func(readOnly bool) scsi.Result) scsi.Result {
	if t.aborted.Load() {
		return scsi.Result{}
	}
	pass := t.c.session.attachment.Enter()
	if pass == nil {
		t.aborted.Store(true)
		return scsi.Result{}
	}
	defer pass.Leave()
	return step(pass.ReadOnly)
}

// The caller of each function below, except runWorker, must hold the connection's mu.

func (t *task) alive() bool { return t.result.Good() && !t.aborted.Load() }

// recordResult stores a result, unless the task has already failed.
func (t *task) recordResult(result scsi.Result) {
	if t.result.Good() {
		t.result = result
	}
}

// dispatch completes a task, or passes it to a worker. The reader calls it once the task has received all of its
// Data-Out.
func (c *connection) dispatch(t *task) {
	switch {
	case c.throttle(t):
	case !t.alive() || t.Kind == scsi.KindWrite || t.Kind == scsi.KindFlush:
		c.release(t)
	case t.Kind == scsi.KindRead && c.readCached(t):
	default:
		c.workers.Start(t.work)
	}
}

// runWorker does the blocking part of a read, or all of a command of KindOther.
func (t *task) runWorker() {
	c := t.c
	defer c.workers.Done()
	if t.Kind == scsi.KindRead {
		c.readFromDisk(t)
	} else {
		c.execute(t)
	}
}

// release drops one reference to a task. After the last, the task responds, or first waits for a flush.
func (c *connection) release(t *task) {
	if t.refs--; t.refs > 0 {
		return
	}
	if t.alive() && c.session.nexus.NeedsFlush(&t.Command) {
		c.flusher.waiting = append(c.flusher.waiting, t)
		return
	}
	c.respond(t)
}

// respond ends a task with a SCSI Response, unless it has been aborted.
func (c *connection) respond(t *task) {
	if t.aborted.Load() {
		c.retire(t)
		t.recycle()
		return
	}
	h := newHeader(opSCSIResponse, flagFinal, t.tag)
	h.setDataSN(t.sentPDUs)
	var segment [2 + scsi.MaxSenseBytes]byte
	sense := c.session.nexus.AppendSense(segment[:2], t.result)
	be.PutUint16(sense, uint16(len(sense)-2))
	if len(sense) == 2 {
		sense = nil
	}
	c.complete(t, &h)
	c.out.put(&h, sense)
	t.recycle()
}

// complete retires a task, and puts its status and residual count in its final header (RFC 7143, 11.4.5).
func (c *connection) complete(t *task, h *header) {
	h.setStatus(byte(t.result.Status))
	offered, moved := t.DataOutBytes, min(t.Length, t.DataOutBytes)
	if t.Kind == scsi.KindRead || t.hasDataIn {
		offered, moved = t.DataInBytes, t.sent
	} else if !t.result.Good() {
		moved = 0
	}
	if expected := t.DataInBytes + t.DataOutBytes; t.Length > offered {
		h.setFlags(flagOverflow)
		h.setResidualCount(t.Length - offered)
	} else if moved < expected {
		h.setFlags(flagUnderflow)
		h.setResidualCount(expected - moved)
	}
	op := t.op()
	if op != access.OpRead && op != access.OpWrite {
		moved = 0
	}
	c.session.attachment.Count(op, moved, t.started, t.result.Fault())
	c.retire(t)
	c.numbering.stamp(h, true)
}

func (t *task) op() access.Op {
	switch {
	case t.Kind == scsi.KindFlush:
		return access.OpFlush
	case t.Kind == scsi.KindRead:
		return access.OpRead
	case t.Kind == scsi.KindWrite && t.Modifies():
		return access.OpWrite
	}
	return access.OpOther
}

func (c *connection) retire(t *task) {
	c.tasks.remove(t)
	if !t.immediate {
		c.numbering.retire(c.session.wantedWindow())
	}
	c.retired.Broadcast()
}
