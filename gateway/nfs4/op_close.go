package nfs4

// openDowngrade is OPEN_DOWNGRADE: RFC 8881, 18.18.
func (o *openOps) openDowngrade() status {
	id := o.args.stateID()
	o.args.Uint32() // seqid
	access, deny := share(o.args.Uint32()&^(wantMask|wantFlags)), share(o.args.Uint32())
	return o.changeOpen(id, func(open *openState, freed *released) status {
		if access == 0 || access&^open.access != 0 || deny&^open.deny != 0 {
			return errInval
		}
		open.setShare(access, deny, nil, freed)
		open.id.advance()
		o.reply.stateID(open.id, &o.fh.current)
		return nfsOK
	})
}

// close is CLOSE: RFC 8881, 18.2. Locks that were taken through the open go with it.
func (o *openOps) close() status {
	o.args.Uint32() // seqid
	return o.changeOpen(o.args.stateID(), func(open *openState, freed *released) status {
		o.server.dropOpenLocked(open, freed)
		o.reply.stateID(invalidStateID, &o.fh.current)
		return nfsOK
	})
}

// changeOpen runs change on the current file's open, under Server.mu.
func (o *openOps) changeOpen(id stateID, change func(*openState, *released) status) status {
	if o.args.malformed() {
		return errBadXDR
	}
	var freed released
	defer o.server.release(&freed)
	o.server.mu.Lock()
	defer o.server.mu.Unlock()
	open, lock, result := o.req.client.findOn(&o.fh.current, id)
	switch {
	case result != nfsOK:
		return result
	case lock != nil:
		return errBadStateID
	}
	return change(open, &freed)
}
