package nfs4

const maxTestedStateIDs = 1024

// stateIDOps holds the operations on stateids of any kind.
type stateIDOps struct {
	server *Server
	req    *request
	args   *arguments
	reply  *results
	fh     *filehandles
	place  *placement
}

// testStateID is TEST_STATEID: RFC 8881, 18.48.
func (o *stateIDOps) testStateID() status {
	count := o.args.Count(maxTestedStateIDs)
	o.reply.Uint32(uint32(count))
	o.server.mu.Lock()
	defer o.server.mu.Unlock()
	for range count {
		_, _, result := o.req.client.find(o.args.stateID())
		o.reply.Uint32(uint32(result))
	}
	if o.args.malformed() {
		return errBadXDR
	}
	return nfsOK
}

// freeStateID is FREE_STATEID: RFC 8881, 18.38.
func (o *stateIDOps) freeStateID() status {
	id := o.fh.current.resolve(o.args.stateID())
	if o.args.malformed() {
		return errBadXDR
	}
	var freed released
	defer o.server.release(&freed)
	o.server.mu.Lock()
	defer o.server.mu.Unlock()
	_, lock, result := o.req.client.find(id)
	switch {
	case result == errAdminRevoked:
		delete(o.req.client.revoked, id.other)
	case result != nfsOK:
		return result
	case lock == nil || len(lock.ranges) > 0:
		return errLocksHeld
	case !o.place.canRun(lock.file.handle.Volume(), rarelyBlocks, 0):
		return wouldBlock
	default:
		o.server.dropLockLocked(lock, &freed)
	}
	return nfsOK
}
