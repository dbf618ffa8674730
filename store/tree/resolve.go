package tree

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// inodeBodyBytes is the length of an inode handle's body: the inode number and a fingerprint.
const inodeBodyBytes = 16

// errMount is the error for a name that is a mount point.
const errMount = unix.EACCES

// rootLocation says where the volume's root directory is.
type rootLocation struct {
	device  uint64
	mountID uint64
	mountFD int                    // The root, opened for open_by_handle_at.
	prefix  atomic.Pointer[string] // The root's path when last read, with a trailing slash.
}

func deviceOf(st *unix.Statx_t) uint64 { return unix.Mkdev(st.Dev_major, st.Dev_minor) }

func (t *Tree) openRoot(directory string, key []byte) error {
	fd, err := openAt(unix.AT_FDCWD, directory, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	var st unix.Statx_t
	if err := stat(fd, &st); err != nil {
		closeFD(fd)
		return err
	}
	handle := RootHandle(t.id)
	if t.snapshot == nil {
		identity := inodeBody(fd, &st)
		t.signer = newSigner(key, identity[:])
	} else {
		handle = t.newHandle(kindSnapshotRoot, 0, nil)
	}
	t.root = t.addNode(handle, fd, &st)
	t.location.device, t.location.mountID = deviceOf(&st), st.Mnt_id
	if _, err := t.refreshPrefix(); err != nil {
		t.root.release()
		return err
	}
	if !t.capabilities.KernelHandles || !t.useKernelHandles() {
		t.index = newIndex(t)
	}
	return nil
}

// useKernelHandles reports whether this process can open the volume's files by kernel handle, and if so prepares for
// that.
func (t *Tree) useKernelHandles() bool {
	kernel, mountID, err := unix.NameToHandleAt(t.root.fd, "", unix.AT_EMPTY_PATH)
	if err != nil || !fitsHandle(kernel) {
		return false
	}
	if t.location.mountFD, err = t.root.syncDescriptor(); err != nil {
		return false
	}
	fd, err := unix.OpenByHandleAt(t.location.mountFD, kernel, unix.O_PATH|unix.O_CLOEXEC)
	if err != nil {
		return false
	}
	closeFD(fd)
	t.location.mountID = uint64(mountID)
	return true
}

func fitsHandle(kernel unix.FileHandle) bool {
	return kernel.Size() <= maxBodyBytes && uint32(kernel.Type()) <= math.MaxUint8
}

// inodeBody returns a file's inode number and a fingerprint that distinguishes it from earlier files with the same
// number. The fingerprint is a hash of the kernel's handle, which contains a generation and takes no privilege to
// obtain. If the filesystem has no handles, it is the birth time.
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

// onOtherMount reports whether a file belongs to another mount or btrfs subvolume. Before Linux 5.8 there is no mount
// ID, and only devices can be compared. That is done for directories alone, because overlayfs gives other files device
// numbers of their own.
func (t *Tree) onOtherMount(st *unix.Statx_t) bool {
	return st.Mask&unix.STATX_MNT_ID != 0 && st.Mnt_id != t.location.mountID ||
		typeOf(st) == Directory && deviceOf(st) != t.location.device
}

// identify describes the file behind fd in st, and returns its handle.
func (t *Tree) identify(fd int, st *unix.Statx_t) (Handle, error) {
	switch err := statRealMode(fd, st); {
	case err != nil:
		return Handle{}, err
	case t.onOtherMount(st):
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
	case uint64(mountID) != t.location.mountID:
		return Handle{}, errMount
	case !fitsHandle(kernel):
		return Handle{}, unix.EOVERFLOW
	}
	return t.newHandle(kindKernel, byte(kernel.Type()), kernel.Bytes()), nil
}

func (t *Tree) isRoot(st *unix.Statx_t) bool {
	return st.Ino == t.root.ino && deviceOf(st) == t.location.device
}

// resolve returns the node of a handle, which the caller must release. It refuses a snapshot's handle with EROFS, so a
// call can reach a snapshot only by choosing resolveToRead.
func (t *Tree) resolve(h Handle) (*node, error) {
	if h.inSnapshots() {
		return nil, cmp.Or(t.checkIssued(h), error(unix.EROFS))
	}
	return t.resolveOwn(h)
}

// resolveOwn returns the node of a file of this very tree.
func (t *Tree) resolveOwn(h Handle) (*node, error) {
	if err := t.checkStopped(); err != nil {
		return nil, err
	}
	if n := t.inUse(h); n != nil {
		// An open file stays usable wherever it is moved. A directory does not, since it gives access to other files.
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
	return t.addNode(h, fd, &st), nil
}

// asDirectory passes on the result of resolving a handle that must name a directory.
func asDirectory(n *node, err error) (*node, error) {
	if err != nil || n.kind == Directory {
		return n, err
	}
	n.release()
	if n.kind == Symlink {
		return nil, unix.ELOOP
	}
	return nil, unix.ENOTDIR
}

// asRegular passes on the result of resolving a handle that must name a regular file.
func asRegular(n *node, err error) (*node, error) {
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
	fd, err := retryEINTR(func() (int, error) {
		return unix.OpenByHandleAt(t.location.mountFD, kernel, unix.O_PATH|unix.O_CLOEXEC)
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
