package tree

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// MaxXattrBytes is the kernel's limit on a value, and on a file's list of names. Filesystems allow less.
const MaxXattrBytes = 64 << 10

// Extended attributes are not counted against a volume's size, so each file's are bounded.
const (
	maxXattrsPerFile     = 128
	maxXattrBytesPerFile = 128 << 10
)

// userPrefix is the only namespace that clients can use. They send names without this prefix.
const userPrefix = "user."

// XattrMode says whether an attribute must exist before it is set.
type XattrMode uint8

// The modes. The values are those of NFS and of the kernel.
const (
	XattrEither  XattrMode = iota
	XattrCreate            // Fails with EEXIST if the attribute exists.
	XattrReplace           // Fails with ENODATA if the attribute does not exist.
)

func (t *Tree) resolveForXattrs(h Handle, resolve func(Handle) (*node, error)) (*node, error) {
	if !t.files.capabilities.Xattrs {
		return nil, unix.EOPNOTSUPP
	}
	return resolve(h)
}

func checkXattrName(name string) error {
	switch {
	case name == "" || strings.Contains(name, "\x00"):
		return unix.EINVAL
	case len(userPrefix)+len(name) > MaxNameBytes:
		return unix.ENAMETOOLONG
	}
	return nil
}

// GetXattr returns an extended attribute, or ENODATA.
func (t *Tree) GetXattr(c Caller, h Handle, name string) (value []byte, err error) {
	if err := checkXattrName(name); err != nil {
		return nil, err
	}
	n, err := t.resolveForXattrs(h, t.resolveToRead)
	if isAny(err, unix.EISDIR) { // The list of snapshots has no attributes.
		return nil, unix.ENODATA
	} else if err != nil {
		return nil, err
	}
	defer n.release()
	err = c.run(func() (err error) {
		value, err = getXattr(n.fd, userPrefix+name)
		return err
	})
	return value, err
}

// ListXattrs returns the names of a file's extended attributes, sorted, to a caller who may read it.
func (t *Tree) ListXattrs(c Caller, h Handle) ([]string, error) {
	n, err := t.resolveForXattrs(h, t.resolveToRead)
	if isAny(err, unix.EISDIR) { // The list of snapshots has no attributes.
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer n.release()
	attr, err := n.attr()
	if err != nil {
		return nil, err
	}
	if n.permissions(c, &attr)&MayRead == 0 {
		return nil, unix.EACCES
	}
	all, err := listXattrs(n.fd)
	var names []string
	for _, name := range all {
		if name, ok := strings.CutPrefix(name, userPrefix); ok {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, err
}

// SetXattr sets an extended attribute. One that is too large, alone or with the others, gives E2BIG, or
// ENOSPC from a filesystem with a lower limit.
func (t *Tree) SetXattr(c Caller, h Handle, name string, value []byte, mode XattrMode) (DirChange, error) {
	if mode > XattrReplace {
		return DirChange{}, unix.EINVAL
	}
	return t.changeXattr(h, name, func(n *node) error {
		if err := n.fitXattr(userPrefix+name, len(value)); err != nil {
			return err
		}
		return t.files.runAllocating(c, func() error {
			return unix.Setxattr(procPath(n.fd), userPrefix+name, value, int(mode))
		})
	})
}

// RemoveXattr removes an extended attribute, or returns ENODATA.
func (t *Tree) RemoveXattr(c Caller, h Handle, name string) (DirChange, error) {
	return t.changeXattr(h, name, func(n *node) error {
		return c.run(func() error { return unix.Removexattr(procPath(n.fd), userPrefix+name) })
	})
}

func (t *Tree) changeXattr(h Handle, name string, change func(*node) error) (DirChange, error) {
	if err := checkXattrName(name); err != nil {
		return DirChange{}, err
	}
	n, err := t.resolveForXattrs(h, t.resolve)
	if err != nil {
		return DirChange{}, err
	}
	defer n.release()
	changes, err := t.files.edit(n, n, func() (*node, error) {
		if err := n.beforeChange(0, 0); err != nil {
			return nil, err
		}
		if err := change(n); err != nil {
			return nil, err
		}
		n.afterChange()
		return nil, nil
	})
	// A write can change a regular file during an edit, so only a directory's change is atomic.
	changes[0].Atomic = changes[0].Atomic && n.kind == Directory
	return changes[0], err
}

func (n *node) fitXattr(name string, valueBytes int) error {
	names, err := listXattrs(n.fd)
	if err != nil {
		return err
	}
	count, total := 1, valueBytes
	for _, other := range names {
		if other != name && strings.HasPrefix(other, userPrefix) {
			size, _ := unix.Getxattr(procPath(n.fd), other, nil) // One that can't be read counts as empty.
			count, total = count+1, total+max(size, 0)
		}
	}
	if valueBytes > MaxXattrBytes || count > maxXattrsPerFile || total > maxXattrBytesPerFile {
		return unix.E2BIG
	}
	return nil
}

func getXattr(fd int, name string) ([]byte, error) {
	return readSized(func(buffer []byte) (int, error) { return unix.Getxattr(procPath(fd), name, buffer) })
}

// listXattrs returns the names of every namespace.
func listXattrs(fd int) ([]string, error) {
	list, err := readSized(func(buffer []byte) (int, error) { return unix.Listxattr(procPath(fd), buffer) })
	return strings.FieldsFunc(string(list), func(r rune) bool { return r == 0 }), err
}

// readSized calls read with a small buffer, which suits most attributes, and if necessary again with the largest.
func readSized(read func([]byte) (int, error)) ([]byte, error) {
	const usualBytes = 256
	buffer := make([]byte, usualBytes)
	n, err := read(buffer)
	if isAny(err, unix.ERANGE) {
		buffer = make([]byte, MaxXattrBytes)
		n, err = read(buffer)
	}
	if err != nil {
		return nil, err
	}
	return slices.Clone(buffer[:n]), nil
}
