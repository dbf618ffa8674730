package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/space"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

// Create takes a snapshot of a volume, in use or not. The point in time is fixed when it returns, and the copy may
// continue after that. Repeating the call returns the same snapshot, or replaces one that failed.
func (s *Service) Create(ctx context.Context, request api.CreateSnapshot) (api.Snapshot, error) {
	var err error
	if request.Name, err = api.CleanName("snapshot", "name", request.Name); err != nil {
		return api.Snapshot{}, err
	}
	if request.Labels, err = record.CleanLabels(request.Labels); err != nil {
		return api.Snapshot{}, err
	}
	v, err := s.Catalog.Find(request.Volume)
	if err != nil {
		return api.Snapshot{}, report.At("volume", err)
	}
	return pools.Call(ctx, v.Pool, v.Lock, v.Subject(), func(ctx context.Context) (api.Snapshot, error) {
		if err := v.RequireLive(); err != nil {
			return api.Snapshot{}, err
		}
		snapshot, err := s.reuse(ctx, v, request)
		if snapshot == nil && err == nil {
			snapshot, err = s.take(ctx, v, request)
		}
		if err != nil {
			return api.Snapshot{}, err
		}
		return s.view(snapshot), nil
	})
}

// reuse returns the snapshot that an earlier, identical call made. If that call failed, reuse frees the name.
func (s *Service) reuse(ctx context.Context, v *catalog.Volume, request api.CreateSnapshot) (*catalog.Snapshot, error) {
	snapshot := s.Catalog.SnapshotNamed(v.ID, request.Name)
	if snapshot == nil {
		return nil, nil
	}
	if snapshot.Record().State != api.StateCreating || s.job(snapshot) == nil {
		if err := snapshot.Pool.Lock(ctx, snapshot.Lock, snapshot.Subject()); err != nil {
			return nil, err
		}
		defer snapshot.Lock.Unlock()
		if snapshot.Record().State != api.StateReady {
			return nil, s.remove(ctx, snapshot)
		}
	}
	if request.MustBeNew {
		return nil, api.Errorf(api.CodeAlreadyExists,
			"%s exists already; choose another name, or delete that one", snapshot.Subject().Title).At("name")
	}
	return snapshot, nil
}

func (s *Service) take(ctx context.Context, v *catalog.Volume, request api.CreateSnapshot) (*catalog.Snapshot, error) {
	from, err := s.Reconciler.PinVolume(ctx, v)
	if err != nil {
		return nil, err
	}
	snapshot := catalog.NewSnapshot(store.NewID(), v.Pool)
	snapshot.Lock.Lock() // The job unlocks it.
	var begun *pool.Job
	reserved, err := s.Space.ReserveSnapshot(ctx, from)
	if err == nil {
		begun, err = s.begin(ctx, v, snapshot, request, reserved)
	}
	if err != nil {
		reserved.Release()
		from.Unpin()
		snapshot.Lock.Unlock()
		return nil, err
	}
	about := snapshot.Subject()
	s.mu.Lock() // The job cannot remove its entry before the entry is there.
	defer s.mu.Unlock()
	s.copying[snapshot] = s.Jobs.Start(ctx, jobs.Spec{
		Kind: "snapshot", Description: "take " + about.Title, About: about,
		Host: v.Pool, Queue: jobs.CopyQueue(v.Pool.Name()),
		Run: func(ctx context.Context, job *jobs.Job) error {
			defer reserved.Release()
			reserved.MakeSpace(ctx)
			used, err := begun.Run(ctx, job.SetProgress)
			from.Unpin()
			return s.endCopy(context.WithoutCancel(ctx), snapshot, used, err)
		},
	})
	return snapshot, nil
}

// begin records a snapshot and fixes its point in time. The caller holds the Locks of both.
func (s *Service) begin(
	ctx context.Context, v *catalog.Volume, snapshot *catalog.Snapshot, request api.CreateSnapshot,
	reserved *space.Copy,
) (*pool.Job, error) {
	onDisk, err := v.Pool.Online()
	if err != nil {
		return nil, err
	}
	if err := s.Jobs.CheckQueue(jobs.CopyQueue(v.Pool.Name())); err != nil {
		return nil, err
	}
	of := v.Record()
	r := record.Snapshot{State: api.StateCreating}
	r.Snapshot = pool.Snapshot{
		ID: snapshot.ID, Name: request.Name, VolumeID: v.ID, Type: of.Type,
		SizeBytes: of.SizeBytes, InodeLimit: of.InodeLimit, CreatedAt: s.Now(),
	}
	r.SnapshotSettings = record.SnapshotSettings{
		VolumeName: of.Name, Labels: request.Labels, Content: of.ContentOfCopy(), Caveat: caveat(of),
		Security: of.Security(),
	}
	if err := s.Catalog.CommitSnapshot(snapshot, r); err != nil {
		return nil, err
	}
	begun, err := onDisk.BeginSnapshot(of.Manifest, snapshot.Record().Snapshot)
	if err == nil {
		if err = reserved.Confirm(ctx); err != nil {
			begun.Abandon()
		}
	}
	if err != nil {
		_ = s.remove(ctx, snapshot) // If this fails too, the maintenance loop marks the snapshot as failed.
	}
	return begun, err
}

// caveat says why a copy of a volume may not be one point in time.
func caveat(r *record.Volume) string {
	switch {
	case r.Serves(api.ProtocolSMB):
		return "Samba writes past the gateway, so files that SMB clients changed during the copy may be from " +
			"different moments"
	case r.AdoptedPath != "":
		return "the volume is adopted, so what other programs changed during the copy may be from different moments"
	}
	return ""
}

// endCopy records the outcome of a snapshot's job, returns it, and unlocks the snapshot.
func (s *Service) endCopy(ctx context.Context, snapshot *catalog.Snapshot, used pool.Usage, err error) error {
	defer snapshot.Lock.Unlock()
	if err == nil {
		err = s.finish(ctx, snapshot, used)
	}
	if err != nil {
		s.Report.Background(ctx, snapshot.Subject(), cmp.Or(s.fail(ctx, snapshot, err), s.reconcile(ctx, snapshot)))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.copying, snapshot)
	return err
}

func (s *Service) finish(ctx context.Context, snapshot *catalog.Snapshot, used pool.Usage) error {
	r := snapshot.Edit()
	r.State, r.UsedBytes, r.UsedInodes = api.StateReady, used.Bytes, used.Inodes
	if err := s.Catalog.CommitSnapshot(snapshot, r); err != nil {
		return err
	}
	s.Report.Info(ctx, snapshot.Subject(), "snapshot.created", "was taken, and holds %s", api.FormatSize(used.Bytes))
	return nil
}

// fail keeps the record, so that whoever waits for the snapshot learns why it failed.
func (s *Service) fail(ctx context.Context, snapshot *catalog.Snapshot, cause error) error {
	r := snapshot.Edit()
	r.State, r.Pending, r.Problem = api.StateFailed, record.PendingCleanup, cause.Error()
	if err := s.Catalog.CommitSnapshot(snapshot, r); err != nil {
		return err
	}
	if !errors.Is(cause, jobs.ErrCancelled) {
		s.Report.Event(ctx, snapshot.Subject(), api.SeverityError, "snapshot.failed",
			fmt.Sprintf("snapshot %q could not be taken: %v; take it again", r.FullName(), cause))
	}
	return nil
}
