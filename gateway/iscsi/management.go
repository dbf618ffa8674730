package iscsi

import "slices"

// The functions of task management (RFC 7143, 11.5.1).
const (
	functionAbortTask        = 1
	functionAbortTaskSet     = 2
	functionClearTaskSet     = 4
	functionLogicalUnitReset = 5
	functionTargetWarmReset  = 6
	functionTargetColdReset  = 7
	functionTaskReassign     = 8
)

// Their responses (11.6.1).
const (
	functionComplete         = 0
	taskDoesNotExist         = 1
	lunDoesNotExist          = 2
	reassignmentNotSupported = 4
	functionNotSupported     = 5
	authorizationFailed      = 6
	functionRejected         = 255
)

// maxManaging is how many functions of one session may wait for their tasks at once.
const maxManaging = commandWindow

// manageTasks starts a task management function. Its response leaves only when the tasks that it aborts can
// no longer touch the disk.
func (c *connection) manageTasks(p pdu) {
	h := newHeader(opTaskManagementResponse, flagFinal, p.InitiatorTaskTag())
	function := p.Function()
	c.mu.Lock()
	defer c.mu.Unlock()
	if response := c.abortFor(p); response != functionComplete {
		h.setResponse(response)
		c.replyLocked(&h, nil)
		return
	}
	c.managing++
	c.workers.Go(func() {
		if function >= functionLogicalUnitReset {
			c.nexus.ResetUnit() // A target has one unit, so all resets are alike.
		}
		c.mu.Lock()
		for slices.ContainsFunc(c.tasks, func(t *task) bool { return t.aborted.Load() }) {
			c.retired.Wait()
		}
		c.managing--
		c.replyLocked(&h, nil)
		c.out.flush()
		c.mu.Unlock()
		if function == functionTargetColdReset {
			c.server.closeConnections(func(other *connection) bool { return other.key.volume == c.key.volume })
		}
	})
}

// abortFor aborts the session's own tasks that a function names, and returns the function's response.
func (c *connection) abortFor(p pdu) byte {
	function := p.Function()
	switch {
	case c.managing == maxManaging:
		return functionRejected
	case function <= functionLogicalUnitReset && p.LUN() != 0:
		return lunDoesNotExist
	}
	switch function {
	case functionAbortTask:
		return c.abortTask(p)
	case functionAbortTaskSet, functionClearTaskSet: // Each nexus has a task set of its own.
	case functionLogicalUnitReset, functionTargetWarmReset, functionTargetColdReset:
		if !c.mayWrite() { // A reader must not end the commands or the reservation of a writer.
			return authorizationFailed
		}
	case functionTaskReassign:
		return reassignmentNotSupported
	default:
		return functionNotSupported
	}
	c.abortTasks(func(*task) bool { return true })
	return functionComplete
}

func (c *connection) mayWrite() bool {
	pass := c.attachment.Enter()
	if pass == nil {
		return false
	}
	defer pass.Leave()
	return !pass.ReadOnly
}

func (c *connection) abortTask(p pdu) byte {
	switch named := c.findTask(p.ReferencedTaskTag()); {
	case named != nil:
		c.abortTasks(func(t *task) bool { return t == named })
	case p.RefCmdSN() == c.expCmdSN && c.inWindow(c.expCmdSN) && precedes(c.expCmdSN, p.CmdSN()):
		// The initiator numbered the command and never sent it. It counts as received (11.5.1).
		c.expCmdSN++
		c.maxCmdSN++
	default:
		return taskDoesNotExist
	}
	return functionComplete
}

// abortTasks is for the reader alone, and needs mu. A task that has workers retires when they are done.
func (c *connection) abortTasks(selected func(*task) bool) {
	for _, t := range slices.Clone(c.tasks) {
		if !selected(t) {
			continue
		}
		t.aborted.Store(true)
		if t.receiving {
			t.receiving = false
			c.release(t)
		}
	}
}
