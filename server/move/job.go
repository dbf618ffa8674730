package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/capacity"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
	"stowage.dev/stowage/store/snapshot"
)

const (
	// A move that has to wait tries again after firstRetry, and then less and less often.
	firstRetry   = 20 * time.Millisecond
	slowestRetry = 2 * time.Second
	// While it waits, it rests between two passes for minRest, and for restFactor times as long as the last one took.
	minRest    = time.Minute
	restFactor = 4
)

// moving is one move. Only its job uses it.
type moving struct {
	*Service
	volume         *catalog.Volume
	to             *pools.Pool
	source, target *pool.Pool
	reserved       *capacity.Reservation
	unpin          func()

	job       *jobs.Job
	move      *pool.Move
	projectID uint32
	copies    map[store.ID]pool.Snapshot // The snapshots that the target has, with their manifests there.
	// The progress has two parts.
	snapshotBytes, volumeBytes api.Progress

	moved *catalog.Volume // Set by the switch.
}

// reserve reserves the volume's space in the target pool, in place of what it had reserved before.
func (m *moving) reserve(ctx context.Context) (err error) {
	m.reserved.Release()
	m.reserved, err = m.config.Space.Ledger(m.to).Reserve(ctx, m.spaceFor(m.volume))
	return err
}

func (m *moving) run(ctx context.Context, job *jobs.Job) error {
	defer m.to.Release()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(m.to.Context(), func() { cancel(jobs.ErrInterrupted) })()

	m.job, m.volumeBytes.TotalBytes = job, m.config.Usage.Of(m.volume).Bytes
	err := m.copyAndSwitch(ctx)
	if m.moved == nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	ctx = context.WithoutCancel(ctx)
	if m.move != nil {
		m.move.Close()
	}
	m.unpin()
	m.config.Report.Background(ctx, m.volume.Subject(), m.conclude(m.volume.ID, m.volume.Pool, m.to))
	m.reserved.Release()
	if err == nil || errors.Is(err, jobs.ErrCancelled) {
		return err
	}
	about := m.volume.Subject()
	if !errors.Is(err, jobs.ErrInterrupted) {
		err = m.config.Report.Explain(ctx, about, err)
	}
	m.config.Report.Event(ctx, about, api.SeverityError, "volume.move_failed",
		fmt.Sprintf("%s stays in pool %q, because its move to pool %q failed: %v", about.Title, about.Pool,
			m.to.Name(), err))
	return err
}

