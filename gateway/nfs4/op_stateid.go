package nfs4

import "stowage.dev/stowage/store/tree"

const maxTestedStateIDs = 1024

func (c *compound) stateID() stateID {
	id := stateID{seqid: c.args.Uint32()}
	copy(id.other[:], c.args.Fixed(otherSize))
	return id
}

// writeStateID writes the stateid that an operation returns, which becomes the current one.
func (c *compound) writeStateID(id stateID) {
	c.current.stateID, c.current.hasState = id, true
	c.reply.Uint32(id.seqid)
	c.reply.Fixed(id.other[:])
}

// resolve replaces the stand-in for the current stateid. Where there is none, it stays, and matches no state.
func (p *position) resolve(id stateID) stateID {
	if id == currentStateID && p.hasState {
		return p.stateID
	}
	return id
}

// stateLocked is client.find for state on the file at p.
func (c *compound) stateLocked(p *position, id stateID) (*openState, *lockState, status) {
	open, lock, result := c.client.find(p.resolve(id))
	if result == nfsOK && open.file.handle != p.handle {
		return nil, nil, errBadStateID
	}
	return open, lock, result
}

// fileFor returns a descriptor for I/O under a stateid. The caller must release it. With an open's
// descriptor it neither blocks nor allocates.
func (c *compound) fileFor(p *position, id stateID, access share) (*sharedFile, status) {
	if id == anonymousStateID || id == bypassStateID {
		return c.openStateless(p.handle, access)
	}
	var file *sharedFile
	c.mu.Lock()
	open, _, result := c.stateLocked(p, id)
	switch {
	case result != nfsOK:
	case open.access&access == 0:
		result = errOpenMode
	case access == shareRead:
		file = open.reader.hold()
	default:
		file = open.writer.hold()
	}
	c.mu.Unlock()
	// A client's cache may have to read the rest of a page that it writes: RFC 8881, 9.1.2.
	if result == errOpenMode && access == shareRead {
		return c.openStateless(p.handle, access)
	}
	return file, result
}

// openStateless opens a file for one operation, if neither a reservation nor the mode forbids it.
func (c *compound) openStateless(handle tree.Handle, access share) (*sharedFile, status) {
	if !c.canRun(rarelyBlocks, 0) {
		return nil, wouldBlock
	}
	if c.inGrace(c.current.mount) {
		return nil, errGrace
	}
	file, err := c.tree.Open(c.caller, handle, openMode(access)|tree.OwnerOverride)
	if err != nil {
		return nil, statusOf(err)
	}
	c.mu.Lock()
	free := c.clearSharesLocked(handle, access, 0)
	c.mu.Unlock()
	if !free {
		file.Close()
		return nil, errLocked
	}
	return newShared(file), nfsOK
}

// testStateID is TEST_STATEID: RFC 8881, 18.48.
func (c *compound) testStateID() status {
	count := c.args.Count(maxTestedStateIDs)
	c.reply.Uint32(uint32(count))
	c.mu.Lock()
	defer c.mu.Unlock()
	for range count {
		_, _, result := c.client.find(c.stateID())
		c.reply.Uint32(uint32(result))
	}
	if c.malformed() {
		return errBadXDR
	}
	return nfsOK
}

// freeStateID is FREE_STATEID: RFC 8881, 18.38.
func (c *compound) freeStateID() status {
	id := c.current.resolve(c.stateID())
	if c.malformed() {
		return errBadXDR
	}
	var freed released
	defer c.release(&freed)
	c.mu.Lock()
	defer c.mu.Unlock()
	_, lock, result := c.client.find(id)
	switch {
	case result == errAdminRevoked:
		delete(c.client.revoked, id.other)
	case result != nfsOK:
		return result
	case lock == nil || len(lock.ranges) > 0:
		return errLocksHeld
	case !c.canRunOn(lock.file.handle.Volume(), rarelyBlocks, 0):
		return wouldBlock
	default:
		c.dropLockLocked(lock, &freed)
	}
	return nfsOK
}
