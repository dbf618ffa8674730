package pool

import (
	"context"
	"errors"
	"sync/atomic"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/snapshot"
	"stowage.dev/stowage/store/tree"
)

// Source is the volume or snapshot that a copy reads. A volume may be in use.
type Source struct {
	guard *guard // Of the source's pool.

	// One of these two pairs is set.
	volumes   *Volumes
	volume    *Manifest
	snapshots *Snapshots
	snapshot  *Snapshot
}

// Source returns a volume of this pool as a source.
func (vs *Volumes) Source(m Manifest) Source { return Source{guard: vs.guard, volumes: vs, volume: &m} }

// Source returns a snapshot of this pool as a source. The snapshot must not be removed during the copy.
func (ss *Snapshots) Source(s Snapshot) Source {
	return Source{guard: ss.guard, snapshots: ss, snapshot: &s}
}

// Job is a copy that has been prepared. It keeps its source volume open until Run returns, so Run must always be
// called, even if only with a canceled context.
type Job struct {
	from, to   *guard // Of the source's pool and the target's.
	totalBytes int64
	doneBytes  atomic.Int64
	progress   atomic.Pointer[func(done, total int64)]

	// A snapshot has these until [FixTogether] fixes its point in time.
	volume  store.ID
	pending snapshot.Pending

	unstable tree.UnstableFiles // Set by fill.

	fill   func(context.Context) (Usage, error) // Copies into the incoming directory, and syncs it.
	commit func(Usage) error
}

// Run copies the data and then renames it into place, so that a crash never leaves a partial copy that looks complete.
// After a failure, remove the target or begin again. The progress function may be nil.
func (j *Job) Run(ctx context.Context, progress func(doneBytes, totalBytes int64)) (Usage, error) {
	if progress != nil {
		j.progress.Store(&progress)
	}
	ctx, cancelFrom := j.from.during(ctx)
	defer cancelFrom()
	ctx, cancelTo := j.to.during(ctx)
	defer cancelTo()
	used, err := j.fill(ctx)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err == nil {
		err = errors.Join(j.from.ready(), j.to.ready())
	}
	if err != nil {
		return Usage{}, err
	}
	return used, j.commit(used)
}

// Abandon takes the place of Run for a copy that is given up. The caller removes the target.
func (j *Job) Abandon() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_, _ = j.Run(ctx, nil)
}

// Unstable returns the files that outside writers kept changing while they were copied. Call it after [Job.Run].
func (j *Job) Unstable() tree.UnstableFiles { return j.unstable }

func (j *Job) advance(bytes int64) { j.report(j.doneBytes.Add(bytes)) }

func (j *Job) report(doneBytes int64) {
	if progress := j.progress.Load(); progress != nil {
		(*progress)(doneBytes, max(doneBytes, j.totalBytes))
	}
}

// BeginClone begins to copy a source to the new volume m, and captures the source as it is now. The source may be in
// any pool, but must have m's type and must not be larger. If an earlier attempt completed the copy, the job keeps it.
// [Volumes.Remove] undoes it.
func (vs *Volumes) BeginClone(m Manifest, from Source) (*Job, error) {
	dir, complete, err := vs.begin(m)
	if err != nil {
		return nil, err
	}
	if complete {
		fill := func(context.Context) (Usage, error) { return vs.Usage(m) }
		commit := func(Usage) error { return durable.SyncDir(dir) }
		return &Job{from: vs.guard, to: vs.guard, fill: fill, commit: commit}, nil
	}
	return vs.beginCopy(from, dir, m, func(used Usage) error { return vs.commit(m, used) })
}

// beginCopy starts a copy into the incoming directory of dir, which gets the type, project and stripes of shape.
func (vs *Volumes) beginCopy(from Source, dir string, shape Manifest, commit func(Usage) error) (*Job, error) {
	if err := from.guard.ready(); err != nil {
		return nil, err
	}
	incoming, err := vs.makeIncoming(dir, shape)
	if err != nil {
		return nil, err
	}
	if err := vs.guard.step("copy"); err != nil {
		return nil, err
	}
	j := &Job{from: from.guard, to: vs.guard, commit: commit}
	if err := drivers[shape.Type].beginCopy(j, from, vs, incoming, shape); err != nil {
		return nil, err
	}
	return j, nil
}
