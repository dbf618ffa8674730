package tree

import (
	"errors"
	"slices"
	"sync"
)

// nodeTable holds the nodes of a [fileSet] that are in use, and counts the references to them.
type nodeTable struct {
	mu          sync.Mutex // Guards the rest, and each node's refs. No I/O is done under it.
	byHandle    map[Handle]*node
	closedDirty []*node // Files closed with unsynced writes, oldest first. Each holds a reference.
}

// inUse returns the node of a handle with a new reference, or nil if the file is not in use.
func (t *nodeTable) inUse(h Handle) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byHandle[h]
	if n != nil {
		n.refs++
	}
	return n
}

// add returns the node of a handle with a new reference. If the file has no node yet, create makes one, under the lock.
func (t *nodeTable) add(h Handle, create func() *node) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byHandle[h]
	if n == nil {
		n = create()
		t.byHandle[h] = n
	}
	n.refs++
	return n
}

// regularInUse is inUse, but only for a regular file.
func (t *nodeTable) regularInUse(h Handle) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byHandle[h]
	if n == nil || n.kind != Regular {
		return nil
	}
	n.refs++
	return n
}

// retain returns n with another reference.
func (n *node) retain() *node {
	n.files.nodes.mu.Lock()
	defer n.files.nodes.mu.Unlock()
	n.refs++
	return n
}

// release drops a reference. It accepts nil.
func (n *node) release() {
	if n == nil {
		return
	}
	t := &n.files.nodes
	t.mu.Lock()
	n.refs--
	last := n.refs == 0
	if last {
		delete(t.byHandle, n.handle)
		n.unchargeLocked()
	}
	t.mu.Unlock()
	if last {
		closeFD(n.syncFD)
		closeFD(n.fd)
	}
}

// each visits the nodes that are in use now.
func (t *nodeTable) each(visit func(*node)) {
	t.mu.Lock()
	nodes := make([]*node, 0, len(t.byHandle))
	for _, n := range t.byHandle {
		n.refs++
		nodes = append(nodes, n)
	}
	t.mu.Unlock()
	for _, n := range nodes {
		visit(n)
		n.release()
	}
}

// holdsOnlyRoot reports whether a set's own reference to its root is the only one to any node.
func (t *nodeTable) holdsOnlyRoot(root *node) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byHandle) == 1 && root.refs == 1
}

// maxClosedDirty limits the files that a tree keeps open only because they have unsynced writes.
const maxClosedDirty = 64

// keepUntilSynced keeps a file open until its writes are synced. The kernel forgets a failed write-back when it evicts
// the inode, and a client's commit would then wrongly succeed.
func (n *node) keepUntilSynced() {
	if !n.unsynced.Load() {
		return
	}
	t := &n.files.nodes
	var oldest *node
	t.mu.Lock()
	if !n.unlinked.Load() && !slices.Contains(t.closedDirty, n) {
		n.refs++
		t.closedDirty = append(t.closedDirty, n)
	}
	if len(t.closedDirty) > maxClosedDirty {
		oldest = t.closedDirty[0]
		t.closedDirty = slices.Delete(t.closedDirty, 0, 1)
	}
	t.mu.Unlock()
	if oldest != nil {
		_ = oldest.syncAndRelease() // A failure changes the verifier, which tells that file's writer.
	}
}

// dropClosedDirty undoes keepUntilSynced for a file that has been synced or deleted.
func (n *node) dropClosedDirty() {
	t := &n.files.nodes
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.Index(t.closedDirty, n); i >= 0 && (n.unlinked.Load() || !n.unsynced.Load()) {
		t.closedDirty = slices.Delete(t.closedDirty, i, i+1)
		n.refs-- // This is never the last reference, since the caller holds one.
	}
}

func (n *node) syncAndRelease() error {
	defer n.release()
	if !n.unsynced.Load() {
		return nil
	}
	return n.sync(false)
}

func (t *nodeTable) syncClosedDirty() error {
	t.mu.Lock()
	nodes := t.closedDirty
	t.closedDirty = nil
	t.mu.Unlock()
	var failures []error
	for _, n := range nodes {
		failures = append(failures, n.syncAndRelease())
	}
	return errors.Join(failures...)
}