func (m *moving) copyAndSwitch(ctx context.Context) error {
	var nextPass time.Time
	for retry, told := firstRetry, false; ; retry = min(2*retry, slowestRetry) {
		if _, err := m.volume.RequireReady(); err != nil {
			return err
		}
		obstacle := m.findObstacle(ctx)
		if began := time.Now(); obstacle == nil || began.After(nextPass) {
			if err := m.pass(ctx); err != nil {
				return err
			}
			nextPass = time.Now().Add(max(minRest, restFactor*time.Since(began)))
		}
		if obstacle == nil {
			if obstacle = m.trySwitch(ctx); !isTemporary(obstacle) {
				return obstacle
			}
		}
		if !told {
			m.config.Report.Info(ctx, m.volume.Subject(), "volume.move_waiting",
				"has been copied to pool %q, and waits to switch: %v", m.to.Name(), obstacle)
			told = true
		}
		select {
		case <-time.After(retry):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func isTemporary(err error) bool {
	return err != nil && (api.CodeOf(err) == api.CodeBusy || api.CodeOf(err) == api.CodeInUse)
}

// pass copies the snapshots that the target lacks, and what has changed in the volume.
func (m *moving) pass(ctx context.Context) error {
	select {
	case m.copying <- struct{}{}:
		defer m.copying.Unlock()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if m.move == nil {
		if err := m.begin(ctx); err != nil {
			return err
		}
	}
	if err := m.copySnapshots(ctx); err != nil {
		return err
	}
	return m.move.CatchUp(ctx, func(copiedBytes int64) {
		m.volumeBytes.DoneBytes = max(m.volumeBytes.DoneBytes, copiedBytes)
		m.showProgress()
	})
}

func (m *moving) showProgress() {
	total := m.snapshotBytes.TotalBytes + m.volumeBytes.TotalBytes
	m.job.SetProgress(min(m.snapshotBytes.DoneBytes+m.volumeBytes.DoneBytes, total), total)
}

func (m *moving) begin(ctx context.Context) (err error) {
	if err := m.conclude(m.volume.ID, m.volume.Pool, m.to); err != nil { // An earlier move may have left a copy.
		return err
	}
	manifest := m.volume.Record().Manifest
	if m.projectID, err = m.target.Projects.Claim(manifest.Type, m.config.Catalog.HasProject); err != nil {
		return err
	}
	m.reserved.MakeSpace(ctx)
	m.move, err = m.source.BeginMove(manifest, m.target, m.inTarget(manifest))
	return err
}

// inTarget returns what a volume's manifest becomes in the target pool.
func (m *moving) inTarget(manifest pool.Manifest) pool.Manifest {
	manifest.ProjectID, manifest.Stripes = m.projectID, m.target.Info().FitStripes(manifest.Stripes)
	manifest.Generation++
	return manifest
}

// snapshotsWith returns the snapshots that a volume has in its own pool, the oldest first.
func (s *Service) snapshotsWith(v *catalog.Volume) []*catalog.Snapshot {
	all := slices.DeleteFunc(s.config.Catalog.SnapshotsOf(v.ID), func(s *catalog.Snapshot) bool {
		return s.Pool != v.Pool
	})
	slices.SortFunc(all, func(a, b *catalog.Snapshot) int { return a.Record().CreatedAt.Compare(b.Record().CreatedAt) })
	return all
}

// copySnapshots copies each snapshot as its changes since the one before, so that they share their data as they did.
func (m *moving) copySnapshots(ctx context.Context) error {
	ready := slices.DeleteFunc(m.snapshotsWith(m.volume), func(s *catalog.Snapshot) bool {
		return s.RequireReady() != nil
	})
	ids, needed, err := m.planSnapshots(ctx, ready)
	if err != nil || len(ids) == 0 {
		return err
	}
	reserved, err := m.config.Space.Ledger(m.to).Reserve(ctx, capacity.Request{
		Subject: "the snapshots of " + m.volume.Subject().Title, Advice: "choose another pool", Copy: needed,
	})
	if err != nil {
		return err
	}
	defer reserved.Release()
	reserved.MakeSpace(ctx)
	if err := m.move.AddSnapshots(ids); err != nil {
		return err
	}
	m.snapshotBytes.TotalBytes += needed.Bytes
	var base *pool.Snapshot
	for _, s := range ready {
		if slices.Contains(ids, s.ID) {
			if err := m.copySnapshot(ctx, s, base); err != nil {
				return err
			}
		}
		if copied, ok := m.copies[s.ID]; ok {
			base = &copied
		}
	}
	m.snapshotBytes.DoneBytes = m.snapshotBytes.TotalBytes
	return nil
}

// withPinned calls read for a snapshot, unless that has been deleted meanwhile.
func (m *moving) withPinned(s *catalog.Snapshot, read func(pool.Snapshot) error) error {
	pinned, err := m.config.Catalog.PinSnapshot(s)
	if api.CodeOf(err) == api.CodeNotFound {
		return nil
	} else if err != nil {
		return err
	}
	defer pinned.Unpin()
	return read(s.Record().Snapshot)
}

// planSnapshots returns the snapshots that the target lacks, and the space that they will take there.
func (m *moving) planSnapshots(
	ctx context.Context, ready []*catalog.Snapshot,
) (ids []store.ID, needed capacity.Amount, err error) {
	var base snapshot.Index
	for i, s := range ready {
		if _, copied := m.copies[s.ID]; copied {
			continue
		}
		if i > 0 && base == nil {
			if point, err := m.source.Snapshots.Open(ctx, ready[i-1].Record().Snapshot); err == nil {
				base = point.Index(ctx)
			}
		}
		err := m.withPinned(s, func(manifest pool.Snapshot) error {
			point, err := m.source.Snapshots.Open(ctx, manifest)
			if err != nil {
				return err
			}
			changed, err := measureChanges(ctx, point, base)
			needed.Bytes += min(changed.Bytes, manifest.UsedBytes)
			needed.Inodes += changed.Inodes
			ids, base = append(ids, s.ID), point.Index(ctx)
			return err
		})
		if err != nil {
			return nil, needed, err
		}
	}
	return ids, needed, nil
}

// measureChanges returns the most that a point's changes take: a file or a band for each.
func measureChanges(ctx context.Context, point snapshot.Point, base snapshot.Index) (sum capacity.Amount, _ error) {
	for change, err := range point.Changes(ctx, base) {
		if err != nil {
			return sum, err
		}
		if change.Op == snapshot.Put {
			sum.Bytes, sum.Inodes = sum.Bytes+change.SizeBytes, sum.Inodes+1
		}
	}
	return sum, nil
}

func (m *moving) copySnapshot(ctx context.Context, s *catalog.Snapshot, base *pool.Snapshot) error {
	return m.withPinned(s, func(manifest pool.Snapshot) error {
		copied, err := m.move.CopySnapshot(ctx, manifest, base, func(bytes int64) {
			m.snapshotBytes.DoneBytes = min(m.snapshotBytes.DoneBytes+bytes, m.snapshotBytes.TotalBytes)
			m.showProgress()
		})
		if err != nil {
			return cmp.Or(context.Cause(ctx), m.config.Report.Explain(ctx, s.Subject(), err))
		}
		m.copies[s.ID] = copied
		return nil
	})
}
