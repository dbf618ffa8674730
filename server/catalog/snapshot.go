package catalog

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

// MaxSnapshots is the limit of snapshots of one volume.
const MaxSnapshots = 1_000

// Snapshot is a snapshot in memory.
type Snapshot struct {
	ID   store.ID
	Pool *pools.Pool
	// Lock serialises the snapshot's changes. The job that copies it holds the lock for as long as it runs.
	Lock pools.Lock

	record  atomic.Pointer[record.Snapshot]
	listed  atomic.Bool
	moved   atomic.Bool // See [Catalog.Move].
	readers atomic.Int64
}

// NewSnapshot returns a snapshot that enters the catalog with its first commit.
func NewSnapshot(id store.ID, p *pools.Pool) *Snapshot {
	return &Snapshot{ID: id, Pool: p, Lock: pools.NewLock()}
}

// Record returns the current record, which the caller must not change.
func (s *Snapshot) Record() *record.Snapshot { return s.record.Load() }

// Edit returns a copy of the current record, to change and commit.
func (s *Snapshot) Edit() record.Snapshot { return *s.record.Load() }

// Listed reports whether the snapshot is in the catalog.
func (s *Snapshot) Listed() bool { return s.listed.Load() }

// Subject names the snapshot in errors and events.
func (s *Snapshot) Subject() report.Subject {
	r := s.Record()
	return report.Subject{Title: fmt.Sprintf("snapshot %q", r.FullName()), Volume: r.VolumeID, Pool: s.Pool.Name()}
}

// RequireReady refuses a snapshot whose data is not complete.
func (s *Snapshot) RequireReady() error {
	if s.moved.Load() {
		return errMoved
	}
	switch r := s.Record(); r.State {
	case api.StateReady:
		return nil
	case api.StateCreating:
		return api.Errorf(api.CodeBusy, "snapshot %q is still being copied; try again when it is ready", r.FullName())
	case api.StateFailed:
		return api.Errorf(api.CodePrecondition,
			"snapshot %q could not be taken: %s; use another", r.FullName(), r.Problem)
	default:
		return snapshotNotFound(r.FullName())
	}
}

// RequireUnread is the [Check] that neither a copy nor a client is reading the snapshot.
func (s *Snapshot) RequireUnread() error {
	if s.readers.Load() > 0 {
		return api.Errorf(api.CodeBusy, "%s is being copied, or a client has it attached; try again when the copy has "+
			"ended, or the client has logged out", s.Subject().Title)
	}
	return nil
}

func snapshotNotFound(ref string) error {
	return api.Errorf(api.CodeNotFound, "there is no snapshot %.130q; `stowage snapshot list` shows them, as "+
		"VOLUME@SNAPSHOT", ref)
}

// CommitSnapshot is [Catalog.Commit] for a snapshot.
func (c *Catalog) CommitSnapshot(s *Snapshot, next record.Snapshot, checks ...Check) error {
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	if s.moved.Load() {
		return errMoved
	}
	if err := c.checkLocked(s.Pool, checks); err != nil {
		return err
	}
	if !s.Listed() && len(c.ofVolume[next.VolumeID]) >= MaxSnapshots { // The map changes only under commitMu.
		return api.Errorf(api.CodeTooLarge,
			"volume %q has %d snapshots, which is the limit; delete some", next.VolumeName, MaxSnapshots)
	}
	row, err := next.Encode(s.Pool.Name())
	if err != nil {
		return err
	}
	if err := c.config.Inventory.Save(inventory.Records{Snapshots: []inventory.Snapshot{row}}); err != nil {
		return report.FromInventory(err)
	}
	c.setSnapshot(s, &next)
	return nil
}

// RemoveSnapshot deletes a snapshot's record, once nothing of it is left on the pool.
func (c *Catalog) RemoveSnapshot(s *Snapshot) error {
	rows := inventory.Records{Snapshots: []inventory.Snapshot{{ID: s.ID.String()}}}
	return c.deleteRows(s.Pool, rows, func() { c.setSnapshot(s, nil) })
}

