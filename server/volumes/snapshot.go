package volumes

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
)

// snapshot is a snapshot in memory.
type snapshot struct {
	id     store.ID
	site   *site
	turn   turn                           // Its job holds this for as long as it runs.
	record atomic.Pointer[snapshotRecord] // Replaced by the holder of the turn.
	job    atomic.Pointer[job]

	// Guarded by Manager.mu.
	listed  bool
	readers int // Clones and restores that read it.
}

func newSnapshot(id store.ID, s *site) *snapshot {
	return &snapshot{id: id, site: s, turn: make(turn, 1)}
}

func (s *snapshot) current() snapshotRecord { return *s.record.Load() }

func (s *snapshot) subject() subject {
	r := s.record.Load()
	return subject{title: fmt.Sprintf("snapshot %q", r.title()), volume: r.VolumeID, site: s.site}
}

func snapshotNotFound(ref string) error {
	return api.Errorf(api.CodeNotFound, "there is no snapshot %.130q; `stowage snapshot list` shows them, as VOLUME@SNAPSHOT, "+
		"and the IDs for those of an earlier volume with the same name", ref)
}

// commitSnapshot is commit for a snapshot.
func (m *Manager) commitSnapshot(snap *snapshot, next snapshotRecord, checks ...check) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	if err := m.check(append(checks, func() error { return m.requireSiteLocked(snap.site) })...); err != nil {
		return err
	}
	row, err := next.seal(snap.site.name)
	if err != nil {
		return err
	}
	if err := m.write(m.config.Inventory.Save, inventory.Records{Snapshots: []inventory.Snapshot{row}}); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.placeSnapshotLocked(snap, &next)
	return nil
}

// forgetSnapshot is forget for a snapshot.
func (m *Manager) forgetSnapshot(snap *snapshot) error {
	return m.forgetRows(snap.site, inventory.Records{Snapshots: []inventory.Snapshot{{ID: snap.id.String()}}},
		func() { m.unlistSnapshotLocked(snap) })
}

func (m *Manager) placeSnapshotLocked(snap *snapshot, next *snapshotRecord) {
	m.unlistSnapshotLocked(snap)
	snap.record.Store(next)
	snap.listed = true
	m.snapshots[snap.id] = snap
	if m.ofVolume[next.VolumeID] == nil {
		m.ofVolume[next.VolumeID] = map[string]*snapshot{}
	}
	m.ofVolume[next.VolumeID][next.Name] = snap
	snap.site.snapshots.put(snap, true)
	snap.site.unsettledSnapshots.put(snap, next.state == api.StateCreating || next.state == api.StateDeleting || next.pending != 0)
	snap.site.sums.snapshotBytes += next.UsedBytes
}

func (m *Manager) unlistSnapshotLocked(snap *snapshot) {
	if !snap.listed {
		return
	}
	r := snap.record.Load()
	snap.listed = false
	delete(m.snapshots, snap.id)
	if delete(m.ofVolume[r.VolumeID], r.Name); len(m.ofVolume[r.VolumeID]) == 0 {
		delete(m.ofVolume, r.VolumeID)
	}
	delete(snap.site.snapshots, snap)
	delete(snap.site.unsettledSnapshots, snap)
	snap.site.sums.snapshotBytes -= r.UsedBytes
}

// findSnapshot takes an ID, or VOLUME@SNAPSHOT where each part is a name or an ID.
func (m *Manager) findSnapshot(ref string) (*snapshot, error) {
	volumeRef, own, qualified := strings.Cut(ref, "@")
	var volumeID store.ID
	if !qualified {
		own = ref
	} else if id, err := m.idOf(volumeRef); err == nil {
		volumeID = id
	} else {
		return nil, err
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	snap := m.ofVolume[volumeID][strings.ToLower(own)]
	if id, isID := store.ParseID(own); isID {
		snap = m.snapshots[id]
	}
	if snap == nil || qualified && snap.record.Load().VolumeID != volumeID {
		return nil, snapshotNotFound(ref)
	}
	return snap, nil
}

// purgedID returns the one purged volume whose snapshots are listed under a name.
func (m *Manager) purgedID(name string) (store.ID, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	var id store.ID
	for _, snap := range m.snapshots {
		switch r := snap.record.Load(); {
		case m.volumes[r.VolumeID] != nil || !strings.EqualFold(r.VolumeName, name):
		case id != store.ID{} && id != r.VolumeID:
			return store.ID{}, api.Errorf(api.CodeNotFound, "there is no volume %q, and several that had the name have left snapshots; "+
				"give a snapshot's ID, which `stowage snapshot list` shows", r.VolumeName)
		default:
			id = r.VolumeID
		}
	}
	if id == (store.ID{}) {
		return id, volumeNotFound(name)
	}
	return id, nil
}

// Snapshot returns a snapshot, by its ID or as VOLUME@SNAPSHOT.
func (m *Manager) Snapshot(_ context.Context, ref string) (api.Snapshot, error) {
	snap, err := m.findSnapshot(ref)
	if err != nil {
		return api.Snapshot{}, err
	}
	return m.viewSnapshot(snap), nil
}

// Snapshots returns a page of snapshots, the oldest first.
func (m *Manager) Snapshots(ctx context.Context, filter api.SnapshotFilter) (api.Page[api.Snapshot], error) {
	page := api.Page[api.Snapshot]{Items: []api.Snapshot{}}
	size, err := filter.Size()
	if err != nil {
		return page, err
	}
	query := inventory.SnapshotQuery{Paging: inventory.Paging{Cursor: filter.Cursor, Size: size}, Name: fold(filter.Name)}
	if filter.Volume != "" {
		id, err := m.idOf(filter.Volume)
		if err != nil {
			return page, at("volume", err)
		}
		query.VolumeID = id.String()
	}
	found, err := m.config.Inventory.Snapshots(query)
	if err != nil {
		return page, m.explainList(ctx, err)
	}
	for _, snap := range pick(m, m.snapshots, found.IDs) {
		page.Items = append(page.Items, m.viewSnapshot(snap))
	}
	page.NextCursor = found.NextCursor
	return page, nil
}

func (m *Manager) viewSnapshot(snap *snapshot) api.Snapshot {
	m.mu.RLock()
	defer m.mu.RUnlock()
	r := snap.record.Load()
	view := api.Snapshot{
		ID: snap.id.String(), Name: r.Name, VolumeID: r.VolumeID.String(), VolumeName: r.VolumeName,
		Type: api.VolumeType(r.Type), Pool: snap.site.name, State: r.state, Problem: r.problem,
		SizeBytes: r.SizeBytes, UsedBytes: r.UsedBytes, Caveat: r.Caveat, Labels: maps.Clone(r.Labels), CreatedAt: r.CreatedAt,
	}
	if v := m.volumes[r.VolumeID]; v != nil { // An undelete may have renamed it.
		view.VolumeName = v.record.Load().Name
	}
	if r.state == api.StateCreating {
		view.Progress = snap.job.Load().progress()
	}
	if outage := snap.site.problemLocked(); outage != "" && r.state == api.StateReady {
		view.State, view.Problem = api.StateOffline, snap.site.offlineError(outage).Error()
	}
	return view
}
