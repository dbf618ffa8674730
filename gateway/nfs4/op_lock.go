package nfs4

import (
	"cmp"
	"math"

	"stowage.dev/stowage/store/tree"
)

// nfs_lock_type4.
const (
	lockRead      = 1
	lockWrite     = 2
	lockReadWait  = 3
	lockWriteWait = 4
)

type lockRequest struct {
	byteRange
	waits    bool
	id       stateID // Of the open for a new owner, else of the lock.
	newOwner bool
	owner    string // Set for a new owner.
}

// denial is LOCK4denied.
type denial struct {
	conflictingState
	byteRange
	clientID uint64
	owner    string
}

func (c *compound) lockType() (exclusive, waits bool) {
	kind := c.args.Uint32()
	if kind < lockRead || kind > lockWriteWait {
		c.args.Fail()
	}
	return kind == lockWrite || kind == lockWriteWait, kind >= lockReadWait
}

// lock is LOCK: RFC 8881, 18.10.
func (c *compound) lock() status {
	exclusive, waits := c.lockType()
	reclaim := c.args.Bool()
	wanted, result := newByteRange(c.args.Uint64(), c.args.Uint64(), exclusive)
	request := lockRequest{byteRange: wanted, waits: waits, newOwner: c.args.Bool()}
	if request.newOwner {
		c.args.Uint32() // open_seqid
	}
	request.id = c.stateID()
	c.args.Uint32() // lock_seqid
	if request.newOwner {
		request.owner = c.ownerName()
	}
	switch {
	case c.malformed():
		return errBadXDR
	case exclusive && c.rights.ReadOnly:
		return errROFS
	}
	if result = cmp.Or(result, c.mayLock(c.current.mount, reclaim)); result != nfsOK {
		return result
	}
	result = c.resolveLockConflicts(func(f *file) (*denial, status) { return c.tryLock(f, &request) })
	switch {
	case result == errDenied && reclaim:
		return errReclaimConflict
	case result == nfsOK && !reclaim:
		c.recordMount(c.current.mount) // The reply to its OPEN has told the client of all that was revoked here.
	}
	return result
}

// resolveLockConflicts runs attempt while no other lock of the current file can change. If attempt is denied by a
// client whose lease has expired, it revokes that client's state and tries again; any other denial goes into the reply.
// The file that attempt gets is nil if no client has it open.
func (c *compound) resolveLockConflicts(attempt func(*file) (*denial, status)) status {
	for {
		c.mu.Lock()
		f := c.files[c.current.handle]
		c.mu.Unlock()
		if f != nil {
			f.locking.Lock()
		}
		denied, result := attempt(f)
		if f != nil {
			f.locking.Unlock()
		}
		switch {
		case result == errNotSupp:
			return errLockNotSupp
		case denied == nil:
			return result
		case !denied.lapsed:
			c.writeDenial(denied)
			return errDenied
		}
		c.expire(denied.holder)
	}
}

func (c *compound) tryLock(f *file, r *lockRequest) (*denial, status) {
	c.mu.Lock()
	open, lock, result := c.lockerLocked(f, r)
	if result != nfsOK {
		c.mu.Unlock()
		return nil, result
	}
	by := owner{open.mount, r.owner}
	var locker *sharedLocker
	if denied := f.lockConflict(by, r.byteRange); denied != nil {
		c.awaitLocked(by, r, denied)
		c.mu.Unlock()
		return denied, nfsOK
	} else if lock != nil {
		locker = lock.locker.hold()
	}
	c.mu.Unlock()

	if locker == nil {
		opened, err := c.tree.NewLocker(f.handle)
		if err != nil {
			return nil, statusOf(err)
		}
		locker = newShared(opened)
	}
	defer locker.Release()
	conflict, err := locker.descriptor.Lock(r.forKernel())
	if err != nil {
		return nil, statusOf(err)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case conflict != nil:
		denied := outsideDenial(conflict)
		c.awaitLocked(by, r, denied)
		return denied, nfsOK
	case open.access == 0 || lock != nil && f.locks[by] != lock: // It was closed or revoked meanwhile.
		return nil, errBadStateID
	case lock == nil:
		lock = c.newLockLocked(by, open, locker)
	case !r.exclusive: // It may have been exclusive before.
		c.wakeLocked(f.handle, func(w waiter) bool { return !w.wants.exclusive && w.wants.overlaps(r.byteRange) })
	}
	c.setRangesLocked(lock, lock.ranges.with(r.byteRange))
	lock.id.advance()
	c.writeStateID(lock.id)
	return nil, nfsOK
}

// lockerLocked finds the state that a LOCK names, and checks that it may grow. The lock is nil if its owner
// is new to the file.
func (c *compound) lockerLocked(f *file, r *lockRequest) (*openState, *lockState, status) {
	open, lock, result := c.stateLocked(&c.current, r.id)
	switch {
	case result != nfsOK:
		return nil, nil, result
	case open.file != f || r.newOwner != (lock == nil):
		return nil, nil, errBadStateID
	case r.newOwner:
		lock = f.locks[owner{open.mount, r.owner}]
	default:
		r.owner = lock.name
	}
	switch host := c.client.origin; {
	case r.exclusive && open.access&shareWrite == 0, !r.exclusive && open.access&shareRead == 0:
		return nil, nil, errOpenMode
	case lock == nil && !c.quota.allows(host, stateCount), !c.allowsRangeLocked(lock):
		return nil, nil, errDelay
	}
	return open, lock, nfsOK
}

