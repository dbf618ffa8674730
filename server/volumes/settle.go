package volumes

import (
	"cmp"
	"context"
	"errors"
	"io/fs"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/pool"
)

// step does one thing that a pool owes a volume's record, and records that it is done. It is safe to
// repeat after a crash at any point.
type step func(context.Context, *volume, *pool.Pool) error

// settle brings the pool, and then the gateways, in line with a volume's record. What fails is tried
// again in the background. The caller has the turn.
func (m *Manager) settle(ctx context.Context, v *volume) error {
	m.setUnsettled(v, false)
	err := cmp.Or(m.advance(ctx, v), m.publish(ctx, v, m.config.timing.fence))
	if err != nil {
		m.setUnsettled(v, true)
	}
	return err
}

// fenceAndSettle is settle for a change that takes access away, which must not wait for the pool.
func (m *Manager) fenceAndSettle(ctx context.Context, v *volume) error {
	if err := m.publish(ctx, v, m.config.timing.fence); err != nil {
		m.setUnsettled(v, true)
		return err
	}
	return m.settle(ctx, v)
}

func (m *Manager) setUnsettled(v *volume, unsettled bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	v.site.unsettled.put(v, unsettled && v.listed)
}

// advance ends because each step moves the record on.
func (m *Manager) advance(ctx context.Context, v *volume) error {
	for {
		m.mu.RLock()
		next := m.nextStepLocked(v)
		m.mu.RUnlock()
		if next == nil {
			return nil
		}
		p, err := m.online(v.site)
		if err != nil {
			return err
		}
		if err := next(ctx, v, p); err != nil {
			return err
		}
	}
}

// nextStepLocked is the state machine of a volume. It returns nil if nothing is owed, or a copy is running.
func (m *Manager) nextStepLocked(v *volume) step {
	r, copying := v.record.Load(), v.job.Load() != nil
	cleanup := r.pending&pendingCleanup != 0
	switch {
	case !v.listed:
		return nil
	case r.state == api.StatePurging:
		return m.remove
	case r.state == api.StateCreating && r.Source == nil:
		return m.build
	case r.state == api.StateCreating && !copying:
		return m.resumeClone
	case r.state == api.StateFailed && cleanup:
		return m.removeFailedClone
	case r.state == api.StateCreating, r.state == api.StateFailed:
		return nil
	case r.state == api.StateRestoring && cleanup:
		return m.tidyRestore
	case r.state == api.StateRestoring && !copying:
		return m.judgeInterruptedRestore
	case r.pending != 0:
		return m.save
	case m.isOutdatedLocked(v):
		return m.refresh
	}
	return nil
}

// build makes an empty volume, or adopts a path.
func (m *Manager) build(ctx context.Context, v *volume, p *pool.Pool) error {
	r := v.current()
	if cause := p.Create(r.Manifest); cause != nil {
		// Nothing has been acknowledged, so it is undone. Should that fail too, the record remains, and
		// the next attempt finishes it or undoes it.
		if p.Remove(r.Manifest) == nil {
			_ = m.forget(v)
		}
		return cause
	}
	r.state, r.pending = api.StateReady, 0
	if err := m.commit(v, r); err != nil {
		return err
	}
	if r.AdoptedPath == "" {
		m.note(ctx, v.subject(), "volume.created", "was created: %s, %s, in pool %q", r.Type, api.FormatSize(r.SizeBytes), v.site.name)
		return nil
	}
	m.note(ctx, v.subject(), "volume.adopted", "serves %q in place", r.AdoptedPath)
	m.recount(v, p)
	return nil
}

// save writes the manifest, after a resize if one is owed. That also ends a delete.
func (m *Manager) save(_ context.Context, v *volume, p *pool.Pool) error {
	r := v.current()
	write := p.SaveManifest
	if r.pending&pendingResize != 0 {
		write = p.Resize
	}
	switch err := write(r.Manifest); {
	case r.pending&pendingResize != 0 && r.Type == pool.Block && errors.Is(err, pool.ErrUnsuitable):
		return cmp.Or(m.takeBackResize(v, p), err)
	case r.trashed() && errors.Is(err, fs.ErrNotExist): // A volume that has been removed by hand can still be deleted.
	case err != nil:
		return err
	}
	if r.pending = 0; r.state == api.StateDeleting {
		r.state = api.StateDeleted
	}
	return m.commit(v, r)
}

// takeBackResize records the size that an image has, when it can never have the one that was asked for.
func (m *Manager) takeBackResize(v *volume, p *pool.Pool) error {
	r := v.current()
	opened, err := p.Acquire(r.Manifest)
	if err != nil {
		return err
	}
	r.SizeBytes, r.pending = opened.Disk.Size(), pendingManifest
	opened.Release()
	return m.commit(v, r)
}

// remove ends a purge.
func (m *Manager) remove(_ context.Context, v *volume, p *pool.Pool) error {
	if err := p.Remove(v.current().Manifest); err != nil {
		return err
	}
	return m.forget(v)
}

// isOutdatedLocked reports whether something that a volume's manifest repeats has changed.
func (m *Manager) isOutdatedLocked(v *volume) bool {
	r := v.record.Load()
	nodes, _ := m.grantedNodesLocked(r)
	// Data in a disk that was deleted blank means an old inventory, which must not put it in the trash again.
	written := r.Content == api.ContentBlank && v.image == imageHasData && !r.trashed()
	return v.manifestLost || !sameNodes(nodes, r.Nodes) || written
}

// refresh records what isOutdatedLocked found. Commit itself sees to the nodes.
func (m *Manager) refresh(_ context.Context, v *volume, _ *pool.Pool) error {
	r := v.current()
	m.mu.Lock()
	v.manifestLost = false
	if r.Content == api.ContentBlank && v.image == imageHasData {
		r.Content = api.ContentWritten
	}
	m.mu.Unlock()
	r.pending |= pendingManifest
	return m.commit(v, r)
}
