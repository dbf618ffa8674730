package snapshots

import (
	"cmp"
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/capacity"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
	stored "stowage.dev/stowage/store/snapshot"
)

// Incoming describes a snapshot that was taken elsewhere.
type Incoming struct {
	// Record gives its name, its size, its time and its settings.
	Record record.Snapshot
	// Base is the snapshot of the same volume that the changes start from, or nil. The caller keeps it open.
	Base *catalog.Snapshot
	// Data is the most that will be written.
	Data pool.Usage
	// MaxBytes is the most that the snapshot may hold, with what it shares.
	MaxBytes int64
	// Write sends the changes to the sink, and does not commit them.
	Write func(context.Context, stored.Sink) error
}

// Receive stores a snapshot of v from its changes, all or nothing. It returns when the snapshot is ready.
func (s *Service) Receive(ctx context.Context, v *catalog.Volume, in Incoming) error {
	onDisk, err := v.Pool.Acquire()
	if err != nil {
		return err
	}
	defer v.Pool.Release()
	reserved, err := s.Space.Ledger(v.Pool).Reserve(ctx, capacity.Request{
		Subject: v.Subject().Title, Copy: capacity.Amount(in.Data),
	})
	if err != nil {
		return err
	}
	defer reserved.Release()

	snapshot := catalog.NewSnapshot(store.NewID(), v.Pool)
	snapshot.Lock.Lock()
	defer snapshot.Lock.Unlock()
	r, of := in.Record, v.Record()
	r.ID, r.VolumeID, r.VolumeName, r.Type, r.State = snapshot.ID, v.ID, of.Name, of.Type, api.StateCreating
	if err := s.Catalog.CommitSnapshot(snapshot, r, func() error {
		if s.Catalog.SnapshotNamed(v.ID, r.Name) != nil {
			return api.Errorf(api.CodeAlreadyExists, "snapshot %q exists already", r.FullName())
		}
		return nil
	}); err != nil {
		return err
	}
	reserved.MakeSpace(ctx)
	used, err := write(ctx, onDisk, snapshot.Record().Snapshot, in)
	if ctx = context.WithoutCancel(ctx); err != nil {
		_ = s.remove(ctx, snapshot) // If this fails too, the maintenance loop deals with the snapshot.
		return err
	}
	return s.finish(ctx, snapshot, outcome{used: used})
}

func write(ctx context.Context, onDisk *pool.Pool, manifest pool.Snapshot, in Incoming) (pool.Usage, error) {
	var base *pool.Snapshot
	if in.Base != nil {
		base = &in.Base.Record().Snapshot
	}
	receiver, err := onDisk.Snapshots.Receive(ctx, manifest, base)
	if err != nil {
		return pool.Usage{}, err
	}
	if err = in.Write(ctx, sizedSink{receiver, manifest.SizeBytes}); err == nil {
		err = receiver.Commit(ctx)
	}
	used := receiver.Usage()
	if err == nil && used.Bytes > in.MaxBytes {
		err = api.Errorf(api.CodeTooLarge, "snapshot %q holds %s, which does not fit into its volume of %s",
			manifest.Name, api.FormatSize(used.Bytes), api.FormatSize(manifest.SizeBytes))
	}
	return used, cmp.Or(err, receiver.Close())
}

// sizedSink refuses the changes of a disk whose size is not the recorded one.
type sizedSink struct {
	stored.Sink
	sizeBytes int64
}

func (s sizedSink) Apply(ctx context.Context, change stored.Change) error {
	if change.Op == stored.Resize && change.SizeBytes != s.sizeBytes {
		return api.Errorf(api.CodeInvalid,
			"the changes are for a disk of %d bytes, and not of %d", change.SizeBytes, s.sizeBytes)
	}
	return s.Sink.Apply(ctx, change)
}
