package nfs4

import "stowage.dev/stowage/store/tree"

// This file holds the share reservations of OPEN: RFC 8881, 9.7.

// reserve adds share access and share deny bits to the owner's open of the file, and returns a function that undoes
// that.
func (s *Server) reserve(
	by owner, descriptor *sharedFile, access, deny share,
) (id stateID, undo func(), result status) {
	handle := descriptor.descriptor.Handle()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.clearSharesLocked(handle, access, deny) {
		return id, nil, errShareDenied
	}
	if by.mount.ended != nfsOK {
		return id, nil, by.mount.ended
	}
	var open *openState
	if f := s.files[handle]; f != nil {
		open = f.opens[by]
	}
	if open == nil {
		open = s.newOpenLocked(by, handle)
	}
	before := *open
	open.setShare(open.access|access, open.deny|deny, descriptor, nil)
	open.id.advance()
	id = open.id
	return id, func() { s.restore(open, id, &before) }, nfsOK
}

// restore undoes an OPEN that failed after it had its stateid, unless the state has changed since.
func (s *Server) restore(open *openState, id stateID, before *openState) {
	var freed released
	s.mu.Lock()
	switch {
	case open.id != id || open.access == 0:
	case before.access == 0:
		s.dropOpenLocked(open, &freed)
	default:
		open.id = before.id
		open.setShare(before.access, before.deny, nil, &freed)
	}
	s.mu.Unlock()
	s.release(&freed)
}

// clearSharesLocked reports whether no open conflicts with these bits, after it has expired the conflicting clients
// whose leases have run out. It releases Server.mu while it expires one.
func (s *Server) clearSharesLocked(handle tree.Handle, access, deny share) bool {
	for {
		found, conflicts := s.files[handle].shareConflict(access, deny)
		if !found.lapsed {
			return !conflicts
		}
		s.mu.Unlock()
		s.expire(found.holder)
		s.mu.Lock()
	}
}

// shareConflict returns an open that conflicts with these bits: RFC 8881, 9.7. The caller holds Server.mu.
func (f *file) shareConflict(access, deny share) (found conflictingState, conflicts bool) {
	if f == nil || !f.denied.overlaps(access) && !f.accessed.overlaps(deny) {
		return conflictingState{}, false
	}
	for _, open := range f.opens {
		if open.deny&access != 0 || open.access&deny != 0 {
			if found = (conflictingState{open.mount, open.mount.client.lapsed}); !found.lapsed {
				break
			}
		}
	}
	return found, true
}
