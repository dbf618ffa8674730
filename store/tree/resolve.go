package tree

import (
	"cmp"

	"golang.org/x/sys/unix"
)

// errMount is the error for a name that is a mount point.
const errMount = unix.EACCES

// Issued reports whether this tree issued h. The file may have been deleted since, but not its snapshot. It does
// not block.
func (t *Tree) Issued(h Handle) bool {
	if h.inSnapshots() {
		return t.served.issued(h)
	}
	return t.files.issuer.issued(h, nil)
}

// resolve returns the node of a handle, which the caller must release. It refuses a snapshot's handle with EROFS, so a
// call can reach a snapshot only by choosing resolveToRead.
func (t *Tree) resolve(h Handle) (*node, error) {
	if h.inSnapshots() {
		return nil, cmp.Or(t.served.checkIssued(h), error(unix.EROFS))
	}
	return t.files.resolve(h)
}

// resolveToRead is resolve for a call that changes nothing, and so also accepts the handle of a snapshot's file. The
// node then belongs to the snapshot's files. [SnapshotsName] has no node, and gives EISDIR.
func (t *Tree) resolveToRead(h Handle) (*node, error) {
	if h.inSnapshots() {
		return t.served.resolve(h)
	}
	return t.files.resolve(h)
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