// setSnapshot gives a snapshot its record in memory, or with nil unlists it. The caller holds commitMu.
func (c *Catalog) setSnapshot(s *Snapshot, next *record.Snapshot) {
	index := c.index(s.Pool)
	c.mu.Lock()
	if old := s.Record(); s.Listed() {
		delete(c.snapshots, s.ID)
		if c.ofVolume[old.VolumeID][old.Name] == s { // Otherwise an earlier snapshot of the same batch has the name.
			delete(c.ofVolume[old.VolumeID], old.Name)
		}
		if len(c.ofVolume[old.VolumeID]) == 0 {
			delete(c.ofVolume, old.VolumeID)
		}
	}
	if next != nil {
		s.record.Store(next)
		c.snapshots[s.ID] = s
		if c.ofVolume[next.VolumeID] == nil {
			c.ofVolume[next.VolumeID] = map[string]*Snapshot{}
		}
		c.ofVolume[next.VolumeID][next.Name] = s
	}
	index.snapshots.put(s, next != nil)
	s.listed.Store(next != nil)
	c.mu.Unlock()
	for _, listener := range c.listeners {
		listener.SnapshotChanged(s, next)
	}
}

// Snapshot returns the snapshot with this ID, or nil.
func (c *Catalog) Snapshot(id store.ID) *Snapshot {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.snapshots[id]
}

// SnapshotNamed returns the snapshot of a volume with this name, or nil.
func (c *Catalog) SnapshotNamed(volume store.ID, name string) *Snapshot {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.ofVolume[volume][strings.ToLower(name)]
}

// SnapshotsOf returns a volume's snapshots, in no order.
func (c *Catalog) SnapshotsOf(volume store.ID) []*Snapshot {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.ofVolume[volume]))
}

// LatestSnapshot returns the manifest of the snapshot with which a volume's next one shares its unchanged data, or nil.
func (c *Catalog) LatestSnapshot(v *Volume) (latest *pool.Snapshot) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, s := range c.ofVolume[v.ID] {
		r := s.Record()
		if s.Pool == v.Pool && r.State == api.StateReady && (latest == nil || r.CreatedAt.After(latest.CreatedAt)) {
			latest = &r.Snapshot
		}
	}
	return latest
}

// FindSnapshot returns a snapshot by its ID, or as VOLUME@SNAPSHOT where each part is a name or an ID. If the volume
// that has the name now lacks such a snapshot, that of an earlier volume with the name is found.
func (w View) FindSnapshot(ref string) (*Snapshot, error) {
	volumeRef, own, qualified := strings.Cut(ref, "@")
	if !qualified {
		id, _ := store.ParseID(ref)
		if s := w.catalog.Snapshot(id); w.SeesSnapshot(s) {
			return s, nil
		}
		return nil, snapshotNotFound(ref)
	}
	volumeID, err := w.ResolveID(volumeRef)
	s := w.catalog.SnapshotNamed(volumeID, own)
	if id, isID := store.ParseID(own); isID {
		s = w.catalog.Snapshot(id)
	}
	if err == nil && w.SeesSnapshot(s) && s.Record().VolumeID == volumeID {
		return s, nil
	}
	s, earlierErr := w.findListedAs(volumeRef, own)
	if err != nil && api.CodeOf(earlierErr) == api.CodeNotFound {
		return nil, err
	}
	return s, earlierErr
}

// purgedID returns the ID of the one purged volume whose snapshots are listed under a name.
func (w View) purgedID(name string) (store.ID, error) {
	w.catalog.mu.RLock()
	defer w.catalog.mu.RUnlock()
	var id store.ID
	for _, s := range w.catalog.snapshots {
		switch r := s.Record(); {
		case w.catalog.volumes[r.VolumeID] != nil || !strings.EqualFold(r.VolumeName, name), !w.seesSnapshotLocked(s):
		case id != store.ID{} && id != r.VolumeID:
			return store.ID{}, api.Errorf(api.CodeNotFound,
				"there is no volume %q, and several that had the name have "+
					"left snapshots; give a snapshot's ID, which `stowage snapshot list` shows", r.VolumeName)
		default:
			id = r.VolumeID
		}
	}
	if id == (store.ID{}) {
		return id, VolumeNotFound(name)
	}
	return id, nil
}