func (c *compound) allowsRangeLocked(lock *lockState) bool {
	return c.quota.allows(c.client.origin, rangeCount) && (lock == nil || len(lock.ranges) < maxOwnerRanges)
}

func (c *compound) awaitLocked(by owner, r *lockRequest, denied *denial) {
	if r.waits && !denied.lapsed {
		c.addWaiterLocked(c.current.handle, waiter{by, r.byteRange, denied.holder, c.now})
	}
}

// lockConflict returns another owner's lock that conflicts with r, of a live client if there is such a one.
// Hold Server.mu.
func (f *file) lockConflict(asker owner, r byteRange) (denied *denial) {
	for by, lock := range f.locks {
		if held, conflicts := lock.ranges.conflict(r); conflicts && by != asker {
			holder := by.mount.client
			if denied = (&denial{conflictingState{by.mount, holder.lapsed}, held, holder.id, by.name}); !denied.lapsed {
				break
			}
		}
	}
	return denied
}

func (r byteRange) forKernel() tree.Lock {
	lock := tree.Lock{Offset: r.first, Exclusive: r.exclusive}
	if r.last != lastByte {
		lock.Length = r.wireLength()
	}
	return lock
}

// outsideDenial describes a lock of Samba, or of a program on the pool.
func outsideDenial(conflict *tree.Lock) *denial {
	held, _ := newByteRange(conflict.Offset, cmp.Or(conflict.Length, math.MaxUint64), conflict.Exclusive)
	return &denial{byteRange: held}
}

func (c *compound) writeDenial(d *denial) {
	c.reply.Uint64(d.first)
	c.reply.Uint64(d.wireLength())
	if d.exclusive {
		c.reply.Uint32(lockWrite)
	} else {
		c.reply.Uint32(lockRead)
	}
	c.reply.Uint64(d.clientID)
	c.reply.String(d.owner)
}

// lockTest is LOCKT: RFC 8881, 18.11.
func (c *compound) lockTest() status {
	exclusive, _ := c.lockType()
	wanted, result := newByteRange(c.args.Uint64(), c.args.Uint64(), exclusive)
	by := owner{c.current.mount, c.ownerName()}
	switch {
	case c.malformed():
		return errBadXDR
	case result != nfsOK:
		return result
	case c.inGrace(by.mount):
		return errGrace
	}
	return c.resolveLockConflicts(func(f *file) (*denial, status) {
		var locker *sharedLocker
		if f != nil {
			c.mu.Lock()
			denied := f.lockConflict(by, wanted)
			if own := f.locks[by]; own != nil && denied == nil {
				locker = own.locker.hold()
			}
			c.mu.Unlock()
			if denied != nil {
				return denied, nfsOK
			}
		}
		return c.testOutside(locker, wanted)
	})
}

// testOutside asks the kernel, through the asker's own locker if it has one, and releases that.
func (c *compound) testOutside(locker *sharedLocker, wanted byteRange) (*denial, status) {
	if locker == nil {
		opened, err := c.tree.NewLocker(c.current.handle)
		if err != nil {
			return nil, statusOf(err)
		}
		locker = newShared(opened)
	}
	defer locker.Release()
	conflict, err := locker.descriptor.Test(wanted.forKernel())
	if conflict == nil {
		return nil, statusOf(err)
	}
	return outsideDenial(conflict), nfsOK
}

// unlock is LOCKU: RFC 8881, 18.12.
func (c *compound) unlock() status {
	c.lockType()
	c.args.Uint32() // seqid
	id := c.stateID()
	freed, result := newByteRange(c.args.Uint64(), c.args.Uint64(), false)
	switch {
	case c.malformed():
		return errBadXDR
	case result != nfsOK:
		return result
	}
	return c.resolveLockConflicts(func(f *file) (*denial, status) { return nil, c.unlockRange(f, id, freed) })
}

func (c *compound) unlockRange(f *file, id stateID, freed byteRange) status {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, lock, result := c.stateLocked(&c.current, id)
	switch {
	case result != nfsOK:
		return result
	case lock == nil || lock.file != f:
		return errBadStateID
	case lock.ranges.splitBy(freed) && !c.allowsRangeLocked(lock):
		return errDelay
	}

	locker, kernel := lock.locker.hold(), freed.forKernel()
	c.mu.Unlock()
	err := locker.descriptor.Unlock(kernel.Offset, kernel.Length)
	locker.Release()
	c.mu.Lock()
	if err != nil {
		return statusOf(err)
	}
	c.setRangesLocked(lock, lock.ranges.without(freed))
	c.wakeLocked(f.handle, func(w waiter) bool { return w.wants.overlaps(freed) })
	lock.id.advance()
	c.writeStateID(lock.id)
	return nfsOK
}
