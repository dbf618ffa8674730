package snapshots

import (
	"cmp"
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
)

// Delete removes a snapshot permanently, and stops its copy if that is still in progress. It refuses one that
// is held.
func (s *Service) Delete(ctx context.Context, ref string) error {
	snapshot, err := s.Catalog.For(ctx).FindSnapshot(ref)
	if err != nil {
		return err
	}
	return s.delete(ctx, snapshot)
}

func (s *Service) delete(ctx context.Context, snapshot *catalog.Snapshot) error {
	if err := s.Jobs.Stop(ctx, s.job(snapshot)); err != nil {
		return err
	}
	return snapshot.Pool.Run(ctx, snapshot.Lock, snapshot.Subject(), func(ctx context.Context) error {
		if err := cmp.Or(snapshot.Pool.Err(), s.importHold(snapshot), s.requireUnneeded(snapshot)); err != nil {
			return err
		}
		return s.remove(ctx, snapshot)
	})
}

// remove records a delete and carries it out. The caller holds the snapshot's Lock.
func (s *Service) remove(ctx context.Context, snapshot *catalog.Snapshot) error {
	if r := snapshot.Edit(); r.State != api.StateDeleting {
		wasReady := r.State == api.StateReady
		r.State = api.StateDeleting
		if err := s.Catalog.CommitSnapshot(snapshot, r, snapshot.RequireUnread); err != nil {
			return err
		}
		if wasReady {
			s.Report.Info(ctx, snapshot.Subject(), "snapshot.deleted", "was deleted")
		}
	}
	return s.reconcile(ctx, snapshot)
}
