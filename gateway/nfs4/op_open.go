package nfs4

import (
	"cmp"

	"stowage.dev/stowage/store/tree"
)

// open_claim_type4.
const (
	claimNull         = 0
	claimPrevious     = 1
	claimDelegateCur  = 2
	claimDelegatePrev = 3
	claimFH           = 4
	claimDelegCurFH   = 5
	claimDelegPrevFH  = 6
)

// createmode4.
const (
	createUnchecked   = 0
	createGuarded     = 1
	createExclusive   = 2
	createExclusive41 = 3
)

// What a client says of delegations in share_access, and why it gets none.
const (
	wantMask    = 0x0_FF00
	wantFlags   = 0x3_0000
	wantNoDeleg = 0x400
	wantCancel  = 0x500

	delegateNone    = 0
	delegateNoneExt = 3

	whyNotWanted    = 0
	whyNotSuppFtype = 3
	whyCancelled    = 7
)

// OPEN4_RESULT bits.
const (
	resultLocktypePOSIX = 0x04
	resultMayNotifyLock = 0x20
)

type openRequest struct {
	access, deny share
	want         uint32
	owner        string
	create       bool
	creation     tree.Creation
	given        bitmap // The attributes in creation.
	claim        uint32
	name         string
}

func (r *openRequest) truncates() bool {
	return r.given.has(attrSize) && r.creation.Attrs.SizeBytes == 0
}

// ownerName reads a state_owner4. Its client ID is that of the session, whatever it says: RFC 8881, 2.4.
func (c *compound) ownerName() string {
	c.args.Uint64()
	return string(c.args.Opaque(opaqueLimit))
}

func (c *compound) readOpen() (r openRequest, result status) {
	c.args.Uint32() // seqid
	access := c.args.Uint32()
	r.access, r.want = share(access&^(wantMask|wantFlags)), access&wantMask
	r.deny, r.owner = share(c.args.Uint32()), c.ownerName()
	if r.create = c.args.Bool(); r.create {
		if result = c.readCreation(&r); result != nfsOK {
			return r, result
		}
	}
	switch r.claim = c.args.Uint32(); r.claim {
	case claimNull:
		r.name = c.name()
	case claimPrevious:
		c.args.Uint32() // delegate_type
	case claimFH:
	case claimDelegateCur, claimDelegCurFH:
		return r, errBadStateID
	case claimDelegatePrev, claimDelegPrevFH:
		return r, errNotSupp
	default:
		return r, errBadXDR
	}
	switch {
	case c.malformed():
		return r, errBadXDR
	case r.access == 0, r.access > shareBoth, r.deny > shareBoth, r.want > wantCancel, r.create && r.claim != claimNull:
		return r, errInval
	}
	return r, nfsOK
}

func (c *compound) readCreation(r *openRequest) (result status) {
	how := c.args.Uint32()
	switch how {
	case createUnchecked:
		r.creation.Mode = tree.Unchecked
	case createGuarded:
		r.creation.Mode = tree.Guarded
	case createExclusive, createExclusive41:
		r.creation.Mode = tree.Exclusive
		copy(r.creation.Verifier[:], c.args.Fixed(verifierSize))
	default:
		return errBadXDR
	}
	if how != createExclusive {
		r.creation.Attrs, r.given, result = c.readChanges(tree.Regular)
	}
	if r.creation.Mode == tree.Exclusive && !r.given.without(exclusiveAttrs).empty() {
		return cmp.Or(result, errInval)
	}
	return result
}

