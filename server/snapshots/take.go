package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/scope"
	"stowage.dev/stowage/server/space"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
	stored "stowage.dev/stowage/store/snapshot"
	"stowage.dev/stowage/store/tree"
)

// member is one of the snapshots that a call takes at one instant.
type member struct {
	volume  *catalog.Volume
	request api.CreateSnapshot

	// prepare sets these, in this order.
	from     catalog.Source
	reserved *space.Copy
	snapshot *catalog.Snapshot // Locked until its job ends.
	copy     *pool.Job
}

// take captures the members at one point in time, and starts their jobs. If it fails, it leaves no snapshot. The caller
// holds the Locks of the volumes.
func (s *Service) take(ctx context.Context, members []*member, group *record.Group, now time.Time) error {
	if err := s.begin(ctx, members, group, now); err != nil {
		for _, m := range members {
			s.abandon(ctx, m)
		}
		return err
	}
	together := newBarrier(len(members))
	s.mu.Lock() // A job cannot remove its entry before the entry is there.
	defer s.mu.Unlock()
	for _, m := range members {
		about := m.snapshot.Subject()
		s.copying[m.snapshot] = s.Jobs.Start(ctx, jobs.Spec{
			Kind: "snapshot", Description: "take " + about.Title, About: about,
			Host: m.volume.Pool, Queue: jobs.CopyQueue(m.volume.Pool.Name()),
			Run: func(ctx context.Context, job *jobs.Job) error {
				defer m.reserved.Release()
				var used pool.Usage
				err := together.run(ctx, about.Title, func(ctx context.Context) (err error) {
					defer m.from.Unpin()
					m.reserved.MakeSpace(ctx)
					used, err = m.copy.Run(ctx, job.SetProgress)
					return err
				})
				return s.endCopy(context.WithoutCancel(ctx), m.snapshot, outcome{used, m.copy.Unstable()}, err)
			},
		})
	}
	return nil
}

func (s *Service) begin(ctx context.Context, members []*member, group *record.Group, now time.Time) error {
	if err := s.checkQuota(ctx, members[0]); err != nil {
		return err
	}
	var copies []*pool.Job
	for _, m := range members {
		if err := s.prepare(ctx, m, group, now); err != nil {
			return s.Report.Explain(ctx, m.volume.Subject(), err)
		}
		copies = append(copies, m.copy)
	}
	if err := pool.FixTogether(ctx, copies...); errors.Is(err, stored.ErrBusy) {
		return api.Errorf(api.CodeUnavailable, "no snapshot was taken: %v", err)
	} else if err != nil {
		return err
	}
	for _, m := range members {
		if err := m.reserved.Confirm(ctx); err != nil {
			return s.Report.Explain(ctx, m.volume.Subject(), err)
		}
	}
	return nil
}

// checkQuota lets the temporary snapshot of a backup or an export pass, so that data can always be taken out.
func (s *Service) checkQuota(ctx context.Context, m *member) error {
	if scope.Of(ctx).QuotaBytes == 0 || m.request.Owner != "" {
		return nil
	}
	s.Space.RefreshSnapshots(ctx, m.volume.Pool)
	return s.Catalog.For(ctx).AdmitSnapshot(m.volume)
}

