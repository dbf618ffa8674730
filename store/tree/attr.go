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
	Major, Minor uint32 // Of a device.
	FileID       uint64
	Change       uint64 // Differs after every change. It may also move once without one.
	SizeBytes    int64
	UsedBytes    int64

	Atime, Mtime, Ctime time.Time
}

// attrOf converts a stat that was made after began.
func (t *Tree) attrOf(st *unix.Statx_t, began moment) Attr {
	attr := Attr{
		Type: typeOf(st), Mode: modeOf(st), Links: st.Nlink, UID: st.Uid, GID: st.Gid,
		Major: st.Rdev_major, Minor: st.Rdev_minor, FileID: st.Ino,
		SizeBytes: int64(st.Size), UsedBytes: int64(st.Blocks) * statBlockBytes,
		Atime: timeOf(st.Atime), Mtime: timeOf(st.Mtime), Ctime: timeOf(st.Ctime),
	}
	attr.Change = changeLog.attribute(fileKey{t.place.device, st.Ino}, attr.Ctime, t.shared.Load(), began)
	return attr
}

func (n *node) attr() (Attr, error) {
	began := changeLog.now()
	var st unix.Statx_t
	if err := statUnlent(n.fd, &st); err != nil {
		return Attr{}, err
	}
	return n.tree.attrOf(&st, began), nil
}

// GetAttr describes a file, which may be one that is open and has no name left.
func (t *Tree) GetAttr(h Handle) (Attr, error) {
	n, err := t.resolve(h)
	if err != nil {
		return Attr{}, err
	}
	defer n.release()
	return n.attr()
}

// Permission is a set of things that a caller may do to a file.
type Permission uint8

// The permissions. To execute a directory is to search it.
const (
	MayExecute Permission = unix.X_OK
	MayWrite   Permission = unix.W_OK
	MayRead    Permission = unix.R_OK
)

// Access returns what the caller may do to a file.
func (t *Tree) Access(c Caller, h Handle) (Permission, Attr, error) {
	n, err := t.resolve(h)
	if err != nil {
		return 0, Attr{}, err
	}
	defer n.release()
	attr, err := n.attr()
	if err != nil {
		return 0, Attr{}, err
	}
	return n.permissions(c, &attr), attr, nil
}

// permissions asks the kernel, which knows of ACLs. Before Linux 5.8 it can't be asked on behalf of a
// thread's fsuid, and the mode decides.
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
		return permissionsByMode(c.acting(), attr)
	}
	if attr.Type == Regular {
		// A pool that is mounted noexec says nothing of what its clients may run.
		granted |= permissionsByMode(c.acting(), attr) & MayExecute
	}
	return granted
}

func permissionsByMode(c Caller, attr *Attr) Permission {
	const all, anyExecute = MayRead | MayWrite | MayExecute, 0o111
	switch {
	case c.UID == 0 && (attr.Type == Directory || attr.Mode&anyExecute != 0):
		return all
	case c.UID == 0:
		return MayRead | MayWrite
	case c.UID == attr.UID:
		return Permission(attr.Mode>>6) & all
	case c.GID == attr.GID || slices.Contains(c.Groups, attr.GID):
		return Permission(attr.Mode>>3) & all
	default:
		return Permission(attr.Mode) & all
	}
}
