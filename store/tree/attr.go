package tree

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Type is a kind of file. The values are those of both NFS versions.
type Type uint8

// The kinds of file.
const (
	Regular Type = iota + 1
	Directory
	BlockDevice
	CharDevice
	Symlink
	Socket
	FIFO
)

var formatOfType = [...]uint32{
	Regular: unix.S_IFREG, Directory: unix.S_IFDIR, BlockDevice: unix.S_IFBLK, CharDevice: unix.S_IFCHR,
	Symlink: unix.S_IFLNK, Socket: unix.S_IFSOCK, FIFO: unix.S_IFIFO,
}

const (
	modeBits        = 0o7777
	statBlockBytes  = 512 // The unit of st_blocks.
	permissionsBits = 0o777
	anyExecute      = 0o111
)

func typeOf(st *unix.Statx_t) Type {
	return Type(slices.Index(formatOfType[:], uint32(st.Mode)&unix.S_IFMT))
}

func modeOf(st *unix.Statx_t) uint32         { return uint32(st.Mode) & modeBits }
func timeOf(t unix.StatxTimestamp) time.Time { return time.Unix(t.Sec, int64(t.Nsec)) }

func (k Type) needRegular() error {
	switch k {
	case Regular:
		return nil
	case Directory:
		return unix.EISDIR
	case Symlink:
		return unix.ELOOP
	default:
		return ErrWrongType
	}
}

// Attr describes a file.
type Attr struct {
	Type         Type
	Mode         uint32 // The permissions, with the setuid, setgid and sticky bits.
	Links        uint32
	UID, GID     uint32
	Major, Minor uint32 // The device number of a device node.
	FileID       uint64
	Filesystem   uint64 // Zero in the volume itself. Each snapshot has its own value, since snapshots share file IDs.
	Change       uint64 // The NFS change attribute. It differs after every change, and may also move once without one.
	SizeBytes    int64
	UsedBytes    int64

	Atime, Mtime, Ctime time.Time
}

// attrOf converts the result of a stat that started after began.
func (fs *fileSet) attrOf(st *unix.Statx_t, began statStart) Attr {
	attr := Attr{
		Type: typeOf(st), Mode: modeOf(st), Links: st.Nlink, UID: st.Uid, GID: st.Gid,
		Major: st.Rdev_major, Minor: st.Rdev_minor, FileID: st.Ino,
		SizeBytes: int64(st.Size), UsedBytes: int64(st.Blocks) * statBlockBytes,
		Atime: timeOf(st.Atime), Mtime: timeOf(st.Mtime), Ctime: timeOf(st.Ctime),
	}
	if s := fs.snapshot; s != nil {
		// The real ctime moves whenever another snapshot links to the file, or is deleted.
		attr.Filesystem, attr.Ctime, attr.Change = tagOf(s.ID)+1, s.CreatedAt, uint64(s.CreatedAt.UnixNano())
		return attr
	}
	file := fileKey{fs.location.device, st.Ino}
	attr.Change = changeLog.attribute(file, attr.Ctime, fs.status.outsideWriters.Load(), began)
	return attr
}

func (n *node) attr() (Attr, error) {
	began := changeLog.now()
	var st unix.Statx_t
	if err := statRealMode(n.fd, &st); err != nil {
		return Attr{}, err
	}
	return n.files.attrOf(&st, began), nil
}

// GetAttr returns a file's attributes. It also works on a file that is open and has been deleted.
func (t *Tree) GetAttr(h Handle) (Attr, error) {
	if h.isSnapshotList() {
		_, attr := t.served.describeList()
		return attr, t.served.checkIssued(h)
	}
	n, err := t.resolveToRead(h)
	if isAny(err, unix.ESTALE) && h.inSnapshots() {
		// Linux asks for a file's attributes before it closes it, and would never close it if that failed.
		if n = t.served.stillOpen(h); n != nil {
			err = nil
		}
	}
	if err != nil {
		return Attr{}, err
	}
	defer n.release()
	return n.attr()
}

// Permission is a set of things that a caller may do to a file.
type Permission uint8

// These are the permissions. For a directory, MayExecute is permission to search it.
const (
	MayExecute Permission = unix.X_OK
	MayWrite   Permission = unix.W_OK
	MayRead    Permission = unix.R_OK
)

// Access returns what the caller may do to a file.
func (t *Tree) Access(c Caller, h Handle) (Permission, Attr, error) {
	if h.isSnapshotList() {
		attr, err := t.GetAttr(h)
		return MayRead | MayExecute, attr, err
	}
	n, err := t.resolveToRead(h)
	if err != nil {
		return 0, Attr{}, err
	}
	defer n.release()
	attr, err := n.attr()
	if err != nil {
		return 0, Attr{}, err
	}
	granted := n.permissions(c, &attr)
	if h.inSnapshots() {
		granted &^= MayWrite
	}
	return granted, attr, nil
}

// permissions asks the kernel what the caller may do, so that ACLs count. Before Linux 5.8 the kernel can't answer for
// a thread's fsuid, and the ACL is evaluated here instead.
func (n *node) permissions(c Caller, attr *Attr) Permission {
	var granted Permission
	err := c.run(func() error {
		for _, asked := range [...]Permission{MayRead, MayWrite, MayExecute} {
			switch err := unix.Faccessat2(n.fd, "", uint32(asked), unix.AT_EACCESS|unix.AT_EMPTY_PATH); {
			case err == nil:
				granted |= asked
			case !isAny(err, unix.EACCES, unix.EROFS, unix.ETXTBSY):
				return err
			}
		}
		return nil
	})
	if err != nil && !isAny(err, unix.EACCES) {
		return n.permissionsByACL(c.acting(), attr)
	}
	if attr.Type == Regular && granted&MayExecute == 0 && attr.Mode&anyExecute != 0 {
		// The kernel denies execution if the pool is mounted noexec, but that option does not apply to NFS clients.
		granted |= n.permissionsByACL(c.acting(), attr) & MayExecute
	}
	return granted
}

// permissionsByACL works out what the kernel would answer. It grants nothing if the ACL can't be read.
func (n *node) permissionsByACL(c Caller, attr *Attr) Permission {
	switch {
	case c.UID == 0 && (attr.Type == Directory || attr.Mode&anyExecute != 0):
		return MayRead | MayWrite | MayExecute
	case c.UID == 0:
		return MayRead | MayWrite
	}
	list, err := n.accessACL(attr.Mode)
	if err != nil {
		return 0
	}
	inGroup := func(gid uint32) bool { return c.GID == gid || slices.Contains(c.Groups, gid) }
	return Permission(list.Grants(c.UID, inGroup, attr.UID, attr.GID))
}
