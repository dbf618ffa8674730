package tree

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// inodeBodyBytes is an inode's number and its fingerprint.
const inodeBodyBytes = 16

// errMount refuses a name on which something is mounted.
const errMount = unix.EACCES

// place is where the root folder lies.
type place struct {
	device  uint64
	mountID uint64
	mountFD int                    // The root, opened for open_by_handle_at.
	prefix  atomic.Pointer[string] // Its path and a slash, when last seen.
}

func deviceOf(st *unix.Statx_t) uint64 { return unix.Mkdev(st.Dev_major, st.Dev_minor) }

func (t *Tree) openRoot(folder string, key []byte) error {
	fd, err := openAt(unix.AT_FDCWD, folder, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	var st unix.Statx_t
	if err := stat(fd, &st); err != nil {
		closeFD(fd)
		return err
	}
	t.root = t.adopt(RootHandle(t.id), fd, &st)
	t.place.device, t.place.mountID = deviceOf(&st), st.Mnt_id
	identity := inodeBody(fd, &st)
	t.signer = newSigner(key, identity[:])
	if _, err := t.refreshPrefix(); err != nil {
		t.root.release()
		return err
	}
	if !t.abilities.KernelHandles || !t.useKernelHandles() {
		t.index = newIndex(t)
	}
	return nil
}

// useKernelHandles reports whether this process can open the folder's files by handle.
func (t *Tree) useKernelHandles() bool {
	kernel, mountID, err := unix.NameToHandleAt(t.root.fd, "", unix.AT_EMPTY_PATH)
	if err != nil || !fitsHandle(kernel) {
		return false
	}
	if t.place.mountFD, err = t.root.descriptor(); err != nil {
		return false
	}
	fd, err := unix.OpenByHandleAt(t.place.mountFD, kernel, unix.O_PATH|unix.O_CLOEXEC)
	if err != nil {
		return false
	}
	closeFD(fd)
	t.place.mountID = uint64(mountID)
	return true
}

func fitsHandle(kernel unix.FileHandle) bool {
	return kernel.Size() <= maxBodyBytes && uint32(kernel.Type()) <= math.MaxUint8
}

// inodeBody tells a file from an earlier one with the same inode number. The kernel's handle holds a
// generation, and making one takes no privilege. Where there is none, the time of birth must do.
func inodeBody(fd int, st *unix.Statx_t) (body [inodeBodyBytes]byte) {
	binary.BigEndian.PutUint64(body[:], st.Ino)
	if kernel, _, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH); err == nil {
		sum := sha256.Sum256(kernel.Bytes())
		copy(body[8:], sum[:])
	} else if st.Mask&unix.STATX_BTIME != 0 {
		binary.BigEndian.PutUint64(body[8:], uint64(timeOf(st.Btime).UnixNano()))
	}
	return body
}

// elsewhere reports whether a file belongs to another mount or btrfs subvolume. Before Linux 5.8 only
// devices can be compared, and overlayfs gives its files, but not its directories, devices of their own.
func (t *Tree) elsewhere(st *unix.Statx_t) bool {
	return st.Mask&unix.STATX_MNT_ID != 0 && st.Mnt_id != t.place.mountID ||
		typeOf(st) == Directory && deviceOf(st) != t.place.device
}

// identify describes the file behind fd in st, and returns its handle.
func (t *Tree) identify(fd int, st *unix.Statx_t) (Handle, error) {
	switch err := statUnlent(fd, st); {
	case err != nil:
		return Handle{}, err
	case t.elsewhere(st):
		return Handle{}, errMount
	case t.isRoot(st):
		return t.root.handle, nil
	case t.index != nil:
		body := inodeBody(fd, st)
		return t.newHandle(kindInode, 0, body[:]), nil
	}
	kernel, mountID, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH)
	switch {
	case err != nil:
		return Handle{}, err
	case uint64(mountID) != t.place.mountID:
		return Handle{}, errMount
	case !fitsHandle(kernel):
		return Handle{}, unix.EOVERFLOW
	}
	return t.newHandle(kindKernel, byte(kernel.Type()), kernel.Bytes()), nil
}

func (t *Tree) isRoot(st *unix.Statx_t) bool {
	return st.Ino == t.root.ino && deviceOf(st) == t.place.device
}

// resolve returns the node of a handle, which the caller must release.
func (t *Tree) resolve(h Handle) (*node, error) {
	if err := t.check(); err != nil {
		return nil, err
	}
	if n := t.inUse(h); n != nil {
		// An open file stays usable wherever it is moved. A directory would lead to more.
		if n.kind == Directory && n != t.root {
			if err := t.confineDirectory(n.fd); err != nil {
				n.release()
				return nil, err
			}
		}
		return n, nil
	}
	if !t.Issued(h) || (h.kind() == kindInode) != (t.index != nil) {
		return nil, unix.ESTALE
	}
	open := t.openKernelHandle
	if t.index != nil {
		open = t.index.open
	}
	var st unix.Statx_t
	fd, err := open(h, &st)
	if err != nil {
		return nil, err
	}
	return t.adopt(h, fd, &st), nil
}

// resolveDirectory is resolve for a handle that must name a directory.
func (t *Tree) resolveDirectory(h Handle) (*node, error) {
	n, err := t.resolve(h)
	if err != nil || n.kind == Directory {
		return n, err
	}
	n.release()
	if n.kind == Symlink {
		return nil, unix.ELOOP
	}
	return nil, unix.ENOTDIR
}

// resolveRegular is resolve for a handle that must name a regular file.
func (t *Tree) resolveRegular(h Handle) (*node, error) {
	n, err := t.resolve(h)
	if err != nil {
		return nil, err
	}
	if err := n.kind.needRegular(); err != nil {
		n.release()
		return nil, err
	}
	return n, nil
}

func (t *Tree) openKernelHandle(h Handle, st *unix.Statx_t) (int, error) {
	kernel := unix.NewFileHandle(int32(h.bytes[typeAt]), h.body())
	fd, err := uninterrupted(func() (int, error) {
		return unix.OpenByHandleAt(t.place.mountFD, kernel, unix.O_PATH|unix.O_CLOEXEC)
	})
	if isAny(err, unix.ENOENT, unix.EINVAL) {
		return noFD, unix.ESTALE
	} else if err != nil {
		return noFD, err
	}
	switch err = stat(fd, st); {
	case err != nil:
	case st.Nlink == 0:
		err = unix.ESTALE
	case typeOf(st) == Directory:
		err = t.confineDirectory(fd)
	case st.Nlink == 1:
		err = t.confineFile(fd)
	}
	if err != nil {
		closeFD(fd)
		return noFD, err
	}
	return fd, nil
}
