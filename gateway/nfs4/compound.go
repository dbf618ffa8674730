package nfs4

import (
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store/tree"
)

// volumeAccess is what the fence gives to an operation. It is valid only while that operation runs.
type volumeAccess struct {
	tree   *tree.Tree
	rights access.Rights
	caller tree.Caller
}

// compound evaluates one COMPOUND call: RFC 8881, 16.2. It checks what all operations need, and passes each to its
// family, by the table in operations.go. A family knows only the parts of the call's state that it was given.
type compound struct {
	server *Server

	// The state of the call. finish clears it.
	req     request
	args    arguments
	reply   results
	fh      filehandles
	vol     volumeAccess
	place   placement
	refused bool // The volume hangs, so the next operation is to get NFS4ERR_DELAY.

	// What several operations share.
	sequencer   sequencer
	throttler   throttler
	encoder     attrEncoder
	decoder     attrDecoder
	descriptors descriptorFinder

	// The families of operations.
	clientOps    clientOps
	sessionOps   sessionOps
	handleOps    handleOps
	attrOps      attrOps
	readdirOp    readdirOp
	directoryOps directoryOps
	openOps      openOps
	lockOps      lockOps
	stateIDOps   stateIDOps
	ioOps        ioOps
	xattrOps     xattrOps
}

// newCompound connects the parts of a compound. That is done once, since compounds are reused.
func (s *Server) newCompound() *compound {
	c := &compound{server: s}
	req, args, reply, fh, vol, place := &c.req, &c.args, &c.reply, &c.fh, &c.vol, &c.place
	c.sequencer = sequencer{server: s, req: req, args: args, reply: reply, place: place}
	c.throttler = throttler{server: s, req: req, args: args, reply: reply, fh: fh, place: place}
	c.encoder = attrEncoder{req: req, fh: fh, vol: vol, lease: s.lease}
	c.decoder = attrDecoder{req: req, args: args, fh: fh, vol: vol, place: place, users: s.users}
	c.descriptors = descriptorFinder{server: s, req: req, fh: fh, vol: vol, place: place}
	c.clientOps = clientOps{server: s, req: req, args: args, reply: reply, fh: fh, place: place}
	c.sessionOps = sessionOps{server: s, req: req, args: args, reply: reply}
	c.handleOps = handleOps{server: s, req: req, args: args, reply: reply, fh: fh, vol: vol, place: place}
	c.attrOps = attrOps{
		req: req, args: args, reply: reply, fh: fh, vol: vol, encoder: &c.encoder, decoder: &c.decoder,
		descriptors: &c.descriptors,
	}
	c.readdirOp = readdirOp{
		server: s, req: req, args: args, reply: reply, fh: fh, vol: vol, place: place, encoder: &c.encoder,
	}
	c.directoryOps = directoryOps{server: s, args: args, reply: reply, fh: fh, vol: vol, decoder: &c.decoder}
	c.openOps = openOps{
		server: s, req: req, args: args, reply: reply, fh: fh, vol: vol, place: place, decoder: &c.decoder,
	}
	c.lockOps = lockOps{server: s, req: req, args: args, reply: reply, fh: fh, vol: vol}
	c.stateIDOps = stateIDOps{server: s, req: req, args: args, reply: reply, fh: fh, place: place}
	c.ioOps = ioOps{
		req: req, args: args, reply: reply, fh: fh, vol: vol, place: place, throttler: &c.throttler,
		descriptors: &c.descriptors,
	}
	c.xattrOps = xattrOps{args: args, reply: reply, fh: fh, vol: vol}
	return c
}

func (s *Server) serveCompound(call *rpc.Call) {
	tag, minor, count := call.Args.Opaque(opaqueLimit), call.Args.Uint32(), call.Args.Uint32()
	if call.Args.Err() != nil {
		call.Reject(rpc.GarbageArgs)
		return
	}
	c := s.compounds.Get().(*compound)
	c.req = request{call: call, start: access.Now(), minor: minor}
	c.args = arguments{Reader: &call.Args, totalBytes: len(call.Args.Rest())}
	c.reply = results{Writer: &call.Reply, count: count, limitBytes: maxMessageBytes}
	c.reply.statusAt = c.reply.Placeholder()
	c.reply.Opaque(tag)
	c.reply.countAt = c.reply.Placeholder()
	if minor != 1 && minor != 2 {
		c.finish(errMinorVersMismatch)
		return
	}
	c.Run(call)
}

