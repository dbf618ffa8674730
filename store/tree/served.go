package tree

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
)

// snapshotIdleTime is how long a served snapshot stays open after its last use.
const snapshotIdleTime = 10 * time.Minute

// ServedSnapshot is a complete snapshot that the volume's clients can read, in [SnapshotsName].
type ServedSnapshot struct {
	ID        store.ID
	Name      string // In lower case.
	Path      string // Its root directory, on the volume's filesystem or its pool's.
	CreatedAt time.Time
}

// snapshotSet holds the snapshots that a tree serves. Each one that is in use is a read-only [Tree] of its own.
type snapshotSet struct {
	mu        sync.Mutex // Guards the rest. Take it before any Tree.mu; do no I/O under it.
	byTag     map[uint64]*servedEntry
	byName    map[string]*servedEntry
	changedAt time.Time // Zero until the first SetSnapshots.
	retired   []*Tree   // The trees of deleted snapshots, until their last file is closed.
}

type servedEntry struct {
	ServedSnapshot
	tree   *Tree // Nil while the snapshot is closed.
	usedAt time.Time
}

// SetSnapshots replaces the snapshots that the tree serves. Once it has returned, the handles and open files of any
// other snapshot give ESTALE, so the caller may delete that snapshot. It does not block. A tree has no [SnapshotsName]
// until the first call.
func (t *Tree) SetSnapshots(snapshots []ServedSnapshot) {
	s := &t.served
	s.mu.Lock()
	defer s.mu.Unlock()
	byTag, byName := map[uint64]*servedEntry{}, map[string]*servedEntry{}
	for _, snapshot := range snapshots {
		tag := tagOf(snapshot.ID)
		entry := s.byTag[tag]
		if entry == nil || entry.ID != snapshot.ID || entry.Name != snapshot.Name || entry.Path != snapshot.Path {
			entry = &servedEntry{ServedSnapshot: snapshot}
		}
		byTag[tag], byName[entry.Name] = entry, entry
	}
	for tag, old := range s.byTag {
		if byTag[tag] != old && old.tree != nil {
			stale := error(unix.ESTALE)
			old.tree.stopped.Store(&stale)
			s.retired = append(s.retired, old.tree)
		}
	}
	if s.changedAt.IsZero() || !maps.Equal(byTag, s.byTag) {
		s.changedAt = time.Now()
	}
	s.byTag, s.byName = byTag, byName
}

// lastChange returns when the set last changed, or zero if the tree serves no snapshots at all.
func (s *snapshotSet) lastChange() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changedAt
}

func (s *snapshotSet) withTag(tag uint64) *servedEntry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byTag[tag]
}

func (s *snapshotSet) named(name string) *servedEntry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byName[strings.ToLower(name)]
}

// sorted returns the snapshots in the order of their tags.
func (s *snapshotSet) sorted() []*servedEntry {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.byTag), func(a, b *servedEntry) int {
		return cmp.Compare(tagOf(a.ID), tagOf(b.ID))
	})
}

// snapshotRoot returns the root of a snapshot, which stays open until the caller has released it and every other node.
func (t *Tree) snapshotRoot(entry *servedEntry) (*node, error) {
	if root, err := t.served.use(entry, nil); root != nil || err != nil {
		return root, err
	}
	opened := &Tree{
		id: t.id, capabilities: t.capabilities, onFault: t.onFault, flush: t.flush, clock: t.clock,
		nodes: map[Handle]*node{}, snapshot: &entry.ServedSnapshot, volume: t, signer: t.signer,
	}
	err := opened.openRoot(entry.Path, nil)
	if isAny(err, unix.ENOENT) {
		return nil, unix.ESTALE
	} else if err != nil {
		return nil, t.reportIOError("open a snapshot", err)
	}
	root, err := t.served.use(entry, opened)
	if root == nil || root.tree != opened {
		opened.releaseRoot()
	}
	return root, err
}

// use returns a reference to the root of a snapshot's tree. If the snapshot is closed, opened becomes its tree; if that
// is nil too, use returns nil.
func (s *snapshotSet) use(entry *servedEntry, opened *Tree) (*node, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byTag[tagOf(entry.ID)] != entry {
		return nil, unix.ESTALE
	}
	if entry.tree = cmp.Or(entry.tree, opened); entry.tree == nil {
		return nil, nil
	}
	entry.usedAt = time.Now()
	return entry.tree.root.retain(), nil
}

// stillOpen returns the node of a regular file that a client has open in a deleted snapshot, or nil.
func (s *snapshotSet) stillOpen(h Handle) *node {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.retired {
		t.mu.Lock()
		n := t.nodes[h]
		found := n != nil && n.kind == Regular
		if found {
			n.refs++
		}
		t.mu.Unlock()
		if found {
			return n
		}
	}
	return nil
}

// closeIdle closes the snapshots that have been deleted or were last used before the given time, unless a call or a
// client is using them.
func (s *snapshotSet) closeIdle(usedBefore time.Time) {
	var idle []*Tree
	s.mu.Lock()
	s.retired = slices.DeleteFunc(s.retired, func(t *Tree) bool {
		unused := t.unused()
		if unused {
			idle = append(idle, t)
		}
		return unused
	})
	for _, entry := range s.byTag {
		if entry.tree != nil && entry.usedAt.Before(usedBefore) && entry.tree.unused() {
			idle, entry.tree = append(idle, entry.tree), nil
		}
	}
	s.mu.Unlock()
	for _, t := range idle {
		t.releaseRoot()
	}
}

// close closes all snapshots. Their open files can then only be closed.
func (s *snapshotSet) close() {
	s.mu.Lock()
	open := s.retired
	for _, entry := range s.byTag {
		if entry.tree != nil {
			open = append(open, entry.tree)
		}
	}
	s.byTag, s.byName, s.retired = nil, nil, nil
	s.mu.Unlock()
	for _, t := range open {
		t.releaseRoot()
	}
}

// unused reports whether the tree's own reference to its root is the only one to any node.
func (t *Tree) unused() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.nodes) == 1 && t.root.refs == 1
}

// releaseRoot closes the tree's own descriptors.
func (t *Tree) releaseRoot() {
	t.index.close()
	t.root.release()
}

// resolveToRead is resolve for a call that changes nothing, and so also accepts the handle of a snapshot's file. The
// node then belongs to the snapshot's tree. [SnapshotsName] has no node, and gives EISDIR.
func (t *Tree) resolveToRead(h Handle) (*node, error) {
	if !h.inSnapshots() {
		return t.resolve(h)
	}
	if err := t.checkIssued(h); err != nil {
		return nil, err
	}
	if h.isSnapshotList() {
		return nil, unix.EISDIR
	}
	entry := t.served.withTag(h.tag())
	if entry == nil {
		return nil, unix.ESTALE
	}
	root, err := t.snapshotRoot(entry)
	if err != nil {
		return nil, err
	}
	defer root.release()
	return root.tree.resolveOwn(h)
}

// checkIssued returns ESTALE for a handle that the tree did not issue, and the tree's error if it has been stopped.
func (t *Tree) checkIssued(h Handle) error {
	if err := t.checkStopped(); err != nil {
		return err
	}
	if !t.Issued(h) {
		return unix.ESTALE
	}
	return nil
}
