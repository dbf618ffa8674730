package snapshots

import (
	"cmp"
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/pools"
)

// Restore puts a volume back to one of its snapshots, all or nothing. It refuses a volume that a client is connected
// to. The volume may still be restoring when the call returns. If the restore then fails, the volume becomes ready as
// it was, and shows a problem.
func (s *Service) Restore(ctx context.Context, ref string) (api.Volume, error) {
	v, snapshot, err := s.findRestore(ctx, ref)
	if err != nil {
		return api.Volume{}, err
	}
	return pools.Call(ctx, v.Pool, v.Lock, v.Subject(), func(ctx context.Context) (api.Volume, error) {
		err := v.RequireLive()
		if err == nil && !s.Reconciler.IsRestoring(v, snapshot) {
			err = s.restore(ctx, v, snapshot)
		}
		if err != nil {
			return api.Volume{}, err
		}
		// The job cannot end while the Lock is held, so a caller that waits always sees the volume restoring first.
		return s.ViewVolume(ctx, v), nil
	})
}

// CheckRestore returns the reason for which [Service.Restore] would be refused, as far as the records show it. It reads
// only memory, and does not look at connected clients or at free space.
func (s *Service) CheckRestore(ctx context.Context, ref string) error {
	v, snapshot, err := s.findRestore(ctx, ref)
	if err != nil {
		return err
	}
	_, err = v.RequireReady()
	return cmp.Or(err, snapshot.RequireReady(), checkRestore(v, snapshot))
}

// findRestore returns a snapshot and its volume, which must be outside the trash.
func (s *Service) findRestore(ctx context.Context, ref string) (*catalog.Volume, *catalog.Snapshot, error) {
	snapshot, err := s.Catalog.For(ctx).FindSnapshot(ref)
	if err != nil {
		return nil, nil, err
	}
	to := snapshot.Record()
	v, err := s.Catalog.For(ctx).Find(to.VolumeID.String())
	if err != nil {
		return nil, nil, api.Errorf(api.CodePrecondition,
			"the volume of snapshot %q has been deleted; undelete it, "+
				"or make a new one with `stowage volume create NAME --from %s@%s`", to.FullName(), to.VolumeID, to.Name)
	}
	return v, snapshot, nil
}

func checkRestore(v *catalog.Volume, snapshot *catalog.Snapshot) error {
	r, to := v.Record(), snapshot.Record()
	if snapshot.Pool != v.Pool {
		return api.Errorf(api.CodePrecondition,
			"snapshot %q is in another pool than its volume; clone it instead", to.FullName())
	}
	if r.IsChangingRoles() {
		return api.Errorf(api.CodeBusy, "volume %q cannot be restored, because %s", r.Name, v.Withheld())
	}
	return r.Kind().CheckRestore(r, to)
}

func (s *Service) restore(ctx context.Context, v *catalog.Volume, snapshot *catalog.Snapshot) error {
	if err := s.Reconciler.Reconcile(ctx, v); err != nil {
		return err
	}
	onDisk, err := v.RequireReady()
	if err != nil {
		return err
	}
	from, err := s.Catalog.PinSnapshot(snapshot)
	if err != nil {
		return err
	}
	reserved, err := s.Space.ReserveRestore(ctx, v, from)
	if err == nil {
		err = s.recordRestore(ctx, v, snapshot)
	}
	if err != nil {
		reserved.Release()
		from.Unpin()
		return err
	}
	s.Reconciler.StartRestore(ctx, v, onDisk, snapshot, from, reserved)
	return nil
}

// recordRestore records the volume as restoring and takes it out of service, if nothing stands in the way.
func (s *Service) recordRestore(ctx context.Context, v *catalog.Volume, snapshot *catalog.Snapshot) error {
	r := v.Edit()
	if err := checkRestore(v, snapshot); err != nil {
		return err
	}
	release, err := s.Exports.Hold(ctx, v, "restored")
	if err != nil {
		return err
	}
	defer release()
	if err := s.Jobs.CheckQueue(jobs.CopyQueue(v.Pool.Name())); err != nil {
		return err
	}
	r.State, r.Problem = api.StateRestoring, ""
	if err := s.Catalog.Commit(v, r, v.RequireUnread); err != nil {
		return err
	}
	v.ClearFault()
	if err := s.Exports.Publish(ctx, v); err != nil {
		s.Reconciler.Enqueue(v) // With no job running, the reconciler takes the restore back.
		return api.Errorf(api.CodeUnavailable,
			"volume %q cannot be restored yet, because a gateway still has it open; try again later", r.Name)
	}
	return nil
}