// Run implements [rpc.Task]. It evaluates operations until one fails or must be deferred.
func (c *compound) Run(call *rpc.Call) {
	result := nfsOK
	for result == nfsOK && c.reply.done < c.reply.count {
		result = c.step()
	}
	if result == wouldBlock {
		call.Defer(c.place.work, c)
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
	args, resultAt := *c.args.Reader, c.reply.Len()
	code := opcode(c.args.Uint32())
	if c.args.Err() != nil {
		return errBadXDR
	}
	if code < opAccess || code > opRemoveXattr || code > opReclaimComplete && c.req.minor == 1 {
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
		*c.args.Reader = args
		c.reply.Truncate(resultAt)
		return result
	case (result == nfsOK || result == errDenied) && c.reply.space() < 0:
		result = c.reply.tooBig()
	}
	c.reply.done++
	if result != nfsOK {
		c.reply.SetUint32(statusAt, uint32(result))
		if result != errDenied { // The one error that comes with a body.
			c.reply.Truncate(bodyAt)
		}
		if code == opSetattr {
			bitmap{}.write(c.reply.Writer)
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
	case c.reply.done == 0 && op.traits&sessionless != 0 && c.reply.count > 1:
		return errNotOnlyOp
	case c.reply.done == 0 && op.traits&sessionless == 0 && code != opSequence:
		return errOpNotInSession
	case c.req.slot != nil && c.req.slot.retried:
		return errRetryUncachedRep
	case op.run == nil:
		return errNotSupp
	case c.refused:
		return errDelay
	case op.traits&(modifies|changesState) != 0 && c.reply.space() < smallResultBytes:
		return c.reply.tooBig() // Refuse before making the change, since the client would never learn its result.
	case op.traits&onFile == 0:
		return op.run(c)
	case !c.fh.current.set:
		return errNoFileHandle
	case c.fh.current.mount != nil:
		if result := c.throttler.admit(code, op.traits); result != nfsOK {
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
	m := c.fh.current.mount
	if !c.place.canRun(c.fh.volumeID(), op.blocking, 0) {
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
	case !pass.AdmitsPort(c.req.call.Conn.RemoteAddr().Port()):
		return errAccess
	case op.traits&modifies != 0 && pass.ReadOnly:
		return errROFS
	case op.traits&modifies != 0:
		c.fh.hasAttr = false
	}
	c.vol.rights, c.vol.tree = pass.Rights, m.attachment.Tree
	if pass.RootSquash {
		c.vol.caller = c.vol.caller.Squashed()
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

// identify sets the caller, with all its groups. It comes before the fence, which must not wait for a lookup.
func (c *compound) identify() status {
	cred := &c.req.call.Cred
	claimed := tree.Caller{UID: cred.UID, GID: cred.GID, Groups: cred.Groups()}
	var ready bool
	if c.vol.caller, ready = c.server.users.CachedCaller(claimed); ready {
		return nfsOK
	}
	// Only a compound that is still on the reader needs to move. Otherwise it would lose the space for its reply.
	if c.place.level != mayBlock && !c.place.canRun(c.fh.volumeID(), mayBlock, 0) {
		return wouldBlock
	}
	if c.vol.caller, ready = c.server.users.Caller(claimed); !ready {
		return errDelay
	}
	return nfsOK
}

func (c *compound) finish(result status) {
	if result != replayed {
		c.reply.SetUint32(c.reply.statusAt, uint32(result))
		c.reply.SetUint32(c.reply.countAt, c.reply.done)
	}
	if c.req.slot != nil {
		c.sequencer.leaveSlot(result)
	}
	if c.fh.unmetered != nil {
		c.fh.unmetered.attachment.Count(access.OpOther, 0, c.req.start, result == errIO)
	}
	c.throttler.finish()
	c.req, c.args, c.reply, c.refused = request{}, arguments{}, results{}, false
	c.fh, c.vol, c.place = filehandles{}, volumeAccess{}, placement{}
	c.server.compounds.Put(c)
}
