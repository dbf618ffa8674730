package volumes

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

// volume is a volume in memory, from before its first record until it is purged.
type volume struct {
	id     store.ID
	site   *site
	turn   turn
	record atomic.Pointer[record] // Replaced by the holder of the turn.
	job    atomic.Pointer[job]    // Its clone or restore. Set and cleared by the holder of the turn.

	restoringTo *snapshot // Guarded by the turn.

	publishing sync.Mutex // Held while the gateways are told of it. Guards backing.
	backing    *backing

	// Guarded by Manager.mu.
	listed       bool // It has a row.
	used         pool.Usage
	image        imageState
	touches      uint64 // Tells whether used is out of date by the time that it has been read.
	opens        int    // By the gateways.
	readers      int    // Copies that read it.
	fault        string
	faultAt      time.Time
	manifestLost bool
}

func newVolume(id store.ID, s *site) *volume { return &volume{id: id, site: s, turn: make(turn, 1)} }

// current returns a copy of the record, to read or to change and commit.
func (v *volume) current() record { return *v.record.Load() }

func (v *volume) subject() subject {
	return subject{title: fmt.Sprintf("volume %q", v.record.Load().Name), volume: v.id, site: v.site}
}

// check is a condition of a change that others could upset. It is called with Manager.mu held for reading.
type check func() error

// commit makes next the volume's record, if the checks pass. The caller has the turn.
func (m *Manager) commit(v *volume, next record, checks ...check) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	err := m.check(append(checks, func() error { return m.completeLocked(v, &next) })...)
	if err != nil {
		return err
	}
	row, err := next.seal(v.site.name)
	if err != nil {
		return err
	}
	if err := m.write(m.config.Inventory.Save, inventory.Records{Volumes: []inventory.Volume{row}}); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.placeLocked(v, &next)
	return nil
}

func (m *Manager) check(checks ...check) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, check := range checks {
		if err := check(); err != nil {
			return err
		}
	}
	return nil
}

// completeLocked checks what holds of every record, and brings its copy of the granted nodes up to date.
func (m *Manager) completeLocked(v *volume, next *record) error {
	if err := m.requireSiteLocked(v.site); err != nil {
		return err
	}
	if other := m.byName[next.Name]; other != nil && other != v && !next.trashed() {
		return errNameTaken
	}
	nodes, err := m.grantedNodesLocked(next)
	if !sameNodes(nodes, next.Nodes) {
		next.Nodes = nodes
		next.pending |= pendingManifest
	}
	return err
}

// forget removes a volume's row, once nothing of it is left on the pool.
func (m *Manager) forget(v *volume) error {
	return m.forgetRows(v.site, inventory.Records{Volumes: []inventory.Volume{{ID: v.id.String()}}}, func() { m.unlistLocked(v) })
}

func (m *Manager) forgetRows(s *site, rows inventory.Records, unlistLocked func()) error {
	s.surveying.RLock()
	defer s.surveying.RUnlock()
	m.writing.Lock()
	defer m.writing.Unlock()
	if err := m.check(func() error { return m.requireSiteLocked(s) }); err != nil {
		return err
	}
	if err := m.write(m.config.Inventory.Delete, rows); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	unlistLocked()
	return nil
}

// placeLocked gives a volume its record, and keeps the indexes and sums that follow from records.
func (m *Manager) placeLocked(v *volume, next *record) {
	if v.listed {
		m.indexLocked(v, false)
	}
	v.record.Store(next)
	m.indexLocked(v, true)
	v.touchLocked()
}

func (m *Manager) unlistLocked(v *volume) {
	if v.listed {
		m.indexLocked(v, false)
	}
	delete(v.site.unsettled, v)
	delete(v.site.unmeasured, v)
}

func (m *Manager) indexLocked(v *volume, listed bool) {
	r, s := v.record.Load(), v.site
	v.listed = listed
	s.volumes.put(v, listed)
	s.trash.put(v, listed && r.trashed())
	s.projects.put(r.ProjectID, listed)
	m.adopted.put(v, listed && !r.trashed() && r.AdoptedPath != "")
	if listed {
		s.sums.add(r, v.used.Bytes, +1)
		m.volumes[v.id] = v
	} else {
		s.sums.add(r, v.used.Bytes, -1)
		delete(m.volumes, v.id)
	}
	switch {
	case r.trashed():
	case listed:
		m.byName[r.Name] = v
	default:
		delete(m.byName, r.Name)
	}
}

func (m *Manager) isListed(v *volume) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return v.listed
}

// lookUp returns the volume with this ID, or the one outside the trash with this name, or nil.
func (m *Manager) lookUp(ref string) *volume {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if id, isID := store.ParseID(ref); isID {
		return m.volumes[id]
	}
	return m.byName[strings.ToLower(ref)]
}

// find returns a volume outside the trash.
func (m *Manager) find(ref string) (*volume, error) {
	v := m.lookUp(ref)
	if v == nil {
		return nil, volumeNotFound(ref)
	}
	return v, m.requireLive(v)
}

func (m *Manager) requireLive(v *volume) error {
	switch r := v.record.Load(); {
	case !m.isListed(v):
		return volumeNotFound(r.Name)
	case r.trashed():
		return api.Errorf(api.CodeNotFound, "volume %q has been deleted; `stowage volume undelete %s` takes it out of the trash", r.Name, v.id)
	}
	return nil
}

// requireReady is requireLive for a volume whose data is whole and within reach.
func (m *Manager) requireReady(v *volume) (*pool.Pool, error) {
	if err := m.requireLive(v); err != nil {
		return nil, err
	}
	switch r := v.record.Load(); r.state {
	case api.StateReady:
		return m.online(v.site)
	case api.StateFailed:
		return nil, api.Errorf(api.CodePrecondition, "volume %q could not be made: %s; delete it, or create it again", r.Name, r.problem)
	default:
		return nil, api.Errorf(api.CodeBusy, "volume %q is still %s; repeat this when it is ready", r.Name, r.state)
	}
}

// inTrash returns the volumes in the trash with this name or ID, the latest first.
func (m *Manager) inTrash(ref string) []*volume {
	if v := m.lookUp(ref); v != nil && v.record.Load().trashed() {
		return []*volume{v}
	}
	name := strings.ToLower(ref)
	m.mu.RLock()
	defer m.mu.RUnlock()
	var found []*volume
	for _, s := range m.sites {
		for v := range s.trash {
			if v.record.Load().Name == name {
				found = append(found, v)
			}
		}
	}
	slices.SortFunc(found, func(a, b *volume) int { return byDeletionLocked(b, a) })
	return found
}

func byDeletionLocked(a, b *volume) int {
	return a.record.Load().DeletedAt.Compare(*b.record.Load().DeletedAt)
}

// idOf returns the ID that ref stands for where the volume need not exist any more, as for its snapshots
// and events. A name means the live volume, or else the latest in the trash, or else the purged one whose
// snapshots go by it.
func (m *Manager) idOf(ref string) (store.ID, error) {
	if id, isID := store.ParseID(ref); isID {
		return id, nil
	}
	if v := m.lookUp(ref); v != nil {
		return v.id, nil
	}
	if deleted := m.inTrash(ref); len(deleted) > 0 {
		return deleted[0].id, nil
	}
	return m.purgedID(ref)
}
