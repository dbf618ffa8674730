package nfs4

import (
	"sync"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/tree"
)

const (
	failureBytes     = 12      // The longest result of an operation that was refused.
	smallResultBytes = 96      // Enough for the result of any operation that changes something.
	freeReplyBytes   = 4 << 10 // A reply this small need not be counted against the workers' memory.
)

// blocking says how long an operation may block, which decides where its compound runs. Each level allows all that
// the one before does.
type blocking uint8

const (
	neverBlocks  blocking = iota // Runs on the connection's reader, and makes no system call that could wait.
	rarelyBlocks                 // Runs on the reader, which is replaced if a system call does wait.
	mayBlock                     // Runs on a worker: syncs, and reads that miss the cache.
)

// position is the current or the saved filehandle, with its stateid: RFC 8881, 16.2.3.1.
type position struct {
	set      bool
	mount    *mount // Nil at the server's root.
	handle   tree.Handle
	stateID  stateID
	hasState bool
}

// compound is one COMPOUND call under way: RFC 8881, 16.2.
type compound struct {
	*Server
	call  *rpc.Call
	args  *rpc.Reader
	reply *rpc.Writer
	start access.Moment

	minor                   uint32
	count, done             uint32 // Operations in all, and those with a result.
	argsBytes               int
	statusAt, resultCountAt int // Positions in the reply.

	level   blocking
	work    rpc.Work
	refused bool // The volume hangs, so the next operation is to get NFS4ERR_DELAY.

	throttling throttling

	session    *session // Set by SEQUENCE, as are the next four.
	client     *client
	slot       *slot
	cacheThis  bool
	replyLimit int

	current, saved position
	attr           tree.Attr // Of the current file, as an earlier operation saw it.
	hasAttr        bool
	unmetered      *mount // The last one used, until an operation counts the call.

	rights access.Rights // These three are valid while an operation is inside the current volume's fence.
	caller tree.Caller
	tree   *tree.Tree
}

var compounds = sync.Pool{New: func() any { return new(compound) }}

func (s *Server) serveCompound(call *rpc.Call) {
	tag, minor, count := call.Args.Opaque(opaqueLimit), call.Args.Uint32(), call.Args.Uint32()
	if call.Args.Err() != nil {
		call.Reject(rpc.GarbageArgs)
		return
	}
	c := compounds.Get().(*compound)
	c.Server, c.call, c.args, c.reply, c.start = s, call, &call.Args, &call.Reply, access.Now()
	c.minor, c.count, c.argsBytes, c.replyLimit = minor, count, len(call.Args.Rest()), maxMessageBytes
	c.statusAt = c.reply.Placeholder()
	c.reply.Opaque(tag)
	c.resultCountAt = c.reply.Placeholder()
	if minor != 1 && minor != 2 {
		c.finish(errMinorVersMismatch)
		return
	}
	c.Run(call)
}

// Run implements [rpc.Task]. It evaluates operations until one fails or must be deferred.
func (c *compound) Run(call *rpc.Call) {
	result := nfsOK
	for result == nfsOK && c.done < c.count {
		result = c.step()
	}
	if result == wouldBlock {
		call.Defer(c.work, c)
		return
	}
	c.finish(result)
}

// Refuse implements [rpc.Task].
func (c *compound) Refuse(call *rpc.Call) {
	c.refused = true
	c.Run(call)
}

// step evaluates the next operation and writes its result.
func (c *compound) step() status {
	args, resultAt := *c.args, c.reply.Len()
	code := opcode(c.args.Uint32())
	if c.args.Err() != nil {
		return errBadXDR
	}
	if code < opAccess || code > opRemoveXattr || code > opReclaimComplete && c.minor == 1 {
		code = opIllegal
	}
	c.reply.Uint32(uint32(code))
	statusAt := c.reply.Placeholder()
	bodyAt := c.reply.Len()

	result := c.evaluate(code)
	switch {
	case result == replayed:
		return result
	case result == wouldBlock:
		*c.args = args
		c.reply.Truncate(resultAt)
		return result
	case (result == nfsOK || result == errDenied) && c.replySpace() < 0:
		result = c.tooBig()
	}
	c.done++
	if result != nfsOK {
		c.reply.SetUint32(statusAt, uint32(result))
		if result != errDenied { // The one error that comes with a body.
			c.reply.Truncate(bodyAt)
		}
		if code == opSetattr {
			bitmap{}.write(c.reply)
		}
	}
	return result
}

func (c *compound) evaluate(code opcode) status {
	if code == opIllegal {
		return errOpIllegal
	}
	op := &operations[code]
	switch {
	case c.done == 0 && op.traits&sessionless != 0 && c.count > 1:
		return errNotOnlyOp
	case c.done == 0 && op.traits&sessionless == 0 && code != opSequence:
		return errOpNotInSession
	case c.slot != nil && c.slot.retried:
		return errRetryUncachedRep
	case op.run == nil:
		return errNotSupp
	case c.refused:
		return errDelay
	case op.traits&(modifies|changesState) != 0 && c.replySpace() < smallResultBytes:
		return c.tooBig() // Refuse before making the change, since the client would never learn its result.
	case op.traits&onFile == 0:
		return op.run(c)
	case !c.current.set:
		return errNoFileHandle
	case c.current.mount != nil:
		if result := c.throttle(code); result != nfsOK {
			return result
		}
		return c.fenced(op)
	case op.atRoot != nil:
		return op.atRoot(c)
	case op.traits&modifies != 0:
		return errROFS
	}
	return errIsDir
}

