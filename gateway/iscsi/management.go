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

// The responses of task management (RFC 7143, 11.6.1).
const (
	functionComplete         = 0
	taskDoesNotExist         = 1
	lunDoesNotExist          = 2
	reassignmentNotSupported = 4
	functionNotSupported     = 5
	authorizationFailed      = 6
	functionRejected         = 255
)

// maxPendingTMFs is how many task management functions of one session may wait for their tasks at once.
const maxPendingTMFs = commandWindow

// manageTasks starts a task management function. The response is sent only when the aborted tasks can no longer access
// the disk.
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
	c.pendingTMFs++
	c.workers.Go(func() {
		if function >= functionLogicalUnitReset {
			c.session.nexus.ResetUnit() // A target has one unit, so all resets are alike.
		}
		c.mu.Lock()
		for slices.ContainsFunc(c.tasks, func(t *task) bool { return t.aborted.Load() }) {
			c.retired.Wait()
		}
		c.pendingTMFs--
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
	case c.pendingTMFs == maxPendingTMFs:
		return functionRejected
	case function <= functionLogicalUnitReset && p.LUN() != 0:
		return lunDoesNotExist
	}
	switch function {
	case functionAbortTask:
		return c.abortTask(p)
	case functionAbortTaskSet, functionClearTaskSet: // Each nexus has a task set of its own.
	case functionLogicalUnitReset, functionTargetWarmReset, functionTargetColdReset:
		if !c.session.mayWrite() { // A read-only client must not end a writer's commands or reservation.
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

func (c *connection) abortTask(p pdu) byte {
	expected := c.numbering.expCmdSN
	switch named := c.tasks.find(p.ReferencedTaskTag()); {
	case named != nil:
		c.abortTasks(func(t *task) bool { return t == named })
	case p.RefCmdSN() == expected && c.numbering.inWindow(expected) && precedes(expected, p.CmdSN()):
		// The initiator numbered the command and never sent it. It counts as received (11.5.1).
		c.numbering.receive(false)
	default:
		return taskDoesNotExist
	}
	return functionComplete
}

// abortTasks aborts the selected tasks. Only the reader calls it, with mu held. A task that has workers is retired when
// they have finished.
func (c *connection) abortTasks(selected func(*task) bool) {
	for _, t := range slices.Clone(c.tasks) {
		if !selected(t) {
			continue
		}
		t.aborted.Store(true)
		if t.endDelay != nil {
			t.endDelay()
		}
		if t.receiving {
			t.receiving = false
			c.release(t)
		}
	}
}
