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

// snapshotSet holds the snapshots that a tree serves. Each one that is in use is a read-only [fileSet] of its own.
type snapshotSet struct {
	volume *fileSet

	mu        sync.Mutex // Guards the rest. Take it before any nodeTable.mu; do no I/O under it.
	byTag     map[uint64]*servedEntry
	byName    map[string]*servedEntry
	changedAt time.Time  // Zero until the first SetSnapshots.
	retired   []*fileSet // Those of deleted snapshots, until their last file is closed.
}

type servedEntry struct {
	ServedSnapshot
	files  *fileSet // Nil while the snapshot is closed.
	usedAt time.Time
}

// SetSnapshots replaces the snapshots that the tree serves. Once it has returned, the handles and open files of any
// other snapshot give ESTALE, so the caller may delete that snapshot. It does not block. A tree has no [SnapshotsName]
// until the first call.
func (t *Tree) SetSnapshots(snapshots []ServedSnapshot) { t.served.replace(snapshots) }

// replace is [Tree.SetSnapshots].
func (s *snapshotSet) replace(snapshots []ServedSnapshot) {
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
		if byTag[tag] != old && old.files != nil {
			old.files.status.stop(unix.ESTALE)
			s.retired = append(s.retired, old.files)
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

// root returns the root of a snapshot, which stays open until the caller has released it and every other node.
func (s *snapshotSet) root(entry *servedEntry) (*node, error) {
	if root, err := s.use(entry, nil); root != nil || err != nil {
		return root, err
	}
	opened, err := s.volume.openSnapshot(&entry.ServedSnapshot)
	if isAny(err, unix.ENOENT) {
		return nil, unix.ESTALE
	} else if err != nil {
		return nil, s.volume.status.reportIOError("open a snapshot", err)
	}
	root, err := s.use(entry, opened)
	if root == nil || root.files != opened {
		opened.close()
	}
	return root, err
}

// use returns a reference to the root of a snapshot. If the snapshot is closed, opened becomes its set of files; if
// that is nil too, use returns nil.
func (s *snapshotSet) use(entry *servedEntry, opened *fileSet) (*node, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byTag[tagOf(entry.ID)] != entry {
		return nil, unix.ESTALE
	}
	if entry.files = cmp.Or(entry.files, opened); entry.files == nil {
		return nil, nil
	}
	entry.usedAt = time.Now()
	return entry.files.root.retain(), nil
}

// stillOpen returns the node of a regular file that a client has open in a deleted snapshot, or nil.
func (s *snapshotSet) stillOpen(h Handle) *node {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, files := range s.retired {
		if n := files.nodes.regularInUse(h); n != nil {
			return n
		}
	}
	return nil
}

// closeIdle closes the snapshots that have been deleted or were last used before the given time, unless a call or a
// client is using them.
func (s *snapshotSet) closeIdle(usedBefore time.Time) {
	var idle []*fileSet
	s.mu.Lock()
	s.retired = slices.DeleteFunc(s.retired, func(files *fileSet) bool {
		unused := files.nodes.holdsOnlyRoot(files.root)
		if unused {
			idle = append(idle, files)
		}
		return unused
	})
	for _, entry := range s.byTag {
		if entry.files != nil && entry.usedAt.Before(usedBefore) && entry.files.nodes.holdsOnlyRoot(entry.files.root) {
			idle, entry.files = append(idle, entry.files), nil
		}
	}
	s.mu.Unlock()
	for _, files := range idle {
		files.close()
	}
}

// close closes all snapshots. Their open files can then only be closed.
func (s *snapshotSet) close() {
	s.mu.Lock()
	open := s.retired
	for _, entry := range s.byTag {
		if entry.files != nil {
			open = append(open, entry.files)
		}
	}
	s.byTag, s.byName, s.retired = nil, nil, nil
	s.mu.Unlock()
	for _, files := range open {
		files.close()
	}
}

// resolve returns the node of a handle that lies in [SnapshotsName].
func (s *snapshotSet) resolve(h Handle) (*node, error) {
	if err := s.checkIssued(h); err != nil {
		return nil, err
	}
	if h.isSnapshotList() {
		return nil, unix.EISDIR
	}
	entry := s.withTag(h.tag())
	if entry == nil {
		return nil, unix.ESTALE
	}
	root, err := s.root(entry)
	if err != nil {
		return nil, err
	}
	defer root.release()
	return root.files.resolve(h)
}

// issued is [Tree.Issued] for a handle that lies in [SnapshotsName].
func (s *snapshotSet) issued(h Handle) bool {
	if h.isSnapshotList() {
		return s.volume.issuer.issued(h, nil)
	}
	entry := s.withTag(h.tag())
	return entry != nil && s.volume.issuer.issued(h, &entry.ServedSnapshot)
}

// checkIssued returns ESTALE for a handle that the tree did not issue, and the tree's error if it has been stopped.
func (s *snapshotSet) checkIssued(h Handle) error {
	if err := s.volume.status.checkStopped(); err != nil {
		return err
	}
	if !s.issued(h) {
		return unix.ESTALE
	}
	return nil
}
