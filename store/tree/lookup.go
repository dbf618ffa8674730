package tree

import (
	"cmp"
	"strings"

	"golang.org/x/sys/unix"
)

// The longest name and symlink target.
const (
	MaxNameBytes    = 255
	MaxSymlinkBytes = unix.PathMax - 1
)

func checkName(name string) error {
	switch {
	case name == "":
		return unix.EINVAL
	case len(name) > MaxNameBytes:
		return unix.ENAMETOOLONG
	case name == "." || name == ".." || strings.ContainsAny(name, "/\x00"):
		return ErrBadName
	}
	return nil
}

// resolveFor resolves a directory handle and validates a name that will be created or removed in it.
func (t *Tree) resolveFor(dir Handle, name string) (*node, error) {
	n, err := asDirectory(t.resolve(dir))
	if err != nil {
		return nil, err
	}
	if err := checkName(name); err != nil {
		n.release()
		return nil, err
	}
	if t.served.isNamedBy(n, name) {
		n.release()
		return nil, unix.EROFS
	}
	return n, nil
}

// search opens a name in the directory n with O_PATH, if the caller may search it.
func (n *node) search(c Caller, name string) (fd int, err error) {
	err = c.run(func() (err error) {
		fd, err = openPath(n.fd, name)
		return err
	})
	return fd, err
}

// describe returns the handle and attributes of an O_PATH descriptor, and closes it.
func (fs *fileSet) describe(fd int) (Handle, Attr, error) {
	defer closeFD(fd)
	began := changeLog.now()
	var st unix.Statx_t
	h, err := fs.issuer.identify(fd, &st)
	if err != nil {
		return Handle{}, Attr{}, err
	}
	return h, fs.attrOf(&st, began), nil
}

// describeChild is describe for a name in the directory n.
func (n *node) describeChild(name string, fd int) (Handle, Attr, error) {
	h, attr, err := n.files.describe(fd)
	switch {
	case isAny(err, unix.ESTALE), err == nil && attr.Links == 0:
		return Handle{}, Attr{}, unix.ENOENT // The file was removed just now.
	case err == nil:
		n.files.index.put(attr.FileID, n.ino, name)
	}
	return h, attr, err
}

// Lookup finds a name in a directory. A mount point gives EACCES.
func (t *Tree) Lookup(c Caller, dir Handle, name string) (Handle, Attr, error) {
	if dir.isSnapshotList() {
		return t.served.lookup(dir, name)
	}
	parent, err := asDirectory(t.resolveToRead(dir))
	if err != nil {
		return Handle{}, Attr{}, err
	}
	defer parent.release()
	if err := checkName(name); err != nil {
		return Handle{}, Attr{}, err
	}
	fd, err := parent.search(c, name)
	switch {
	case (err == nil || isAny(err, unix.ENOENT)) && t.served.isNamedBy(parent, name):
		if err == nil {
			closeFD(fd)
		}
		h, attr := t.served.describeList()
		return h, attr, nil
	case err != nil:
		return Handle{}, Attr{}, err
	case parent.isHidden(name):
		closeFD(fd)
		return Handle{}, Attr{}, unix.ENOENT
	}
	return parent.describeChild(name, fd)
}

// Parent returns the parent of a directory. For the root it gives ENOENT.
func (t *Tree) Parent(c Caller, dir Handle) (Handle, Attr, error) {
	if dir.isSnapshotList() {
		attr, err := t.GetAttr(t.Root())
		return t.Root(), attr, cmp.Or(t.served.checkIssued(dir), err)
	}
	n, err := asDirectory(t.resolveToRead(dir))
	if err != nil {
		return Handle{}, Attr{}, err
	}
	defer n.release()
	switch n {
	case t.files.root:
		return Handle{}, Attr{}, unix.ENOENT
	case n.files.root:
		h, attr := t.served.describeList()
		return h, attr, nil
	}
	fd, err := n.search(c, "..")
	if err != nil {
		return Handle{}, Attr{}, err
	}
	// The directory may have been moved out of the volume since it was resolved.
	if err := n.files.location.confineDirectory(fd); err != nil {
		closeFD(fd)
		return Handle{}, Attr{}, err
	}
	return n.files.describe(fd)
}

// Readlink returns a symlink's target. Any other kind of file gives EINVAL.
func (t *Tree) Readlink(h Handle) (string, error) {
	n, err := t.resolveToRead(h)
	if isAny(err, unix.EISDIR) {
		return "", unix.EINVAL
	} else if err != nil {
		return "", err
	}
	defer n.release()
	if n.kind != Symlink {
		return "", unix.EINVAL
	}
	return readlinkAt(n.fd, "")
}
