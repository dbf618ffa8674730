package schedule

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/snapshot"
)

const (
	// SlotsPerPool is how many snapshots, or groups of them, all schedules together work on at once in one pool. The
	// others wait before their instant is fixed, so waiting costs their clients nothing.
	SlotsPerPool = 2

	// maxNameAttempts bounds the snapshots of one volume that a schedule can name after the same second.
	maxNameAttempts = 100
)

// undone holds the volumes for which a run failed. The value is the ID of a snapshot if only later steps failed.
type undone map[store.ID]string

// batch is the volumes that share one instant: a single one, unless the schedule snapshots them together.
type batch struct {
	volumes     []Volume
	snapshotIDs []string // Empty until they are taken.
}

// run is one run of a schedule. A volume that fails does not keep the others from their snapshots.
type run struct {
	*Service
	entry *entry
	plan  *plan  // As it was at the start.
	again *retry // Nil unless the run is a retry.

	progress     func(doneBytes, totalBytes int64)
	spared       map[string]bool // The IDs of snapshots that must not expire, because a backup needs them.
	snapshotsDue time.Time       // When to send the next reminder. Guarded by Service.mu.
	reminded     chan struct{}

	outcomeMu             sync.Mutex // Guards the rest.
	outcome               api.ScheduleRun
	undone                undone
	failedNames           []string
	firstFailure          string
	doneBytes, totalBytes int64
}

func (r *run) retries() int {
	if r.again == nil {
		return 0
	}
	return r.again.number
}

// do carries the run out. Pools proceed in parallel, so that a slow one delays no other.
func (r *run) do(ctx context.Context, progress func(doneBytes, totalBytes int64)) error {
	r.progress = progress
	all, byPool := r.batches(), map[string][]*batch{}
	for _, b := range all {
		byPool[b.volumes[0].Pool] = append(byPool[b.volumes[0].Pool], b)
		if r.totalBytes += b.usedBytes(); r.plan.BackupTo != "" {
			r.totalBytes += b.usedBytes()
		}
	}
	progress(0, r.totalBytes)
	var snapshots, backups sync.WaitGroup
	for pool, batches := range byPool {
		snapshots.Go(func() {
			r.snapshotAll(ctx, r.slotsOf(pool), batches)
			backups.Go(func() { r.backUpAll(ctx, batches) }) // They are far slower, so they come last.
		})
	}
	snapshots.Wait()
	ended := make(chan struct{})
	go func() {
		backups.Wait()
		close(ended)
	}()
	r.snapshotMeanwhile(ctx, all, ended)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case len(r.failedNames) > 1:
		return fmt.Errorf("for volumes %s, %s", report.FirstFew(r.failedNames), r.firstFailure)
	case len(r.failedNames) == 1:
		return fmt.Errorf("for volume %q, %s", r.failedNames[0], r.firstFailure)
	}
	return nil
}

func (r *run) batches() []*batch {
	volumes := r.plan.covered(r.config.Storage.Volumes())
	slices.SortFunc(volumes, func(a, b Volume) int { return strings.Compare(a.Name, b.Name) })
	size := 1
	if r.plan.Together {
		size = max(1, len(volumes))
	}
	var batches []*batch
	for members := range slices.Chunk(volumes, size) {
		if b := (&batch{volumes: members}); r.again == nil || b.resume(r.again.undone) {
			batches = append(batches, b)
		}
	}
	return batches
}

// resume reports whether a failed run left work for b. A retry keeps the snapshots that were taken, since new ones
// would push older ones out of the retention.
func (b *batch) resume(left undone) (isLeft bool) {
	for _, v := range b.volumes {
		id, failed := left[v.ID]
		b.snapshotIDs, isLeft = append(b.snapshotIDs, id), isLeft || failed
	}
	if slices.Contains(b.snapshotIDs, "") {
		b.snapshotIDs = nil
	}
	return isLeft
}

func (b *batch) usedBytes() (sum int64) {
	for _, v := range b.volumes {
		sum += v.UsedBytes
	}
	return sum
}

// slotsOf returns the semaphore that bounds the work of all schedules in a pool.
func (s *Service) slotsOf(pool string) chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.slots[pool] == nil {
		s.slots[pool] = make(chan struct{}, SlotsPerPool)
	}
	return s.slots[pool]
}

