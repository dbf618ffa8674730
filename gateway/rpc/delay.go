package rpc

import (
	"bytes"
	"time"

	"stowage.dev/stowage/gateway/throttle"
)

// accountRetry is how often a call whose delay is over looks for space in its connection's account.
const accountRetry = 5 * time.Millisecond

// DelayTask makes the task that is passed to Defer wait for a volume's limits. Slices that were read from Args before
// are invalid once the task runs. A zero delay changes nothing.
func (c *Call) DelayTask(delay throttle.Delay) { c.taskDelay = delay }

// DelayReply makes the reply wait for a volume's limits. If the delay is not zero and done is not nil, done is called
// just before the reply is sent.
func (c *Call) DelayReply(delay throttle.Delay, done func()) { c.replyDelay, c.replyDone = delay, done }

// chargeDelayed counts a delayed call's memory against the account only if it is unusually much. The limiter bounds the
// number of delayed calls, and they must not stop the reader, which serves other volumes too.
func (c *Conn) chargeDelayed(size int) (charged int) {
	if size <= callOverheadBytes {
		return 0
	}
	c.account.Charge(size)
	return size
}

// submitLater frees the request's buffer, and submits a deferred call to the workers once its delay is over.
func (c *Conn) submitLater(call *Call) {
	delay := call.taskDelay
	call.Args, call.Machine = NewReader(bytes.Clone(call.Args.Rest())), bytes.Clone(call.Machine)
	call.releaseRecord()
	c.account.Release(call.reserved)
	call.taskDelay, call.onReader, call.reserved = throttle.Delay{}, false, 0
	charged := c.chargeDelayed(len(call.Args.Rest()) + call.Reply.Len())
	delay.Then(c.open, func() {
		c.account.Release(charged)
		call.reserved = callOverheadBytes + call.work.ReplyBytes
		// Only the reader may wait in Reserve. Without a wait, a peer that doesn't read could pile up replies.
		for !c.account.TryReserve(call.reserved) {
			if c.open.Err() != nil {
				c.account.Charge(call.reserved)
				break
			}
			time.Sleep(accountRetry)
		}
		c.server.workers.Submit(call.prepareJob())
	})
}

// replyLater frees a call, and sends its reply once its delay is over.
func (c *Conn) replyLater(call *Call) {
	delay, done := call.replyDelay, call.replyDone
	charged := c.chargeDelayed(call.Reply.Len())
	reply := call.finish()
	c.deferred.Add(1)
	delay.Then(c.open, func() {
		defer c.deferred.Done()
		c.account.Release(charged)
		if done != nil {
			done()
		}
		c.outbox.Post(reply)
	})
}

func (c *Call) releaseRecord() {
	if c.record != nil {
		c.record.Release()
		c.record = nil
	}
}
