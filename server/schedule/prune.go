package schedule

import (
	"cmp"
	"context"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/retention"
)

// currentPlan returns the schedule's settings as they are now, or nil if it has been deleted. Retention uses these, so
// that raising a count also protects snapshots from a run that is in progress.
func (r *run) currentPlan() *plan {
	if e, current, _ := r.find(r.plan.name); e == r.entry {
		return current.plan
	}
	return nil
}

// prune deletes the schedule's expired and failed snapshots of a batch's volumes. One that is held or is being read
// stays until a later run.
func (r *run) prune(ctx context.Context, b *batch) error {
	p := r.currentPlan()
	if p == nil {
		return nil
	}
	var own [][]api.Snapshot
	for _, v := range b.volumes {
		snapshots, err := r.config.Storage.Snapshots(ctx, v.ID, p.owner())
		if err != nil {
			return err
		}
		own = append(own, snapshots)
	}
	var failure error
	for _, snapshot := range expiredSnapshots(own, p.Keep, r.now().In(p.timetable.Zone)) {
		if ctx.Err() != nil {
			break
		} else if r.spared[snapshot.ID] {
			continue
		}
		switch err := r.config.Storage.Delete(ctx, snapshot.ID); api.CodeOf(err) {
		case api.CodeNotFound, api.CodeBusy, api.CodeInUse:
		default:
			if failure = cmp.Or(failure, err); err == nil && snapshot.State == api.StateReady {
				r.count(&r.outcome.Expired, 1)
			}
		}
	}
	return failure
}

// expiredSnapshots applies a retention to each volume's snapshots. Only complete ones count, so that failures never
// push a good one out. A group stays whole while any of its snapshots is kept.
func expiredSnapshots(byVolume [][]api.Snapshot, keep api.Retention, now time.Time) (expired []api.Snapshot) {
	var candidates []api.Snapshot
	keptOfGroup := map[string]int{}
	for _, snapshots := range byVolume {
		var complete []api.Snapshot
		for _, snapshot := range snapshots {
			switch snapshot.State {
			case api.StateFailed:
				expired = append(expired, snapshot)
			case api.StateReady:
				complete = append(complete, snapshot)
				keptOfGroup[snapshot.Group]++
			}
		}
		takenAt := func(snapshot api.Snapshot) time.Time { return snapshot.CreatedAt }
		for _, snapshot := range retention.Expired(complete, takenAt, keep, now) {
			if !snapshot.Held {
				candidates = append(candidates, snapshot)
				keptOfGroup[snapshot.Group]--
			}
		}
	}
	for _, snapshot := range candidates {
		if snapshot.Group == "" || keptOfGroup[snapshot.Group] == 0 {
			expired = append(expired, snapshot)
		}
	}
	return expired
}

// expiredBackups says which of one volume's backups, given by their points in time, have expired.
func (r *run) expiredBackups(times []time.Time) []bool {
	isExpired := make([]bool, len(times))
	p := r.currentPlan()
	if p == nil || p.BackupTo != r.plan.BackupTo {
		return isExpired
	}
	indexes := make([]int, len(times))
	for i := range indexes {
		indexes[i] = i
	}
	madeAt := func(i int) time.Time { return times[i] }
	for _, i := range retention.Expired(indexes, madeAt, cmp.Or(p.BackupKeep, p.Keep), r.now().In(p.timetable.Zone)) {
		isExpired[i] = true
	}
	return isExpired
}
