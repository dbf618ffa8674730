package schedule

import (
	"context"
	"time"
)

// A first backup can take days, and a target that does not answer costs each volume a time-out. The next run waits for
// that and is reported as overdue, but the volumes get their snapshots on time all the same.

// remindLocked tells a run in progress that the next run's snapshots are due.
func (r *run) remindLocked(now time.Time) {
	if r.plan.BackupTo == "" || now.Before(r.snapshotsDue) {
		return
	}
	r.snapshotsDue = r.entry.plan.timetable.Next(now)
	select {
	case r.reminded <- struct{}{}:
	default:
	}
}

// snapshotMeanwhile takes and expires snapshots after each reminder, until the backups of batches have ended. The run's
// own snapshots must be complete, so that no two rounds overlap.
func (r *run) snapshotMeanwhile(ctx context.Context, batches []*batch, ended <-chan struct{}) {
	spared := map[string]bool{}
	for _, b := range batches {
		for _, id := range b.snapshotIDs {
			spared[id] = true
		}
	}
	for {
		select {
		case <-ended:
			return
		case <-r.reminded:
		}
		if current := r.currentPlan(); current != nil {
			r.takeInterim(ctx, *current, spared)
		}
	}
}

// takeInterim is a run without backups. A failure is reported at once, and the run that is overdue makes up for it.
func (r *run) takeInterim(ctx context.Context, p plan, spared map[string]bool) {
	p.BackupTo = ""
	interim := &run{Service: r.Service, entry: r.entry, plan: &p, spared: spared, undone: undone{}}
	interim.outcome.StartedAt = r.now()
	if err := interim.do(ctx, func(_, _ int64) {}); err != nil && ctx.Err() == nil {
		r.config.Report.Failure(ctx, p.subject(), "schedule.failed", p.title()+" failed: "+err.Error())
	}
	r.count(&r.outcome.Snapshots, interim.outcome.Snapshots)
	r.count(&r.outcome.Expired, interim.outcome.Expired)
}
