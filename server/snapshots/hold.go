package snapshots

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
)

// Hold keeps a snapshot from being deleted, by anyone, until it is released. The call can be repeated.
func (s *Service) Hold(ctx context.Context, ref string) (api.Snapshot, error) {
	return s.setHeld(ctx, ref, true)
}

// Release undoes [Service.Hold].
func (s *Service) Release(ctx context.Context, ref string) (api.Snapshot, error) {
	return s.setHeld(ctx, ref, false)
}

func (s *Service) setHeld(ctx context.Context, ref string, held bool) (api.Snapshot, error) {
	snapshot, err := s.Catalog.For(ctx).FindSnapshot(ref)
	if err == nil {
		err = snapshot.RequireReady() // The lock of a snapshot that is being copied would be a long wait.
	}
	if err != nil {
		return api.Snapshot{}, err
	}
	about := snapshot.Subject()
	return pools.Call(ctx, snapshot.Pool, snapshot.Lock, about, func(ctx context.Context) (api.Snapshot, error) {
		if err := snapshot.RequireReady(); err != nil {
			return api.Snapshot{}, err
		}
		if r := snapshot.Edit(); r.Held != held {
			r.Held, r.Pending = held, r.Pending|record.PendingManifest
			if err := s.Catalog.CommitSnapshot(snapshot, r); err != nil {
				return api.Snapshot{}, err
			}
			if held {
				s.Report.Info(ctx, about, "snapshot.held", "is held against deletion")
			} else {
				s.Report.Info(ctx, about, "snapshot.released", "was released, and can be deleted")
			}
		}
		err := s.reconcile(ctx, snapshot)
		return s.view(snapshot), err
	})
}

// requireUnneeded refuses to delete a snapshot that is held, or that a replica's next transfer starts from.
func (s *Service) requireUnneeded(snapshot *catalog.Snapshot) error {
	r := snapshot.Record()
	if v := s.Catalog.Volume(r.VolumeID); v != nil && r.State == api.StateReady && v.Record().NeedsSnapshot(r.Name) {
		return api.Errorf(api.CodePrecondition, "%s is the current state of a replica; delete it after the next "+
			"transfer, or delete the replica first", snapshot.Subject().Title)
	}
	if !r.Held {
		return nil
	}
	return api.Errorf(api.CodePrecondition, "%s is held against deletion; run `stowage snapshot release %s` first",
		snapshot.Subject().Title, snapshot.ID)
}

// importHold records a hold that only the snapshot's manifest has, because the inventory is an old copy or another
// appliance has owned the pool meanwhile. The caller holds the snapshot's Lock.
func (s *Service) importHold(snapshot *catalog.Snapshot) error {
	r := snapshot.Edit()
	if r.State != api.StateReady || r.Held || r.Pending != 0 {
		return nil
	}
	onDisk, err := snapshot.Pool.Online()
	if err != nil {
		return err
	}
	manifest, err := onDisk.Snapshots.LoadManifest(snapshot.ID)
	if record.IsManifestLost(err) { // A damaged snapshot can still be deleted.
		return nil
	} else if err != nil {
		return err
	}
	if saved, _ := record.ImportSnapshot(manifest); !saved.Held {
		return nil
	}
	r.Held = true
	return s.Catalog.CommitSnapshot(snapshot, r)
}
