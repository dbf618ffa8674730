package tree

import (
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// node is the in-memory state of a file that a call or a client is using. Each such file has exactly one node, and
// other files have none.
type node struct {
	tree   *Tree
	handle Handle
	fd     int // An O_PATH descriptor, which permits no I/O and does not open a device or a FIFO.
	ino    uint64
	kind   Type
	refs   int // Guarded by tree.mu.

	unlinked  atomic.Bool  // The file's last link was removed through this tree.
	setID     atomic.Bool  // The file may have a setuid or setgid bit that a write must clear.
	sizeFloor atomic.Int64 // The size when last seen. It saves most reads a stat.

	// mu is held while the file's attributes or a directory's entries change. It is released before the sync.
	mu sync.Mutex

	syncState
	charge
}

// inUse returns the node of a handle with a new reference, or nil if the file is not in use.
func (t *Tree) inUse(h Handle) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.nodes[h]
	if n != nil {
		n.refs++
	}
	return n
}

// addNode takes ownership of an O_PATH descriptor, and returns the file's node with a new reference. If the file has a
// node already, it closes the descriptor.
func (t *Tree) addNode(h Handle, fd int, st *unix.Statx_t) *node {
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

// identifyNode is addNode for a descriptor whose handle is not known yet. It fills in st.
func (t *Tree) identifyNode(fd int, st *unix.Statx_t) (*node, error) {
	h, err := t.identify(fd, st)
	if err != nil {
		closeFD(fd)
		return nil, err
	}
	return t.addNode(h, fd, st), nil
}

// childNode is identifyNode for an entry of the directory n. It also records the entry in the index.
func (n *node) childNode(name string, fd int, st *unix.Statx_t) (*node, error) {
	child, err := n.tree.identifyNode(fd, st)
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
		n.unchargeLocked()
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

// beforeChange must be called before every change of n, with changeLock held. The change may replace the data in
// [offset, end), so running snapshots save that range first.
func (n *node) beforeChange(offset, end int64) error {
	if err := n.tree.checkStopped(); err != nil {
		return err
	}
	if n.tree.snapshot != nil {
		return unix.EROFS
	}
	for _, v := range n.tree.views {
		v.preserve(n, offset, end)
	}
	if err := n.tree.lease.Hold(); err != nil {
		return fmt.Errorf("%w: %w", unix.EIO, err)
	}
	return n.loadCharge()
}

// afterChange must be called after the change, whether or not it succeeded. A write instead calls noteChange and
// finishWrite, which saves it a stat.
func (n *node) afterChange() {
	n.noteChange()
	n.reconcile()
}