// snapshotAll takes a pool's snapshots. It waits for one slot at a time, so schedules take turns, and a small one never
// waits for the whole of a large one.
func (r *run) snapshotAll(ctx context.Context, slots chan struct{}, batches []*batch) {
	var working sync.WaitGroup
	for _, b := range batches {
		select {
		case <-ctx.Done():
		case slots <- struct{}{}:
			working.Go(func() {
				defer func() { <-slots }()
				r.snapshot(ctx, b)
			})
		}
	}
	working.Wait()
}

func (r *run) backUpAll(ctx context.Context, batches []*batch) {
	for _, b := range batches {
		if r.plan.BackupTo != "" && len(b.snapshotIDs) > 0 && ctx.Err() == nil {
			r.backUp(ctx, b)
		}
	}
}

// snapshot takes a batch's snapshots and, only if that succeeds, deletes those that have expired.
func (r *run) snapshot(ctx context.Context, b *batch) {
	if ctx.Err() != nil {
		return
	}
	defer r.advance(b)
	if len(b.snapshotIDs) == 0 {
		ids, err := r.take(ctx, b)
		if err != nil {
			r.discardIncomplete(ctx, b)
			if wasDeleted := len(b.volumes) == 1 && api.CodeOf(err) == api.CodeNotFound; !wasDeleted {
				r.fail(b, "no snapshot was taken", err)
			}
			return
		}
		b.snapshotIDs = ids
		r.count(&r.outcome.Snapshots, len(ids))
	}
	if err := r.prune(ctx, b); err != nil {
		r.fail(b, "an expired snapshot could not be deleted", err)
	}
}

func (r *run) take(ctx context.Context, b *batch) ([]string, error) {
	base := r.plan.name + "-" + snapshot.TimeInName(r.outcome.StartedAt)
	for name, attempt := base, 1; ; name = fmt.Sprintf("%s-%d", base, attempt) {
		var requests []api.CreateSnapshot
		for _, v := range b.volumes {
			requests = append(requests,
				api.CreateSnapshot{Volume: v.ID.String(), Name: name, Owner: r.plan.owner(), MustBeNew: true})
		}
		ids, err := r.config.Storage.Take(ctx, requests)
		if attempt++; api.CodeOf(err) != api.CodeAlreadyExists || attempt > maxNameAttempts {
			return ids, err
		}
	}
}

// discardIncomplete deletes what failed and cancelled attempts have left, so that a failing schedule piles nothing up.
// What it cannot delete now, the next run does.
func (r *run) discardIncomplete(ctx context.Context, b *batch) {
	if errors.Is(context.Cause(ctx), jobs.ErrInterrupted) {
		return
	}
	ctx = context.WithoutCancel(ctx)
	for _, v := range b.volumes {
		own, _ := r.config.Storage.Snapshots(ctx, v.ID, r.plan.owner())
		for _, snapshot := range own {
			if snapshot.State == api.StateFailed || snapshot.State == api.StateCreating {
				_ = r.config.Storage.Delete(ctx, snapshot.ID)
			}
		}
	}
}

func (r *run) backUp(ctx context.Context, b *batch) {
	defer r.advance(b)
	err := r.config.Backups.BackUpScheduled(ctx, r.plan.BackupTo, r.plan.name, b.snapshotIDs, r.expiredBackups)
	if err != nil {
		r.fail(b, fmt.Sprintf("the backup to %q failed", r.plan.BackupTo), err)
		return
	}
	r.count(&r.outcome.Backups, len(b.snapshotIDs))
}

func (r *run) count(counter *int, more int) {
	r.outcomeMu.Lock()
	defer r.outcomeMu.Unlock()
	*counter += more
}

func (r *run) advance(b *batch) {
	r.outcomeMu.Lock()
	defer r.outcomeMu.Unlock()
	r.doneBytes += b.usedBytes()
	r.progress(r.doneBytes, r.totalBytes)
}

func (r *run) fail(b *batch, what string, cause error) {
	r.outcomeMu.Lock()
	defer r.outcomeMu.Unlock()
	r.firstFailure = cmp.Or(r.firstFailure, what+": "+cause.Error())
	for i, v := range b.volumes {
		if _, counted := r.undone[v.ID]; !counted {
			r.failedNames = append(r.failedNames, v.Name)
		}
		if r.undone[v.ID] = ""; len(b.snapshotIDs) > 0 {
			r.undone[v.ID] = b.snapshotIDs[i]
		}
	}
}
