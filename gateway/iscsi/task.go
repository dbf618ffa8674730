package iscsi

import (
	"slices"
	"sync"
	"sync/atomic"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/scsi"
)

// maxImmediateTasks bounds the commands that pass the window by.
const maxImmediateTasks = 8

const attributeOrdered = 2

// task is a SCSI command on its way through a connection.
type task struct {
	taskState
	work     func() // Bound once, so that no start allocates.
	gathered []byte // The parameters so far, or the start of a block whose rest is in the next PDU.
}

type taskState struct {
	scsi.Command
	c         *connection
	tag       uint32
	immediate bool
	started   access.Moment
	aborted   atomic.Bool // It does no more, and gets no response.

	// Only the reader uses these.
	receiving   bool // A sequence of Data-Out is open.
	received    int
	burstEnd    int
	transferTag uint32
	nextDataSN  uint32 // Of Data-Out.

	// The connection's mu guards these.
	holds    int // The reader's, and one for each worker. Whoever lets go of the last completes the task.
	result   scsi.Result
	sent     int    // Bytes of Data-In.
	reported bool   // It is of KindOther and has Data-In, of Length bytes.
	sentPDUs uint32 // Data-In and R2T PDUs.
}

var taskPool sync.Pool

func (c *connection) newTask(p pdu) *task {
	t, ok := taskPool.Get().(*task)
	if !ok {
		t = new(task)
		t.work = t.runWorker
	}
	t.c, t.tag, t.immediate, t.started, t.holds = c, p.InitiatorTaskTag(), p.Immediate(), access.Now(), 1
	t.CDB, t.LUN = p.CDB(), p.LUN()
	if p.has(flagWrite) {
		t.DataOutBytes = p.ExpectedDataTransferLength()
	} else if p.has(flagRead) {
		t.DataInBytes = p.ExpectedDataTransferLength()
	}
	return t
}

func (t *task) recycle() {
	t.taskState, t.gathered = taskState{}, t.gathered[:0]
	taskPool.Put(t)
}

func (c *connection) findTask(tag uint32) *task {
	for _, t := range c.tasks {
		if t.tag == tag {
			return t
		}
	}
	return nil
}

// command starts a SCSI command.
func (c *connection) command(p pdu) error {
	if fault := c.parameters.checkUnsolicited(p); fault != "" {
		return c.violation(p, fault)
	}
	c.mu.Lock()
	inTurn := c.awaitTurn(p)
	if c.findTask(p.InitiatorTaskTag()) != nil {
		c.mu.Unlock()
		return c.violation(p, "a task tag that is in use")
	}
	if p.Immediate() && c.immediateTasks() == maxImmediateTasks {
		c.mu.Unlock()
		c.reject(p, rejectTooManyImmediate)
		return nil
	}
	t := c.newTask(p)
	c.tasks = append(c.tasks, t)
	t.result = scsi.Busy
	if inTurn {
		t.result = t.admitted(func(readOnly bool) scsi.Result { return c.nexus.Begin(&t.Command, readOnly) })
	}
	if !p.has(flagWrite) {
		c.proceed(t)
		c.mu.Unlock()
		return nil
	}
	c.mu.Unlock()
	c.firstBurst(t, p)
	return nil
}

func (c *connection) immediateTasks() (count int) {
	for _, t := range c.tasks {
		if t.immediate {
			count++
		}
	}
	return count
}

// awaitTurn holds the reader until an ORDERED command, or the one after it, is alone. It reports false if
// that would take the initiator's help: more Data-Out, or its word that it has read the pages on loan.
func (c *connection) awaitTurn(p pdu) bool {
	if c.lent && precedes(c.lentStatSN, p.ExpStatSN()) {
		c.lent = false
	}
	ordered := p.ATTR() == attributeOrdered
	if !ordered && !c.barrier {
		return true
	}
	if c.lent && p.has(flagWrite) || slices.ContainsFunc(c.tasks, func(t *task) bool { return t.receiving }) {
		return false
	}
	c.catchUpLocked()
	for len(c.tasks) > 0 {
		c.retired.Wait()
	}
	c.barrier = ordered
	return true
}

// admitted runs one step of a task inside the fence. It skips the step of a task that has been aborted, and
// aborts one whose grant is gone: the initiator must see no status for it, only the end of the connection.
func (t *task) admitted(step func(readOnly bool) scsi.Result) scsi.Result {
	if t.aborted.Load() {
		return scsi.Result{}
	}
	pass := t.c.attachment.Enter()
	if pass == nil {
		t.aborted.Store(true)
		return scsi.Result{}
	}
	defer pass.Leave()
	return step(pass.ReadOnly)
}

// The functions from here on need the connection's mu, apart from runWorker.

func (t *task) alive() bool { return t.result.Good() && !t.aborted.Load() }

// note keeps a task's first failure.
func (t *task) note(result scsi.Result) {
	if t.result.Good() {
		t.result = result
	}
}

// proceed is the reader's last step with a task, which has all the Data-Out that it is going to get.
func (c *connection) proceed(t *task) {
	switch {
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

// release lets go of one hold on a task.
func (c *connection) release(t *task) {
	if t.holds--; t.holds > 0 {
		return
	}
	if t.alive() && c.nexus.NeedsFlush(&t.Command) {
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
	sense := c.nexus.AppendSense(segment[:2], t.result)
	be.PutUint16(sense, uint16(len(sense)-2))
	if len(sense) == 2 {
		sense = nil
	}
	c.conclude(t, &h)
	c.out.put(&h, sense)
	t.recycle()
}

// conclude retires a task, and puts its status and residual in the header that ends it (RFC 7143, 11.4.5).
func (c *connection) conclude(t *task, h *header) {
	h.setStatus(byte(t.result.Status))
	offered, moved := t.DataOutBytes, min(t.Length, t.DataOutBytes)
	if t.Kind == scsi.KindRead || t.reported {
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
	c.attachment.Count(op, moved, t.started, t.result.Fault())
	c.retire(t)
	c.stamp(h, true)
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
	i, last := slices.Index(c.tasks, t), len(c.tasks)-1
	c.tasks[i], c.tasks[last] = c.tasks[last], nil
	c.tasks = c.tasks[:last]
	if !t.immediate {
		c.maxCmdSN++
	}
	c.retired.Broadcast()
}
