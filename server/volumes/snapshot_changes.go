package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

// CreateSnapshot takes a snapshot of a volume, in use or not. The moment is fixed when it returns, and the
// copy may go on after that. Repeating the call returns the same snapshot, or replaces one that failed.
func (m *Manager) CreateSnapshot(ctx context.Context, request api.CreateSnapshot) (api.Snapshot, error) {
	var err error
	if request.Name, err = api.CleanName("snapshot", "name", request.Name); err != nil {
		return api.Snapshot{}, err
	}
	if request.Labels, err = cleanLabels(request.Labels); err != nil {
		return api.Snapshot{}, err
	}
	if _, err := m.find(request.Volume); err != nil {
		return api.Snapshot{}, at("volume", err)
	}
	made := make(chan *snapshot, 1)
	_, err = m.change(ctx, request.Volume, func(ctx context.Context, v *volume) error {
		snap, err := m.reuseSnapshot(ctx, v, request)
		if snap == nil && err == nil {
			snap, err = m.takeSnapshot(ctx, v, request)
		}
		made <- snap
		return err
	})
	if err != nil {
		return api.Snapshot{}, err
	}
	return m.viewSnapshot(<-made), nil
}

// reuseSnapshot returns the snapshot that an earlier call made. If that came to nothing, it frees the name.
func (m *Manager) reuseSnapshot(ctx context.Context, v *volume, request api.CreateSnapshot) (*snapshot, error) {
	m.mu.RLock()
	snap := m.ofVolume[v.id][request.Name]
	m.mu.RUnlock()
	if snap == nil {
		return nil, nil
	}
	if r := snap.current(); r.state != api.StateCreating || snap.job.Load() == nil {
		if err := m.take(ctx, snap.turn, snap.subject()); err != nil {
			return nil, err
		}
		defer snap.turn.release()
		if snap.record.Load().state != api.StateReady {
			return nil, m.removeSnapshot(ctx, snap)
		}
	}
	if request.MustBeNew {
		return nil, api.Errorf(api.CodeAlreadyExists, "%s exists already; choose another name, or delete that one", snap.subject().title).At("name")
	}
	return snap, nil
}

func (m *Manager) takeSnapshot(ctx context.Context, v *volume, request api.CreateSnapshot) (*snapshot, error) {
	from, err := m.readVolume(ctx, v)
	if err != nil {
		return nil, err
	}
	snap := newSnapshot(store.NewID(), v.site)
	snap.turn.try()
	begun, err := m.beginSnapshot(ctx, v, snap, request)
	if err != nil {
		from.unpin()
		snap.turn.release()
		return nil, err
	}
	m.startJob(ctx, v.site, &snap.job, func(copying, ctx context.Context, j *job) {
		defer snap.turn.release()
		defer snap.job.Store(nil)
		used, err := begun.Run(copying, j.report)
		from.unpin()
		if err == nil {
			err = m.finishSnapshot(ctx, snap, used)
		}
		if err != nil {
			err = cmp.Or(m.failSnapshot(ctx, snap, err), m.settleSnapshot(ctx, snap))
		}
		_ = m.explain(ctx, snap.subject(), err) // For its event.
	})
	return snap, nil
}

