package snapshots

import (
	"context"
	"maps"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/store/pool"
)

// Pending returns the snapshots of a pool that are being copied or have other pending work.
func (s *Service) Pending(p *pools.Pool) []*catalog.Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	onOtherPool := func(snapshot *catalog.Snapshot) bool { return snapshot.Pool != p }
	return slices.DeleteFunc(slices.Collect(maps.Keys(s.pending)), onOtherPool)
}

// ReconcilePending finishes or undoes the changes of a pool's snapshots that a crash, a failure or an offline pool
// interrupted. It skips a snapshot whose Lock is held.
func (s *Service) ReconcilePending(p *pools.Pool) {
	ctx := p.Context()
	for _, snapshot := range s.Pending(p) {
		if ctx.Err() == nil && snapshot.Lock.TryLock() {
			s.Report.Background(ctx, snapshot.Subject(), s.reconcile(ctx, snapshot))
			snapshot.Lock.Unlock()
		}
	}
}

// reconcile does what is pending for a snapshot. The caller holds its Lock, so no copy is running.
func (s *Service) reconcile(ctx context.Context, snapshot *catalog.Snapshot) error {
	if !snapshot.Listed() {
		return nil
	}
	if snapshot.Record().State == api.StateCreating {
		if err := s.resolveInterrupted(ctx, snapshot); err != nil {
			return err
		}
	}
	r := snapshot.Edit()
	if r.State != api.StateDeleting && r.Pending == 0 {
		return nil
	}
	onDisk, err := snapshot.Pool.Online()
	if err != nil {
		return err
	}
	if r.State == api.StateReady {
		err = onDisk.Snapshots.SaveManifest(r.Snapshot)
	} else {
		err = onDisk.Snapshots.Remove(snapshot.ID)
	}
	if err != nil {
		return err
	}
	if r.State == api.StateDeleting {
		return s.Catalog.RemoveSnapshot(snapshot)
	}
	r.Pending = 0
	return s.Catalog.CommitSnapshot(snapshot, r)
}

// resolveInterrupted keeps a snapshot whose copy is complete, as are those of the rest of its group. Any other fails,
// because its point in time is gone.
func (s *Service) resolveInterrupted(ctx context.Context, snapshot *catalog.Snapshot) error {
	onDisk, err := snapshot.Pool.Online()
	if err != nil {
		return err
	}
	all, err := s.isGroupComplete(snapshot.Record().Group)
	if err != nil {
		return err
	}
	switch complete, err := onDisk.Snapshots.LoadIfComplete(snapshot.ID); {
	case err != nil:
		return err
	case complete != nil && all:
		used := pool.Usage{Bytes: complete.UsedBytes, Inodes: complete.UsedInodes}
		return s.finish(ctx, snapshot, outcome{used, complete.Unstable})
	}
	return s.fail(ctx, snapshot, jobs.ErrInterrupted)
}
