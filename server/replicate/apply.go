package replicate

import (
	"cmp"
	"context"
	"time"

	"stowage.dev/stowage/server/capacity"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/retention"
	"stowage.dev/stowage/server/snapshots"
	"stowage.dev/stowage/store/pool"
	"stowage.dev/stowage/store/snapshot"
)

// needsUpdate reports whether a snapshot must be applied to a replica's working copy. That waits until the snapshots of
// the whole group have arrived. Once one member has begun, all must follow.
func needsUpdate(v *catalog.Volume, members []*catalog.Volume) bool {
	state := stateOf(v)
	if !isReplica(v) || state.Received == state.Applied {
		return false
	}
	arrived := 0
	for _, member := range members {
		other := stateOf(member)
		if other.Target == state.Received {
			return true
		} else if other.Received == state.Received {
			arrived++
		}
	}
	return arrived >= state.GroupSize
}

// catchUp updates the working copies in the group of some volumes. The caller holds the group's lock.
func (r *Receiver) catchUp(ctx context.Context, job *jobs.Job, some []*catalog.Volume) error {
	members := r.volumes.members(stateOf(some[0]).Group)
	return each(ctx, members, func(ctx context.Context, v *catalog.Volume) error {
		if !needsUpdate(v, members) {
			return nil
		}
		if err := r.volumes.update(ctx, v,
			func(state *record.Replication) { state.Target = state.Received }); err != nil {
			return err
		}
		takenAt, err := r.applyTarget(ctx, job, v)
		if err != nil {
			return err
		}
		return r.volumes.update(ctx, v, func(state *record.Replication) {
			state.Applied, state.DataTime = state.Target, takenAt
		})
	})
}

// applyTarget turns the working copy from the snapshot that it holds into the target. It is repeated after a crash.
func (r *Receiver) applyTarget(ctx context.Context, job *jobs.Job, v *catalog.Volume) (takenAt time.Time, err error) {
	state := stateOf(v)
	from, err := r.volumes.open(ctx, v, state.Applied)
	if err != nil {
		return takenAt, err
	}
	defer from.Close()
	to, err := r.volumes.open(ctx, v, state.Target)
	if err != nil {
		return takenAt, err
	}
	defer to.Close()
	onDisk, err := v.Pool.Acquire()
	if err != nil {
		return takenAt, err
	}
	defer v.Pool.Release()
	var pinned catalog.Source // A pinned volume cannot be purged.
	v.Lock.Lock()
	if err = v.RequireLive(); err == nil {
		pinned, err = v.Pin(onDisk, 0)
	}
	v.Lock.Unlock()
	if err != nil {
		return takenAt, err
	}
	defer pinned.Unpin()
	return to.Snapshot.CreatedAt, r.writeWorkingCopy(ctx, job, v, onDisk, from, to)
}

func (r *Receiver) writeWorkingCopy(
	ctx context.Context, job *jobs.Job, v *catalog.Volume, onDisk *pool.Pool, from, to *snapshots.Opened,
) error {
	// The space is provisioned already, but the trash may have to give it up.
	growth := max(0, to.Snapshot.DataBytes-from.Snapshot.DataBytes)
	reserved := r.volumes.Space.Ledger(v.Pool).Resume(capacity.Request{
		Subject: v.Subject().Title, Volume: v.ID, Copy: capacity.Amount{Bytes: growth},
	})
	defer reserved.Release()
	reserved.MakeSpace(ctx)
	receiver, err := onDisk.Volumes.Update(v.Record().Manifest)
	if err != nil {
		return err
	}
	var base snapshot.Index
	if from.Point != nil {
		base = from.Point.Index(ctx)
	}
	var done int64
	err = snapshot.Send(ctx, to.Point, base, receiver, func(bytes int64) {
		done += bytes
		job.SetProgress(done, max(done, growth))
	})
	if err == nil {
		r.volumes.Usage.Set(v, receiver.Usage())
	}
	return cmp.Or(err, receiver.Close())
}

// pruneReceived applies a replica's retention, also to the snapshots that it has from its time as the source.
func (r *Receiver) pruneReceived(ctx context.Context, v *catalog.Volume) {
	takenAt := func(s *record.Snapshot) time.Time { return s.CreatedAt }
	r.volumes.prune(ctx, v, ownerPrefix, func(ready []*record.Snapshot) []*record.Snapshot {
		now := r.now()
		for _, s := range ready { // The source's clock may be ahead.
			if s.Name == stateOf(v).Received && s.CreatedAt.After(now) {
				now = s.CreatedAt
			}
		}
		return retention.Expired(ready, takenAt, stateOf(v).Keep, now)
	})
}