// open is OPEN: RFC 8881, 18.16.
func (c *compound) open() status {
	request, result := c.readOpen()
	if result != nfsOK {
		return result
	}
	needed := rarelyBlocks
	if request.create {
		needed = mayBlock
	}
	if !c.canRun(needed, 0) {
		return wouldBlock
	}
	if c.rights.ReadOnly && request.access&shareWrite != 0 {
		return errROFS
	}
	by, reclaim := owner{c.current.mount, request.owner}, request.claim == claimPrevious
	if result := cmp.Or(c.mayLock(by.mount, reclaim), c.checkOpenLimit()); result != nfsOK {
		return result
	}
	if !reclaim && !c.hasRevokedState(c.client) {
		c.recordMount(by.mount)
	}

	file, made, result := c.openFile(&request)
	if result != nfsOK {
		return result
	}
	defer file.Release()
	truncate := made.Existed && request.truncates()
	if truncate && request.access&shareWrite == 0 {
		return errInval
	}
	id, undo, result := c.reserve(by, file, request.access, request.deny)
	if result == errShareDenied && reclaim {
		return errReclaimConflict
	} else if result != nfsOK {
		return result
	}

	var set bitmap
	switch {
	case truncate:
		if _, err := file.descriptor.SetAttr(c.caller, tree.Changes{Fields: tree.SetSize}); err != nil {
			undo()
			return statusOf(err)
		}
		set = bitmapOf(attrSize)
	case made.Existed:
	case request.creation.Mode == tree.Exclusive: // The client must set the times, which hold its verifier.
		set = request.given.or(bitmapOf(attrTimeAccess, attrTimeModify))
	default:
		set = request.given
	}
	c.moveTo(by.mount, file.descriptor.Handle())
	c.writeStateID(id)
	c.writeChange(made.Dir)
	c.reply.Uint32(resultLocktypePOSIX | resultMayNotifyLock)
	set.write(c.reply)
	c.writeNoDelegation(request.want)
	return nfsOK
}

// checkOpenLimit is checked before a file is made. OPENs that race may pass the limit by one for each worker.
func (c *compound) checkOpenLimit() status {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.quota.allows(c.client.origin, stateCount) {
		return errNoSpc
	}
	return nfsOK
}

func openMode(access share) (mode tree.OpenMode) {
	if access&shareRead != 0 {
		mode |= tree.Read
	}
	if access&shareWrite != 0 {
		mode |= tree.Write
	}
	return mode
}

// openFile finds or makes the file, and opens it as the caller.
func (c *compound) openFile(r *openRequest) (*sharedFile, tree.Made, status) {
	handle, mode, made := c.current.handle, openMode(r.access), tree.Made{Existed: true}
	var file *tree.File
	var err error
	switch {
	case r.create && !c.rights.ReadOnly:
		r.creation.Open = mode
		file, made, err = c.tree.Create(c.caller, handle, r.name, r.creation)
	case r.claim == claimNull:
		file, made.Dir, err = c.openByName(r.name, mode)
		// Under a read-only grant, O_CREAT is harmless where the file is there.
		if r.create && (r.creation.Mode != tree.Unchecked || statusOf(err) == errNoEnt) {
			if err == nil {
				file.Close()
			}
			return nil, made, errROFS
		}
	case r.claim == claimPrevious: // An open-owner keeps its access, even if the file's mode has changed.
		file, err = c.tree.Open(c.caller, handle, mode|tree.OwnerOverride)
	default:
		file, err = c.tree.Open(c.caller, handle, mode)
	}
	if err != nil {
		return nil, made, statusOf(err)
	}
	return newShared(file), made, nfsOK
}

func (c *compound) openByName(name string, mode tree.OpenMode) (*tree.File, tree.DirChange, error) {
	handle, _, err := c.tree.Lookup(c.caller, c.current.handle, name)
	if err != nil {
		return nil, tree.DirChange{}, err
	}
	dir, err := c.tree.GetAttr(c.current.handle)
	if err != nil {
		return nil, tree.DirChange{}, err
	}
	file, err := c.tree.Open(c.caller, handle, mode)
	return file, tree.DirChange{Before: dir.Change, After: dir.Change}, err
}

// reserve adds the bits to the owner's open of the file, and returns a way to take them back.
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

// restore takes back an OPEN that failed after it had its stateid, unless the state has changed since.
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

// clearSharesLocked reports whether no open conflicts with these bits, once those of lapsed clients are
// gone. It lets go of Server.mu to expire them.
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

func (c *compound) writeNoDelegation(want uint32) {
	if want == 0 {
		c.reply.Uint32(delegateNone)
		return
	}
	c.reply.Uint32(delegateNoneExt)
	switch want {
	case wantNoDeleg:
		c.reply.Uint32(whyNotWanted)
	case wantCancel:
		c.reply.Uint32(whyCancelled)
	default:
		c.reply.Uint32(whyNotSuppFtype)
	}
}
