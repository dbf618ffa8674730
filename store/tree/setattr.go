package tree

import (
	"math"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/acl"
)

// Field is a set of attributes to change.
type Field uint16

// These are the attributes that can be changed. The Now forms use the server's time, and need only permission to write.
const (
	SetMode Field = 1 << iota
	SetUID
	SetGID
	SetSize
	SetAtime
	SetMtime
	SetAtimeNow
	SetMtimeNow
	SetACL
	SetDefaultACL

	setTimes = SetAtime | SetMtime | SetAtimeNow | SetMtimeNow
)

const setIDBits = unix.S_ISUID | unix.S_ISGID

// Changes holds new values for the attributes in Fields. A symlink's mode is ignored.
type Changes struct {
	Fields       Field
	Mode         uint32
	UID, GID     uint32
	SizeBytes    int64
	Atime, Mtime time.Time
	// An empty ACL removes the file's. Together with a mode, the ACL decides the permission bits.
	ACL, DefaultACL acl.ACL
	// Umask is taken out of a new file's mode, unless its directory has a default ACL.
	Umask   uint32
	IfCtime *time.Time // If it is set and differs from the ctime, the call fails with [ErrChanged].
}

func (ch *Changes) has(fields Field) bool { return ch.Fields&fields != 0 }

func (ch *Changes) validate() error {
	// chown takes the largest ID to mean "leave unchanged".
	if ch.has(SetUID) && ch.UID == math.MaxUint32 || ch.has(SetGID) && ch.GID == math.MaxUint32 {
		return unix.EINVAL
	}
	if ch.has(SetSize) && ch.SizeBytes < 0 {
		return unix.EFBIG
	}
	return nil
}

// SetAttr changes a file's size, owner, ACLs, mode and times, in that order, and stops at the first failure.
// The owner may change the size even if the mode forbids writing.
func (t *Tree) SetAttr(c Caller, h Handle, ch Changes) (Attr, error) {
	if ch.has(SetSize) {
		f, err := t.Open(c, h, Write|OwnerOverride)
		if err != nil {
			return Attr{}, err
		}
		defer f.Close()
		return f.SetAttr(c, ch)
	}
	n, err := t.resolve(h)
	if err != nil {
		return Attr{}, err
	}
	defer n.release()
	return n.setAttr(c, noFD, &ch)
}

// SetAttr is like [Tree.SetAttr], except that anyone who has the file open for writing may change its size.
func (f *File) SetAttr(c Caller, ch Changes) (Attr, error) {
	if ch.has(SetSize) && f.mode&Write == 0 {
		return Attr{}, unix.EBADF
	}
	return f.node.setAttr(c, f.fd, &ch)
}

func (n *node) setAttr(c Caller, writeFD int, ch *Changes) (Attr, error) {
	if err := ch.validate(); err != nil {
		return Attr{}, err
	}
	failures := n.failedSyncs.Load()
	if err := n.changeAttr(c, writeFD, ch); err != nil {
		return Attr{}, n.files.status.reportIOError("change attributes", err)
	}
	if ch.Fields != 0 {
		if err := n.syncSince(failures, true); err != nil {
			return Attr{}, err
		}
	}
	return n.attr()
}

func (n *node) changeAttr(c Caller, writeFD int, ch *Changes) error {
	n.files.changeLock.RLock()
	defer n.files.changeLock.RUnlock()
	n.mu.Lock()
	defer n.mu.Unlock()
	if ch.IfCtime != nil {
		attr, err := n.attr()
		if err != nil {
			return err
		}
		if !attr.Ctime.Equal(*ch.IfCtime) {
			return ErrChanged
		}
	}
	if ch.Fields == 0 {
		return nil
	}
	return n.apply(c, writeFD, ch)
}

// apply makes the changes. The caller holds changeLock.
func (n *node) apply(c Caller, writeFD int, ch *Changes) error {
	cutFrom := int64(math.MaxInt64)
	if ch.has(SetSize) {
		cutFrom = ch.SizeBytes
		defer n.sizeFloor.Store(0)
	}
	if err := n.beforeChange(cutFrom, math.MaxInt64); err != nil {
		return err
	}
	defer n.afterChange()
	if ch.has(SetMode) && ch.Mode&setIDBits != 0 {
		n.setID.Store(true)
	}
	err := c.run(func() error {
		if ch.has(SetSize) {
			if err := unix.Ftruncate(writeFD, ch.SizeBytes); err != nil {
				return err
			}
		}
		if err := n.changeOwner(ch); err != nil {
			return err
		}
		if err := n.changeACLs(ch); err != nil {
			return err
		}
		return n.changeMode(ch)
	})
	if err != nil || !ch.has(setTimes) {
		return err
	}
	return n.changeTimes(c, ch)
}

func (n *node) changeOwner(ch *Changes) error {
	if !ch.has(SetUID | SetGID) {
		return nil
	}
	uid, gid := -1, -1
	if ch.has(SetUID) {
		uid = int(ch.UID)
	}
	if ch.has(SetGID) {
		gid = int(ch.GID)
	}
	return unix.Fchownat(n.fd, "", uid, gid, unix.AT_EMPTY_PATH)
}

func (n *node) changeMode(ch *Changes) error {
	if !ch.has(SetMode) || n.kind == Symlink {
		return nil
	}
	mode := ch.Mode & modeBits
	if ch.has(SetACL) && len(ch.ACL) > 0 {
		mode = mode&^permissionsBits | ch.ACL.Mode()
	}
	return chmod(n.fd, mode)
}

func (n *node) changeTimes(c Caller, ch *Changes) error {
	spec := func(given, now Field, t time.Time) unix.Timespec {
		switch {
		case ch.has(given):
			return unix.Timespec{Sec: t.Unix(), Nsec: int64(t.Nanosecond())}
		case ch.has(now):
			return unix.Timespec{Nsec: unix.UTIME_NOW}
		default:
			return unix.Timespec{Nsec: unix.UTIME_OMIT}
		}
	}
	times := []unix.Timespec{spec(SetAtime, SetAtimeNow, ch.Atime), spec(SetMtime, SetMtimeNow, ch.Mtime)}
	set := func() error { return unix.UtimesNanoAt(unix.AT_FDCWD, procPath(n.fd), times, 0) }
	err := c.run(set)
	if !isAny(err, unix.EPERM, unix.EACCES) || ch.has(SetAtime|SetMtime) {
		return err
	}
	// The kernel lets a writer who is not the owner set both times to now, but not just one. NFS clients set the mtime
	// alone when they truncate, so the server does that for them.
	if attr, attrErr := n.attr(); attrErr == nil && (ch.has(SetSize) || n.permissions(c, &attr)&MayWrite != 0) {
		return set()
	}
	return err
}
