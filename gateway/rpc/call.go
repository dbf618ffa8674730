package rpc

import (
	"sync"

	"stowage.dev/stowage/gateway/throttle"
	"stowage.dev/stowage/gateway/wire"
	"stowage.dev/stowage/store"
)

// Program serves one version of an RPC program. Its type must be comparable.
type Program interface {
	// Serve runs on the connection's reader, and must not block. It writes the results to call.Reply, or
	// calls Defer or Reject. The reply is sent when it returns.
	Serve(call *Call)
	// Closed is called once for every connection, after its last call has ended.
	Closed(conn *Conn)
}

// Task is the part of a call that may block. Exactly one of its methods is called, even if the connection
// has closed. The reply is sent when that returns, unless it calls Defer again.
type Task interface {
	// Run carries on where Serve left off.
	Run(call *Call)
	// Refuse is called instead if the volume hangs. It tells the client to try again, and must not block.
	Refuse(call *Call)
}

// Work describes a deferred call to the workers.
type Work struct {
	Volume     store.ID // The volume whose limits apply. It must exist; work for no volume uses the zero ID.
	ReplyBytes int      // About how large the reply may get, if above a few KiB.

	// RarelyBlocks says that the task seldom blocks, like a buffered write or a read of cached attributes. The
	// reader then runs it, and is replaced if it does block. Never set it for a sync.
	RarelyBlocks bool
	// Alone says that the client has no other call in flight. Nothing then waits for the reader, so even a sync starts
	// there, which saves waking a worker.
	Alone bool
}

// Call is one request and its reply. The Call, and every slice read from Args, is valid until the reply
// is sent, also across Defer.
type Call struct {
	Procedure
	Conn    *Conn
	XID     uint32
	Cred    Cred
	Machine []byte // What an AUTH_SYS client calls itself.
	Size    int    // Of the whole request, without record marks.

	Args  Reader
	Reply Writer // Starts with the header of a successful reply.

	record   *wire.Buffer // Holds the request. Nil once a delayed call has copied it.
	reserved int          // Its part of the connection's account.
	job      wire.Job
	task     Task // Set by Defer.
	work     Work
	onReader bool
	dropped  bool

	taskDelay, replyDelay throttle.Delay
	replyDone             func()
}

var calls = sync.Pool{New: func() any { return new(Call) }}

// Defer has task carry on with the call once Serve, or the current task, has returned.
func (c *Call) Defer(work Work, task Task) { c.work, c.task = work, task }

// Results returns what the program has written to Reply. It is valid until the next write.
func (c *Call) Results() []byte { return c.Reply.Bytes()[markBytes+ReplyHeaderBytes:] }

// Reject replaces the reply with an error of the RPC layer.
func (c *Call) Reject(stat AcceptStat) { c.accept(stat) }

// deny replaces the reply with a refusal of the caller's credential.
func (c *Call) deny(stat authStat) {
	c.beginReply(msgDenied)
	c.Reply.Uint32(authError)
	c.Reply.Uint32(uint32(stat))
}

func (c *Call) beginReply(stat uint32) {
	c.Reply.Truncate(markBytes)
	c.Reply.Uint32(c.XID)
	c.Reply.Uint32(msgReply)
	c.Reply.Uint32(stat)
}

func (c *Call) accept(stat AcceptStat) {
	c.beginReply(msgAccepted)
	writeNoVerifier(&c.Reply)
	c.Reply.Uint32(uint32(stat))
}

// route reads the rest of the header and serves the call. It returns false if the header is cut short.
func (c *Call) route() bool {
	r := &c.Args
	if version := r.Uint32(); version != rpcVersion {
		c.beginReply(msgDenied)
		c.Reply.Uint32(rpcMismatch)
		c.Reply.Uint32(rpcVersion)
		c.Reply.Uint32(rpcVersion)
		return r.Err() == nil
	}
	c.Procedure = Procedure{Program: r.Uint32(), Version: r.Uint32(), Proc: r.Uint32()}
	stat := c.readAuth()
	if r.Err() != nil {
		return false
	}
	if stat != authOK {
		c.deny(stat)
		return true
	}
	switch program, low, high := c.Conn.server.find(c.Procedure); {
	case program != nil:
		c.accept(success)
		program.Serve(c)
	case low <= high:
		c.accept(progMismatch)
		c.Reply.Uint32(low)
		c.Reply.Uint32(high)
	default:
		c.accept(progUnavail)
	}
	return true
}

func (c *Call) readAuth() authStat {
	r := &c.Args
	flavor, body := Flavor(r.Uint32()), NewReader(r.Opaque(MaxRecordBytes))
	r.Uint32() // Neither flavor has a use for the verifier.
	if len(r.Opaque(MaxRecordBytes)) > maxAuthBytes {
		return authBadVerf
	}
	switch {
	case len(body.Rest()) > maxAuthBytes:
	case flavor == AuthNone:
		c.Cred = Cred{UID: Nobody, GID: Nobody}
		return authOK
	case flavor == AuthSys:
		if c.Machine = c.Cred.ReadAuthSys(&body); body.Err() == nil {
			return authOK
		}
	}
	return authBadCred
}

// prepareJob describes the deferred call to the workers.
func (c *Call) prepareJob() *wire.Job {
	c.job = wire.Job{Task: (*job)(c), Volume: c.work.Volume, Owner: c.Conn.account, Bytes: c.Size + c.work.ReplyBytes}
	return &c.job
}

// job is a deferred Call as the workers see it.
type job Call

func (j *job) Run()    { (*Call)(j).resume(Task.Run) }
func (j *job) Refuse() { (*Call)(j).resume(Task.Refuse) }

func (c *Call) resume(step func(Task, *Call)) {
	conn, task := c.Conn, c.task
	c.task = nil
	conn.account.Release(c.reserved)
	c.reserved = 0
	step(task, c)
	if !c.taskDelay.IsZero() {
		conn.submitLater(c)
		return
	}
	if c.task != nil {
		c.onReader, c.reserved = false, c.Size+c.work.ReplyBytes
		conn.account.Charge(c.reserved)
		conn.server.workers.Submit(c.prepareJob())
		return
	}
	send := conn.outbox.Post
	if last := conn.unanswered.Add(-1) == 0; c.onReader {
		send = conn.outbox.Enqueue
	} else if last {
		send = conn.outbox.PostLast
	}
	if !c.replyDelay.IsZero() {
		conn.replyLater(c)
	} else if reply := c.finish(); reply != nil {
		send(reply)
	}
	conn.deferred.Done()
}

// finish frees the call, and returns its reply unless that was dropped.
func (c *Call) finish() *wire.Buffer {
	reply := c.Reply.endRecord()
	if c.dropped {
		reply.Release()
		reply = nil
	}
	c.releaseRecord()
	c.Conn.account.Release(c.reserved)
	*c = Call{}
	calls.Put(c)
	return reply
}
