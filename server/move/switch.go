package move

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/store/pool"
)

// findObstacle says what the switch would have to wait for, or returns nil. It disturbs no client.
func (m *moving) findObstacle(ctx context.Context) error {
	for _, s := range m.snapshotsWith(m.volume) {
		if s.Record().State == api.StateCreating {
			return snapshotBusy(s)
		} else if err := s.RequireUnread(); err != nil {
			return err
		}
	}
	if m.volume.Record().Type.MovesInUse() {
		return nil
	}
	return m.config.Exports.RequireUnused(ctx, m.volume)
}

// lockSnapshots takes the Locks of the snapshots that a volume has in its pool. The caller holds the volume's Lock, so
// no new one can begin.
func (s *Service) lockSnapshots(v *catalog.Volume) (locked []*catalog.Snapshot, unlock func(), err error) {
	unlock = sync.OnceFunc(func() {
		for _, snapshot := range locked {
			snapshot.Lock.Unlock()
		}
	})
	for _, snapshot := range s.snapshotsWith(v) {
		if !snapshot.Lock.TryLock() {
			unlock()
			return nil, nil, snapshotBusy(snapshot)
		}
		if snapshot.Listed() {
			locked = append(locked, snapshot)
		} else {
			snapshot.Lock.Unlock()
		}
	}
	return locked, unlock, nil
}

// editSnapshots is [Service.lockSnapshots], and returns a copy of each snapshot's record for the caller to commit.
func (s *Service) editSnapshots(v *catalog.Volume) (edits []catalog.SnapshotEdit, unlock func(), err error) {
	snapshots, unlock, err := s.lockSnapshots(v)
	for _, snapshot := range snapshots {
		edits = append(edits, catalog.SnapshotEdit{Snapshot: snapshot, Next: snapshot.Edit()})
	}
	return edits, unlock, err
}

func snapshotBusy(s *catalog.Snapshot) error {
	return api.Errorf(api.CodeBusy, "%s is being taken or changed; try again when that has ended", s.Subject().Title)
}

// trySwitch makes the copy the volume. After an error that [isTemporary], it can be called again.
func (m *moving) trySwitch(ctx context.Context) error {
	v := m.volume
	if err := v.Pool.Lock(ctx, v.Lock, v.Subject()); err != nil {
		return err
	}
	defer v.Lock.Unlock()
	m.unpin()
	defer func() { m.unpin = sync.OnceFunc(v.PinForMove()) }()
	if err := cmp.Or(m.prepareVolume(ctx), v.RequireUnread()); err != nil {
		return err
	}
	snapshots, unlock, err := m.lockSnapshots(v)
	if err != nil {
		return err
	}
	defer unlock()
	edits, err := m.prepareSnapshots(snapshots)
	if err != nil {
		return err
	}
	err = m.switchOver(ctx, edits)
	ctx, current := context.WithoutCancel(ctx), cmp.Or(m.moved, v)
	m.config.Report.Background(ctx, current.Subject(), m.config.Reconciler.FenceAndReconcile(ctx, current))
	if err == nil {
		m.config.Report.Info(ctx, current.Subject(), "volume.moved", "was moved from pool %q to pool %q",
			v.Pool.Name(), m.to.Name())
	}
	return err
}

// prepareVolume finishes what is pending for the volume, and reserves more space if it has grown.
func (m *moving) prepareVolume(ctx context.Context) error {
	if _, err := m.volume.RequireReady(); err != nil {
		return err
	}
	if err := m.config.Reconciler.Apply(ctx, m.volume); err != nil {
		return err
	}
	if m.reserved.Limit() == m.spaceFor(m.volume).Limit {
		return nil
	}
	return m.reserve(ctx)
}

// prepareSnapshots makes the target's snapshots match the volume's, and returns their records there.
func (m *moving) prepareSnapshots(snapshots []*catalog.Snapshot) (edits []catalog.SnapshotEdit, _ error) {
	for _, s := range snapshots {
		r := s.Edit()
		copied, isCopied := m.copies[s.ID]
		switch {
		case r.State == api.StateFailed && r.Pending == 0: // It is only a record.
		case r.State != api.StateReady || !isCopied:
			return nil, snapshotBusy(s)
		default:
			r.UsedBytes, r.UsedInodes, r.Stripes, r.Pending = copied.UsedBytes, copied.UsedInodes, copied.Stripes, 0
			if !bytes.Equal(r.Settings, copied.Settings) {
				if err := m.target.Snapshots.SaveManifest(r.Snapshot); err != nil {
					return nil, err
				}
				m.copies[s.ID] = r.Snapshot
			}
		}
		edits = append(edits, catalog.SnapshotEdit{Snapshot: s, Next: r})
	}
	for id := range m.copies {
		if !slices.ContainsFunc(snapshots, func(s *catalog.Snapshot) bool { return s.ID == id }) {
			if err := m.target.Snapshots.Remove(id); err != nil {
				return nil, err
			}
			delete(m.copies, id)
		}
	}
	return edits, nil
}

// switchOver sets m.moved if it succeeds. The caller holds all Locks, and publishes the volume afterwards.
func (m *moving) switchOver(ctx context.Context, edits []catalog.SnapshotEdit) (err error) {
	v, next := m.volume, m.volume.Edit()
	next.Manifest = m.inTarget(next.Manifest)
	checks := []catalog.Check{m.projectIsFree(&next)}
	for _, edit := range edits {
		checks = append(checks, edit.Snapshot.RequireUnread)
	}
	if !next.Type.MovesInUse() {
		resume, err := m.config.Exports.Suspend(ctx, v, "moved")
		if err != nil {
			return err
		}
		defer resume()
	}
	if err := m.move.PrepareSwitch(ctx, next.Manifest); err != nil {
		return err
	}
	defer m.holdScans(v)()
	m.config.Exports.HandOver(v, func() (*catalog.Volume, *pool.Pool) {
		err = m.move.Switch(ctx, next.Manifest, func() (err error) {
			m.moved, err = m.config.Catalog.Move(v, m.to, next, edits, checks...)
			m.setInDoubt(v.ID, err != nil)
			return err
		})
		return m.moved, m.target
	})
	if err != nil {
		return err
	}
	m.config.Report.Background(ctx, m.moved.Subject(), m.config.Usage.Measure(m.moved, m.target))
	m.reserved.Release() // A resize needs a reservation of its own.
	return nil
}

// holdScans keeps a scan of either pool from finding the volume hidden, and reporting it as lost. Pools are taken in
// the order of their names, so that two moves in opposite directions cannot deadlock with waiting scans.
func (m *moving) holdScans(v *catalog.Volume) (release func()) {
	first, second := v.Pool, m.to
	if first.Name() > second.Name() {
		first, second = second, first
	}
	releaseFirst, releaseSecond := m.config.Catalog.HoldScans(first), m.config.Catalog.HoldScans(second)
	return func() {
		releaseSecond()
		releaseFirst()
	}
}

func (m *moving) projectIsFree(r *record.Volume) catalog.Check {
	return func() error {
		if r.ProjectID != 0 && m.config.Catalog.HasProject(r.ProjectID) {
			return api.Errorf(api.CodePrecondition, "another volume has taken its project ID; move it again")
		}
		return nil
	}
}