// fenced runs an operation inside the volume's fence, with the client's current rights.
func (c *compound) fenced(op *operation) status {
	m := c.current.mount
	if !c.canRun(op.blocking, 0) {
		return wouldBlock
	}
	if result := c.identify(); result != nfsOK {
		return result
	}
	pass := m.attachment.Enter()
	if pass == nil {
		return c.fencedStatus(m)
	}
	defer pass.Leave()
	switch {
	case !pass.AdmitsPort(c.call.Conn.RemoteAddr().Port()):
		return errAccess
	case op.traits&modifies != 0 && pass.ReadOnly:
		return errROFS
	case op.traits&modifies != 0:
		c.hasAttr = false
	}
	c.rights, c.tree = pass.Rights, m.attachment.Tree
	if pass.RootSquash {
		c.caller = c.caller.Squashed()
	}
	return op.run(c)
}

// fencedStatus returns the status for a request whose attachment has ended.
func (c *compound) fencedStatus(m *mount) status {
	if _, err := m.volume.Export().Admit(m.attachment.Client); err != nil {
		return refusalStatus(err)
	}
	return errDelay
}

// canRun reports whether the compound already runs where it may block as much as needed on the current volume. If not,
// it prepares to move there, and the operation must return wouldBlock without having changed anything.
func (c *compound) canRun(needed blocking, replyBytes int) bool {
	if needed == neverBlocks {
		return true
	}
	var volume store.ID
	if c.current.mount != nil {
		volume = c.current.handle.Volume()
	}
	return c.canRunOn(volume, needed, replyBytes)
}

func (c *compound) canRunOn(volume store.ID, needed blocking, replyBytes int) bool {
	if c.level >= needed && c.work.Volume == volume && replyBytes <= c.work.ReplyBytes+freeReplyBytes {
		return true
	}
	if c.level != neverBlocks {
		needed = mayBlock // It can't go back to the reader.
	}
	c.level, c.work = needed, rpc.Work{Volume: volume, ReplyBytes: replyBytes, RarelyBlocks: needed == rarelyBlocks}
	return false
}

// replySpace returns how many more bytes the current result may take.
func (c *compound) replySpace() int {
	space := c.replyLimit - rpc.ReplyHeaderBytes - len(c.call.Results())
	if c.done+1 < c.count {
		space -= failureBytes
	}
	return space
}

func (c *compound) tooBig() status {
	if c.cacheThis && c.replyLimit < int(c.session.fore.maxResponseSize) {
		return errRepTooBigToCache
	}
	return errRepTooBig
}

// moveTo changes the current filehandle. A nil mount means the server's root.
func (c *compound) moveTo(m *mount, handle tree.Handle) {
	c.current = position{set: true, mount: m, handle: handle}
	c.hasAttr = false
	if m != nil {
		c.unmetered = m
	}
}

// moveToSeen is moveTo within the volume, for a file whose attributes have just been read.
func (c *compound) moveToSeen(handle tree.Handle, attr *tree.Attr) {
	c.moveTo(c.current.mount, handle)
	c.attr, c.hasAttr = *attr, true
}

// meter counts the call as one request of this kind on the current volume, and passes its result on.
func (c *compound) meter(kind access.Op, bytes int, result status) status {
	if result != wouldBlock {
		c.current.mount.attachment.Count(kind, bytes, c.start, result == errIO)
		c.unmetered = nil
	}
	return result
}

func (c *compound) finish(result status) {
	if result != replayed {
		c.reply.SetUint32(c.statusAt, uint32(result))
		c.reply.SetUint32(c.resultCountAt, c.done)
	}
	if c.slot != nil {
		c.leaveSlot(result)
	}
	if c.unmetered != nil {
		c.unmetered.attachment.Count(access.OpOther, 0, c.start, result == errIO)
	}
	if c.throttling.holdsSlot {
		c.finishThrottled()
	}
	*c = compound{}
	compounds.Put(c)
}

// malformed reports whether the arguments read so far were bad XDR.
func (c *compound) malformed() bool { return c.args.Err() != nil }

func (c *compound) origin() origin { return originOf(c.call.Conn.RemoteAddr()) }

// name reads a component4. store/tree validates it.
func (c *compound) name() string { return string(c.args.Opaque(maxMessageBytes)) }

func (c *compound) writeChange(change tree.DirChange) {
	c.reply.Bool(change.Atomic)
	c.reply.Uint64(change.Before)
	c.reply.Uint64(change.After)
}
