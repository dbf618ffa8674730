package nfs4

// openDowngrade is OPEN_DOWNGRADE: RFC 8881, 18.18.
func (c *compound) openDowngrade() status {
	id := c.stateID()
	c.args.Uint32() // seqid
	access, deny := share(c.args.Uint32()&^(wantMask|wantFlags)), share(c.args.Uint32())
	return c.changeOpen(id, func(open *openState, freed *released) status {
		if access == 0 || access&^open.access != 0 || deny&^open.deny != 0 {
			return errInval
		}
		open.setShare(access, deny, nil, freed)
		open.id.advance()
		c.writeStateID(open.id)
		return nfsOK
	})
}

// close is CLOSE: RFC 8881, 18.2. Locks that were taken through the open go with it.
func (c *compound) close() status {
	c.args.Uint32() // seqid
	return c.changeOpen(c.stateID(), func(open *openState, freed *released) status {
		c.dropOpenLocked(open, freed)
		c.writeStateID(invalidStateID)
		return nfsOK
	})
}

// changeOpen runs change on the current file's open, under Server.mu.
func (c *compound) changeOpen(id stateID, change func(*openState, *released) status) status {
	if c.malformed() {
		return errBadXDR
	}
	var freed released
	defer c.release(&freed)
	c.mu.Lock()
	defer c.mu.Unlock()
	open, lock, result := c.stateLocked(&c.current, id)
	switch {
	case result != nfsOK:
		return result
	case lock != nil:
		return errBadStateID
	}
	return change(open, &freed)
}