// beginSnapshot records a snapshot and fixes its moment. The caller has both turns.
func (m *Manager) beginSnapshot(ctx context.Context, v *volume, snap *snapshot, request api.CreateSnapshot) (*pool.Job, error) {
	p, err := m.online(v.site)
	if err != nil {
		return nil, err
	}
	if err := m.measure(v, p); err != nil {
		return nil, err
	}
	if err := m.roomForCopy(v.subject(), p, m.usedBy(v).Bytes); err != nil {
		return nil, err
	}
	of := v.current()
	r := snapshotRecord{state: api.StateCreating}
	r.Snapshot = pool.Snapshot{
		ID: snap.id, Name: request.Name, VolumeID: v.id, Type: of.Type, SizeBytes: of.SizeBytes, InodeLimit: of.InodeLimit, CreatedAt: m.now(),
	}
	r.snapshotSettings = snapshotSettings{VolumeName: of.Name, Labels: request.Labels, Content: copiedContent(of.Content), Caveat: caveat(&of)}
	err = m.commitSnapshot(snap, r, v.site.mayCopyLocked, func() error {
		if len(m.ofVolume[v.id]) >= maxSnapshots {
			return api.Errorf(api.CodeTooLarge, "volume %q has %d snapshots, which is the limit; delete some", of.Name, maxSnapshots)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	begun, err := p.BeginSnapshot(of.Manifest, snap.current().Snapshot)
	if err != nil {
		_ = m.removeSnapshot(ctx, snap) // If this fails too, the tender marks it as failed.
	}
	return begun, err
}

// caveat says why a copy of a volume may not be one point in time.
func caveat(r *record) string {
	switch {
	case r.serves(api.ProtocolSMB):
		return "Samba writes past the gateway, so files that SMB clients changed during the copy may be from different moments"
	case r.AdoptedPath != "":
		return "the volume is adopted, so what other programs changed during the copy may be from different moments"
	}
	return ""
}

func (m *Manager) finishSnapshot(ctx context.Context, snap *snapshot, used pool.Usage) error {
	r := snap.current()
	r.state, r.UsedBytes = api.StateReady, used.Bytes
	if err := m.commitSnapshot(snap, r); err != nil {
		return err
	}
	m.note(ctx, snap.subject(), "snapshot.created", "was taken, and holds %s", api.FormatSize(used.Bytes))
	return nil
}

// failSnapshot keeps the record, so that whoever waits for the snapshot learns why it failed.
func (m *Manager) failSnapshot(ctx context.Context, snap *snapshot, cause error) error {
	r := snap.current()
	r.state, r.pending, r.problem = api.StateFailed, pendingCleanup, cause.Error()
	if err := m.commitSnapshot(snap, r); err != nil {
		return err
	}
	if !errors.Is(cause, errCancelled) {
		m.raise(ctx, snap.subject(), api.SeverityError, "snapshot.failed", fmt.Sprintf("snapshot %q could not be made: %v; take it again", r.title(), cause))
	}
	return nil
}

// DeleteSnapshot removes a snapshot for good, and stops its copy if that is still under way.
func (m *Manager) DeleteSnapshot(ctx context.Context, ref string) error {
	snap, err := m.findSnapshot(ref)
	if err != nil {
		return err
	}
	if err := m.stopJob(ctx, snap.job.Load(), snap.subject()); err != nil {
		return err
	}
	return m.run(ctx, snap.turn, snap.subject(), func(ctx context.Context) error {
		if _, err := m.online(snap.site); err != nil {
			return err
		}
		return m.removeSnapshot(ctx, snap)
	})
}

// removeSnapshot records a delete and settles it. The caller has the turn.
func (m *Manager) removeSnapshot(ctx context.Context, snap *snapshot) error {
	if r := snap.current(); r.state != api.StateDeleting {
		wasReady := r.state == api.StateReady
		r.state = api.StateDeleting
		if err := m.commitSnapshot(snap, r, unread(snap.subject(), &snap.readers)); err != nil {
			return err
		}
		if wasReady {
			m.note(ctx, snap.subject(), "snapshot.deleted", "was deleted")
		}
	}
	return m.settleSnapshot(ctx, snap)
}

// settleSnapshot is settle for a snapshot. The caller has the turn, so no copy is running: one that is
// recorded as creating is whole, or has lost its moment.
func (m *Manager) settleSnapshot(ctx context.Context, snap *snapshot) error {
	m.mu.RLock()
	listed := snap.listed
	m.mu.RUnlock()
	if !listed {
		return nil
	}
	if snap.record.Load().state == api.StateCreating {
		if err := m.judgeInterruptedSnapshot(ctx, snap); err != nil {
			return err
		}
	}
	r := snap.current()
	if r.state != api.StateDeleting && r.pending == 0 {
		return nil
	}
	p, err := m.online(snap.site)
	if err != nil {
		return err
	}
	if err := p.RemoveSnapshot(snap.id); err != nil {
		return err
	}
	if r.state == api.StateDeleting {
		return m.forgetSnapshot(snap)
	}
	r.pending = 0
	return m.commitSnapshot(snap, r)
}

func (m *Manager) judgeInterruptedSnapshot(ctx context.Context, snap *snapshot) error {
	p, err := m.online(snap.site)
	if err != nil {
		return err
	}
	switch whole, err := p.WholeSnapshot(snap.id); {
	case err != nil:
		return err
	case whole != nil:
		return m.finishSnapshot(ctx, snap, pool.Usage{Bytes: whole.UsedBytes})
	}
	return m.failSnapshot(ctx, snap, errInterrupted)
}
