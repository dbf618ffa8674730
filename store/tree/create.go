package tree

import (
	"cmp"
	"encoding/binary"
	"math"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// CreateMode says what [Tree.Create] does if the name is taken.
type CreateMode uint8

// The ways to create a file.
const (
	Unchecked CreateMode = iota // Opens the file that has the name.
	Guarded                     // Fails with EEXIST.
	Exclusive                   // Fails with EEXIST, unless this call repeats the one that created the file.
)

// Creation describes a new regular file.
type Creation struct {
	Mode     CreateMode
	Verifier [8]byte // For Exclusive. It is stored in the atime and mtime, which the client sets later.
	Attrs    Changes
	Open     OpenMode // The creator may open the file whatever its mode.
}

// Made describes the file that a call created.
type Made struct {
	Handle Handle
	Attr   Attr
	Dir    DirChange
	// Existed says that an Unchecked create found an existing file. No attribute has been applied to it, not even a
	// size of 0, so that the gateway can check share reservations before it truncates.
	Existed bool
}

// Create creates and opens a regular file. The caller must close it.
func (t *Tree) Create(c Caller, dir Handle, name string, how Creation) (*File, Made, error) {
	parent, err := t.resolveFor(dir, name)
	if err != nil {
		return nil, Made{}, err
	}
	defer parent.release()
	if how.Mode == Exclusive {
		how.Attrs.Atime, how.Attrs.Mtime = verifierTimes(how.Verifier)
		how.Attrs.Fields = how.Attrs.Fields&^setTimes | SetAtime | SetMtime
	}
	// Another client can remove the name between the create and the open, so try both a few times.
	const attempts = 8
	for range attempts {
		if f, made, err := parent.createNew(c, name, &how); !isAny(err, unix.EEXIST) || how.Mode == Guarded {
			return f, made, err
		}
		if f, made, err := parent.openExisting(c, name, &how); !isAny(err, unix.ENOENT) {
			return f, made, err
		}
	}
	return nil, Made{}, unix.EAGAIN
}

// verifierTimes encodes a create verifier as two timestamps. It drops the top bit of each half, since some filesystems
// store only 31 bits of seconds.
func verifierTimes(verifier [8]byte) (atime, mtime time.Time) {
	half := func(b []byte) time.Time { return time.Unix(int64(binary.BigEndian.Uint32(b)&math.MaxInt32), 0) }
	return half(verifier[:4]), half(verifier[4:])
}

func (n *node) createNew(c Caller, name string, how *Creation) (*File, Made, error) {
	fd := noFD
	child, made, err := n.makeChild(c, name, Regular, how.Attrs, func(mode uint32) (writeFD int, err error) {
		fd, err = openAt(n.fd, name, unix.O_CREAT|unix.O_EXCL|unix.O_RDWR, mode)
		return fd, err
	})
	if err != nil {
		closeFD(fd)
		return nil, Made{}, err
	}
	defer child.release()
	f, err := child.newFile(fd, how.Open)
	return f, made, err
}

func (n *node) openExisting(c Caller, name string, how *Creation) (*File, Made, error) {
	fd, err := n.search(c, name)
	if err != nil {
		return nil, Made{}, err
	}
	var st unix.Statx_t
	child, err := n.childNode(name, fd, &st)
	if err != nil {
		return nil, Made{}, err
	}
	defer child.release()
	mode := how.Open
	if how.Mode == Exclusive {
		if child.kind != Regular || st.Size != 0 ||
			!timeOf(st.Atime).Equal(how.Attrs.Atime) || !timeOf(st.Mtime).Equal(how.Attrs.Mtime) {
			return nil, Made{}, unix.EEXIST
		}
		// The original call may still be syncing, or the server may have crashed before it synced.
		if err := cmp.Or(child.sync(true), n.sync(true)); err != nil {
			return nil, Made{}, err
		}
		mode |= OwnerOverride
	}
	if err := child.kind.needRegular(); err != nil {
		return nil, Made{}, err
	}
	dirAttr, err := n.attr()
	if err != nil {
		return nil, Made{}, err
	}
	made := Made{Handle: child.handle, Existed: how.Mode == Unchecked}
	made.Dir = DirChange{Before: dirAttr.Change, After: dirAttr.Change, Atomic: made.Existed}
	if made.Attr, err = child.attr(); err != nil {
		return nil, Made{}, err
	}
	f, err := child.open(c, mode)
	return f, made, err
}

// Mkdir makes a directory.
func (t *Tree) Mkdir(c Caller, dir Handle, name string, attrs Changes) (Made, error) {
	return t.makeOther(c, dir, name, Directory, attrs, func(dirFD int, mode uint32) error {
		return unix.Mkdirat(dirFD, name, mode)
	})
}

// Symlink makes a symlink. Its target is only text: the tree never follows it.
func (t *Tree) Symlink(c Caller, dir Handle, name, target string, attrs Changes) (Made, error) {
	switch {
	case target == "" || strings.Contains(target, "\x00"):
		return Made{}, unix.EINVAL
	case len(target) > MaxSymlinkBytes:
		return Made{}, unix.ENAMETOOLONG
	}
	return t.makeOther(c, dir, name, Symlink, attrs, func(dirFD int, _ uint32) error {
		return unix.Symlinkat(target, dirFD, name)
	})
}

// Mknod creates a device node, a socket or a FIFO. Only root may create a device node, and the tree never opens one. In
// a volume with outside writers nobody may, because Samba or a native client would open it and reach the disks of its
// own host.
func (t *Tree) Mknod(c Caller, dir Handle, name string, kind Type, major, minor uint32, attrs Changes) (Made, error) {
	const majors, minors = 1 << 12, 1 << 20
	switch {
	case kind == Socket || kind == FIFO:
		major, minor = 0, 0
	case kind != BlockDevice && kind != CharDevice:
		return Made{}, ErrWrongType
	case major >= majors || minor >= minors:
		return Made{}, unix.EINVAL
	}
	return t.makeOther(c, dir, name, kind, attrs, func(dirFD int, mode uint32) error {
		if (kind == BlockDevice || kind == CharDevice) && t.files.status.outsideWriters.Load() {
			return unix.EPERM
		}
		return unix.Mknodat(dirFD, name, formatOfType[kind]|mode, int(unix.Mkdev(major, minor)))
	})
}

func (t *Tree) makeOther(
	c Caller, dir Handle, name string, kind Type, attrs Changes, call func(dirFD int, mode uint32) error,
) (Made, error) {
	parent, err := t.resolveFor(dir, name)
	if err != nil {
		return Made{}, err
	}
	defer parent.release()
	attrs.Fields &^= SetSize
	child, made, err := parent.makeChild(c, name, kind, attrs, func(mode uint32) (int, error) {
		return noFD, call(parent.fd, mode)
	})
	child.release()
	return made, err
}

// maker is the system call that creates a file. For a regular file it returns a descriptor that is open for writing.
type maker func(mode uint32) (writeFD int, err error)

// makeChild creates a file in the directory n and syncs both. The caller must release the returned node.
func (n *node) makeChild(c Caller, name string, kind Type, attrs Changes, call maker) (*node, Made, error) {
	if err := attrs.validate(); err != nil {
		return nil, Made{}, err
	}
	mode := attrs.Mode & modeBits
	if !attrs.has(SetMode) {
		mode = 0o644
		if kind == Directory {
			mode = 0o755
		}
	}
	if attrs.Umask != 0 && !n.hasDefaultACL() {
		mode &^= attrs.Umask & permissionsBits
	}
	if attrs.has(SetACL) { // Nobody else may open the file before it has its ACL.
		mode &^= unix.S_IRWXG | unix.S_IRWXO
	}
	// As on Linux's own NFS server, a requested owner is ignored if the caller may not change owners.
	if c.acting().UID != 0 {
		attrs.Fields &^= SetUID
	}
	if !Privileged() {
		attrs.Fields &^= SetGID
	}
	// The creating call sets the mode. It must be set again only for setuid and setgid bits, which mkdir and a change
	// of owner both drop.
	if mode&setIDBits == 0 || kind != Directory && !attrs.has(SetUID|SetGID) {
		attrs.Fields &^= SetMode
	}

	var child *node
	var made Made
	changes, err := n.files.edit(n, n, func() (*node, error) {
		var writeFD int
		var err error
		if child, writeFD, err = n.addChild(c, name, mode, call); err != nil {
			return nil, err
		}
		if attrs.has(SetMode) { // Keep what the umask or the default ACL has made of the permissions.
			if made.Attr, err = child.attr(); err != nil {
				return nil, err
			}
			attrs.Mode = mode&^permissionsBits | made.Attr.Mode&permissionsBits
		}
		if attrs.Fields != 0 {
			if err := child.apply(c, writeFD, &attrs); err != nil {
				n.undoCreate(name, child)
				return nil, err
			}
		}
		made.Attr, err = child.attr()
		return child, err
	})
	if err != nil {
		child.release()
		return nil, Made{}, err
	}
	made.Handle, made.Dir = child.handle, changes[0]
	return child, made, nil
}

// addChild creates a file in the directory n. It must be called within [fileSet.edit].
func (n *node) addChild(c Caller, name string, mode uint32, call maker) (child *node, writeFD int, err error) {
	fs := n.files
	if err := n.requireFreeName(c, name); err != nil {
		return nil, noFD, err
	}
	if err := n.beforeNameChange(name, nil); err != nil {
		return nil, noFD, err
	}
	if err := fs.meter.reserveInode(); err != nil {
		return nil, noFD, err
	}
	if err := fs.runAllocating(c, func() (err error) { writeFD, err = call(mode); return err }); err != nil {
		fs.meter.counter.add(Usage{Inodes: -1})
		return nil, noFD, err
	}
	n.afterChange()

	var fd int
	if writeFD == noFD {
		fd, err = openPath(n.fd, name)
	} else {
		fd, err = reopen(writeFD, unix.O_PATH)
	}
	if err != nil {
		return nil, noFD, err
	}
	var st unix.Statx_t
	if child, err = n.childNode(name, fd, &st); err != nil {
		return nil, noFD, err
	}
	for _, v := range fs.views {
		v.ignore(child.ino)
	}
	fs.meter.counter.add(Usage{Bytes: chargeOf(&st)})

	// The mode already lacks the client's umask, so restore the bits that the server's umask removed. Check the owner
	// first, because another program could have replaced the file.
	masked := mode & permissionsBits &^ modeOf(&st)
	if masked != 0 && child.kind != Symlink && st.Uid == c.acting().UID && !n.hasDefaultACL() {
		err = chmod(child.fd, modeOf(&st)|masked)
	}
	child.noteChange()
	return child, writeFD, err
}

// undoCreate tries to remove a file whose creation could not be completed.
func (n *node) undoCreate(name string, child *node) {
	flags := 0
	if child.kind == Directory {
		flags = unix.AT_REMOVEDIR
	}
	if unix.Unlinkat(n.fd, name, flags) == nil {
		child.afterUnlink()
		n.afterChange()
	}
}
