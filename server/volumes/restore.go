package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/pool"
)

// RestoreSnapshot puts a volume back to one of its snapshots, all or nothing. It refuses a volume that a
// client is connected to. The volume may still be restoring when it returns; if that fails, the volume
// becomes ready as it was, with a problem.
func (m *Manager) RestoreSnapshot(ctx context.Context, ref string) (api.Volume, error) {
	snap, err := m.findSnapshot(ref)
	if err != nil {
		return api.Volume{}, err
	}
	of := snap.current()
	if _, err := m.find(of.VolumeID.String()); err != nil {
		return api.Volume{}, api.Errorf(api.CodePrecondition, "the volume of snapshot %q has been deleted; undelete it, or make a new one with "+
			"`stowage volume create NAME --from %s@%s`", of.title(), of.VolumeID, of.Name)
	}
	// The reply is taken before the job can end, so that whoever waits sees the volume restoring first.
	reply := make(chan api.Volume, 1)
	_, err = m.change(ctx, of.VolumeID.String(), func(ctx context.Context, v *volume) error {
		var err error
		if v.job.Load() == nil || v.restoringTo != snap {
			err = m.restore(ctx, v, snap)
		}
		m.mu.RLock()
		defer m.mu.RUnlock()
		reply <- m.viewLocked(v)
		return err
	})
	if err != nil {
		return api.Volume{}, err
	}
	return <-reply, nil
}

func (m *Manager) restore(ctx context.Context, v *volume, snap *snapshot) error {
	if err := m.settle(ctx, v); err != nil {
		return err
	}
	p, err := m.requireReady(v)
	if err != nil {
		return err
	}
	from, err := m.readSnapshot(snap)
	if err != nil {
		return err
	}
	if err := m.recordRestore(ctx, v, p, snap); err != nil {
		from.unpin()
		return err
	}
	r, to := v.current(), snap.current()
	v.restoringTo = snap
	m.startJob(ctx, v.site, &v.job, func(copying, ctx context.Context, j *job) {
		cause := p.Restore(copying, r.Manifest, to.Snapshot, j.report)
		from.unpin()
		v.turn <- struct{}{}
		defer v.turn.release()
		v.job.Store(nil)
		v.restoringTo = nil
		err := m.judgeRestore(ctx, v, p, from.title, cause)
		_ = m.explain(ctx, v.subject(), cmp.Or(err, m.settle(ctx, v))) // For its event.
	})
	return nil
}

// recordRestore takes the volume from its clients, if nothing stands in the way.
func (m *Manager) recordRestore(ctx context.Context, v *volume, p *pool.Pool, snap *snapshot) error {
	r, to := v.current(), snap.current()
	switch {
	case r.AdoptedPath != "":
		return api.Errorf(api.CodePrecondition, "volume %q serves %q in place, which Stowage never replaces; clone the snapshot instead", r.Name, r.AdoptedPath)
	case snap.site != v.site:
		return api.Errorf(api.CodePrecondition, "snapshot %q is in another pool than its volume; clone it instead", to.title())
	case r.Type == pool.File && r.SizeBytes < min(to.UsedBytes, to.SizeBytes):
		return api.Errorf(api.CodeOutOfRange, "snapshot %q holds %s, and its volume has since shrunk to %s; resize it first",
			to.title(), api.FormatSize(to.UsedBytes), api.FormatSize(r.SizeBytes))
	}
	release, err := m.hold(ctx, v, "restored")
	if err != nil {
		return err
	}
	defer release()
	if err := m.roomForCopy(v.subject(), p, to.UsedBytes); err != nil {
		return err
	}
	r.state, r.problem = api.StateRestoring, ""
	if err := m.commit(v, r, unread(v.subject(), &v.readers), v.site.mayCopyLocked); err != nil {
		return err
	}
	m.mu.Lock()
	v.fault = ""
	m.mu.Unlock()
	if err := m.publish(ctx, v, m.config.timing.fence); err != nil {
		m.setUnsettled(v, true) // That takes the restore back.
		return api.Errorf(api.CodeUnavailable, "volume %q cannot be restored yet, since a gateway still has it; repeat this later", r.Name)
	}
	return nil
}

func (m *Manager) judgeInterruptedRestore(ctx context.Context, v *volume, p *pool.Pool) error {
	return m.judgeRestore(ctx, v, p, "a snapshot", errInterrupted)
}

// judgeRestore records how a restore ended. The pool has the last word, since an error can follow the
// step that decides; and it has that only until it is tidied.
func (m *Manager) judgeRestore(ctx context.Context, v *volume, p *pool.Pool, to string, cause error) error {
	r := v.current()
	restored, err := p.Restored(r.Manifest)
	if err != nil {
		return err
	}
	r.pending |= pendingCleanup
	switch {
	case !restored && cause != nil:
		r.problem, r.problemAt = fmt.Sprintf("it could not be restored, and is as it was: %v", cause), m.now()
	case r.Type == pool.Block:
		r.Content = api.ContentWritten
		r.pending |= pendingManifest
	}
	if err := m.commit(v, r); err != nil {
		return err
	}
	if r.problem != "" {
		m.raise(ctx, v.subject(), api.SeverityError, "volume.failed", v.subject().title+": "+r.problem)
	} else {
		m.note(ctx, v.subject(), "volume.restored", "was restored to %s", to)
	}
	if restored && !errors.Is(cause, errInterrupted) {
		_ = m.explain(ctx, v.subject(), cause) // It came too late to matter here, but the disk needs a look.
	}
	return nil
}

// tidyRestore ends a restore. The volume is not served before, since its quota is off while it holds two copies.
func (m *Manager) tidyRestore(_ context.Context, v *volume, p *pool.Pool) error {
	r := v.current()
	if err := p.Tidy(r.Manifest); err != nil {
		return err
	}
	r.state = api.StateReady
	r.pending &^= pendingCleanup
	return m.commit(v, r)
}
