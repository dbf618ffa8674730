package tree

import (
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// node is a file that a call or a client is using. There is one for each such file, and none for the rest.
type node struct {
	tree   *Tree
	handle Handle
	fd     int // O_PATH: it grants nothing, and opens no device or FIFO.
	ino    uint64
	kind   Type
	refs   int // Guarded by tree.mu.

	unlinked  atomic.Bool  // Its last name was removed through this tree.
	setID     atomic.Bool  // It may have a setuid or setgid bit for a write to clear.
	sizeFloor atomic.Int64 // Its size when last seen, which spares most reads a stat.

	// mu is held while the file's attributes or a directory's names change, though not for the sync.
	mu sync.Mutex

	syncState
	charge
}

// inUse returns the node of a handle with a new reference, or nil if it has none.
func (t *Tree) inUse(h Handle) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.nodes[h]
	if n != nil {
		n.refs++
	}
	return n
}

// adopt takes over an O_PATH descriptor, and returns its file's node with a new reference.
func (t *Tree) adopt(h Handle, fd int, st *unix.Statx_t) *node {
	t.mu.Lock()
	n := t.nodes[h]
	if n == nil {
		n = &node{tree: t, handle: h, fd: fd, ino: st.Ino, kind: typeOf(st), syncState: syncState{syncFD: noFD}}
		t.nodes[h] = n
		fd = noFD
	}
	n.refs++
	t.mu.Unlock()
	closeFD(fd)
	return n
}

// adoptUnknown is adopt for a descriptor whose handle has yet to be found.
func (t *Tree) adoptUnknown(fd int, st *unix.Statx_t) (*node, error) {
	h, err := t.identify(fd, st)
	if err != nil {
		closeFD(fd)
		return nil, err
	}
	return t.adopt(h, fd, st), nil
}

// adoptChild takes over the O_PATH descriptor of a name in the directory n.
func (n *node) adoptChild(name string, fd int, st *unix.Statx_t) (*node, error) {
	child, err := n.tree.adoptUnknown(fd, st)
	if err == nil {
		n.tree.index.put(st.Ino, n.ino, name)
	}
	return child, err
}

// retain returns n with another reference.
func (n *node) retain() *node {
	n.tree.mu.Lock()
	defer n.tree.mu.Unlock()
	n.refs++
	return n
}

// release drops a reference. It accepts nil.
func (n *node) release() {
	if n == nil {
		return
	}
	t := n.tree
	t.mu.Lock()
	n.refs--
	last := n.refs == 0
	if last {
		delete(t.nodes, n.handle)
		n.refundLocked()
	}
	t.mu.Unlock()
	if last {
		closeFD(n.syncFD)
		closeFD(n.fd)
	}
}

// eachNode visits the nodes that are in use now.
func (t *Tree) eachNode(visit func(*node)) {
	t.mu.Lock()
	nodes := make([]*node, 0, len(t.nodes))
	for _, n := range t.nodes {
		n.refs++
		nodes = append(nodes, n)
	}
	t.mu.Unlock()
	for _, n := range nodes {
		visit(n)
		n.release()
	}
}

// beforeChange must precede every change of n, with the gate held. The change may replace the data in
// [offset, end).
func (n *node) beforeChange(offset, end int64) error {
	if err := n.tree.check(); err != nil {
		return err
	}
	for _, v := range n.tree.views {
		v.preserve(n, offset, end)
	}
	if err := n.tree.lease.Hold(); err != nil {
		return fmt.Errorf("%w: %w", unix.EIO, err)
	}
	return n.track()
}

// afterChange must follow, whether the change worked or not. A write calls its two parts itself.
func (n *node) afterChange() {
	n.noteChange()
	n.settle()
}
