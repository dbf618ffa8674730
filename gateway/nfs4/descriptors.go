package nfs4

import "stowage.dev/stowage/store/tree"

// descriptorFinder finds the open file that a stateid stands for.
type descriptorFinder struct {
	server *Server
	req    *request
	fh     *filehandles
	vol    *volumeAccess
	place  *placement
}

// fileFor returns a descriptor for I/O under a stateid. The caller must release it. With an open's
// descriptor it neither blocks nor allocates.
func (d *descriptorFinder) fileFor(p *position, id stateID, access share) (*sharedFile, status) {
	if id == anonymousStateID || id == bypassStateID {
		return d.openStateless(p.handle, access)
	}
	var file *sharedFile
	d.server.mu.Lock()
	open, _, result := d.req.client.findOn(p, id)
	switch {
	case result != nfsOK:
	case open.access&access == 0:
		result = errOpenMode
	case access == shareRead:
		file = open.reader.hold()
	default:
		file = open.writer.hold()
	}
	d.server.mu.Unlock()
	// A client's cache may have to read the rest of a page that it writes: RFC 8881, 9.1.2.
	if result == errOpenMode && access == shareRead {
		return d.openStateless(p.handle, access)
	}
	return file, result
}

// openStateless opens a file for one operation, if neither a reservation nor the mode forbids it.
func (d *descriptorFinder) openStateless(handle tree.Handle, access share) (*sharedFile, status) {
	if !d.place.canRun(d.fh.volumeID(), rarelyBlocks, 0) {
		return nil, wouldBlock
	}
	if d.server.inGrace(d.fh.current.mount) {
		return nil, errGrace
	}
	file, err := d.vol.tree.Open(d.vol.caller, handle, openMode(access)|tree.OwnerOverride)
	if err != nil {
		return nil, statusOf(err)
	}
	d.server.mu.Lock()
	free := d.server.clearSharesLocked(handle, access, 0)
	d.server.mu.Unlock()
	if !free {
		file.Close()
		return nil, errLocked
	}
	return newShared(file), nfsOK
}