// prepare reserves a snapshot's space, records it, and prepares its copy.
func (s *Service) prepare(ctx context.Context, m *member, group *record.Group, now time.Time) (err error) {
	v := m.volume
	if m.from, err = s.Reconciler.PinVolume(ctx, v); err != nil {
		return err
	}
	onDisk, err := v.Pool.Online()
	if err != nil {
		return err
	}
	if err := s.Jobs.CheckQueue(jobs.CopyQueue(v.Pool.Name())); err != nil {
		return err
	}
	previous := s.Catalog.LatestSnapshot(v)
	if m.reserved, err = s.Space.ReserveSnapshot(ctx, m.from, previous); err != nil {
		return err
	}
	m.snapshot = catalog.NewSnapshot(store.NewID(), v.Pool)
	m.snapshot.Lock.Lock()
	of := v.Record()
	r := record.Snapshot{State: api.StateCreating}
	r.Snapshot = pool.Snapshot{
		ID: m.snapshot.ID, Name: m.request.Name, VolumeID: v.ID, Type: of.Type,
		SizeBytes: of.SizeBytes, InodeLimit: of.InodeLimit, Stripes: of.Stripes, CreatedAt: now,
	}
	r.SnapshotSettings = record.SnapshotSettings{
		VolumeName: of.Name, Labels: m.request.Labels, Content: of.ContentOfCopy(), Caveat: caveat(of),
		Security: of.Security(), Owner: m.request.Owner, Group: group, VolumeLabels: scope.Candidates(of.Labels),
	}
	if err := s.Catalog.CommitSnapshot(m.snapshot, r); err != nil {
		return err
	}
	m.copy, err = onDisk.Snapshots.Prepare(of.Manifest, m.snapshot.Record().Snapshot, previous)
	return err
}

// abandon undoes as much as prepare has done.
func (s *Service) abandon(ctx context.Context, m *member) {
	if m.copy != nil {
		m.copy.Abandon()
	}
	if m.snapshot != nil {
		if m.snapshot.Listed() {
			_ = s.remove(ctx, m.snapshot) // If this fails too, the maintenance loop marks the snapshot as failed.
		}
		m.snapshot.Lock.Unlock()
	}
	m.reserved.Release()
	if m.from.Unpin != nil {
		m.from.Unpin()
	}
}

// caveat says why a copy of a volume may not be one point in time.
func caveat(r *record.Volume) string {
	switch {
	case r.Serves(api.ProtocolSMB):
		return "Samba writes to the pool directly, so files that SMB clients changed during the copy may be from " +
			"different moments"
	case r.AdoptedPath != "":
		return "the volume is adopted, so what other programs changed during the copy may be from different moments"
	}
	return ""
}

// describeUnstable names the first of the files that kept changing.
func describeUnstable(files tree.UnstableFiles) string {
	which := "a file"
	if len(files.Paths) > 0 {
		which = strconv.Quote(files.Paths[0])
	}
	if files.Count > 1 {
		which += fmt.Sprintf(" and %d more", files.Count-1)
	}
	return which + " kept changing during the copy, and may mix older and newer data; " +
		"stop the writers that bypass the gateway, and take another snapshot"
}

// outcome is what a complete copy adds to a snapshot's record.
type outcome struct {
	used     pool.Usage
	unstable tree.UnstableFiles
}

// endCopy records the outcome of a snapshot's job, returns it, and unlocks the snapshot.
func (s *Service) endCopy(ctx context.Context, snapshot *catalog.Snapshot, copied outcome, err error) error {
	defer snapshot.Lock.Unlock()
	if err != nil {
		s.Report.Background(ctx, snapshot.Subject(), cmp.Or(s.fail(ctx, snapshot, err), s.reconcile(ctx, snapshot)))
	} else if err = s.finish(ctx, snapshot, copied); err != nil {
		s.Report.Background(ctx, snapshot.Subject(), err)
		// The copy is complete, and the rest of its group may be ready. So it must not fail, and is recorded again.
		err = s.reconcile(ctx, snapshot)
		s.Report.Background(ctx, snapshot.Subject(), err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.copying, snapshot)
	return err
}

func (s *Service) finish(ctx context.Context, snapshot *catalog.Snapshot, copied outcome) error {
	r, used := snapshot.Edit(), copied.used
	r.State, r.UsedBytes, r.UsedInodes, r.Unstable = api.StateReady, used.Bytes, used.Inodes, copied.unstable
	if err := s.Catalog.CommitSnapshot(snapshot, r); err != nil {
		return err
	}
	s.Report.Info(ctx, snapshot.Subject(), "snapshot.created", "was taken, and holds %s", api.FormatSize(used.Bytes))
	if r.Unstable.Count > 0 {
		s.Report.Event(ctx, snapshot.Subject(), api.SeverityWarning, "snapshot.unstable_files",
			fmt.Sprintf("in snapshot %q, %s", r.FullName(), describeUnstable(r.Unstable)))
	}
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
