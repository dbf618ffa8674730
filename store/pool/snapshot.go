package pool

import (
	"bytes"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/snapshot"
	"stowage.dev/stowage/store/tree"
)

// PrepareSnapshot prepares snapshot s of volume m, whose point in time [FixTogether] then fixes. It replaces whatever
// an earlier attempt left of s. [Pool.RemoveSnapshot] undoes it.
//
// The snapshot shares what has not changed with previous, which is normally the volume's latest snapshot. Any snapshot
// of this pool gives a correct result. One that is nil, damaged or being removed gives a full copy.
func (p *Pool) PrepareSnapshot(m Manifest, s Snapshot, previous *Snapshot) (*Job, error) {
	incoming, err := p.beginSnapshotDir(m, s)
	if err != nil {
		return nil, err
	}
	j := &Job{from: p, to: p, volume: m.ID}
	j.commit = func(used Usage) error {
		s.Unstable = j.unstable
		return p.commitSnapshot(s, used)
	}
	previous, unpin := p.pinPrevious(m, previous)
	if err := drivers[m.Type].prepareSnapshot(j, m, incoming, previous); err != nil {
		unpin()
		return nil, err
	}
	fill := j.fill
	j.fill = func(ctx context.Context) (Usage, error) {
		defer unpin()
		return fill(ctx)
	}
	return j, nil
}

// beginSnapshotDir creates the directory and the manifest of a snapshot of m, and returns its incoming directory.
func (p *Pool) beginSnapshotDir(m Manifest, s Snapshot) (string, error) {
	dir := p.snapshotDir(s.ID)
	if err := p.RemoveSnapshot(s.ID); err != nil {
		return "", err
	}
	if err := p.createDir(dir, privateDirMode); err != nil {
		return "", err
	}
	if err := saveManifest(p, dir, s.ID, s); err != nil {
		return "", err
	}
	// The snapshot gets no project ID, because it does not count against the volume's quota.
	incoming, err := p.makeIncoming(dir, Manifest{Type: m.Type, Stripes: drivers[m.Type].snapshotStripes(m)})
	if err != nil {
		return "", err
	}
	return incoming, p.step("copy")
}

// commitSnapshot turns the incoming directory, which is complete and synced, into the data of a snapshot.
func (p *Pool) commitSnapshot(s Snapshot, used Usage) error {
	dir := p.snapshotDir(s.ID)
	s.UsedBytes, s.UsedInodes = used.Bytes, used.Inodes
	if err := saveManifest(p, dir, s.ID, s); err != nil {
		return err
	}
	return p.rename(dir, incomingName, dataName)
}

// FixTogether gives one point in time to prepared snapshots of different volumes, of any types and pools. Their writes
// wait only until those in progress have ended. Whatever it returns, call [Job.Run] for each job afterwards. After a
// failure that only releases the job.
func FixTogether(ctx context.Context, jobs ...*Job) error {
	byVolume := func(a, b *Job) int { return bytes.Compare(a.volume[:], b.volume[:]) }
	jobs = slices.SortedFunc(slices.Values(jobs), byVolume)
	var snapshots []snapshot.Pending
	for i, j := range jobs {
		if j.pending == nil || i > 0 && j.volume == jobs[i-1].volume {
			return errors.New("a point in time can be fixed only once, and for one snapshot of each volume")
		}
		snapshots, j.pending = append(snapshots, j.pending), nil
	}
	return snapshot.FixTogether(ctx, snapshots...)
}

// BeginSnapshot prepares a snapshot that shares nothing with an earlier one, and fixes its point in time.
func (p *Pool) BeginSnapshot(m Manifest, s Snapshot) (*Job, error) {
	j, err := p.PrepareSnapshot(m, s, nil)
	if err != nil {
		return nil, err
	}
	return j, FixTogether(context.Background(), j)
}

// EstimateSnapshot returns the most that [Pool.PrepareSnapshot] would copy if it were called now. That leaves out what
// the snapshot would share with previous, but includes data that can be reflinked. For a file volume it
// takes a walk, and can be a little low: see [tree.Tree.EstimateSnapshot].
func (p *Pool) EstimateSnapshot(ctx context.Context, m Manifest, previous *Snapshot) (Usage, error) {
	ctx, cancel := p.during(ctx)
	defer cancel()
	previous, unpin := p.pinPrevious(m, previous)
	defer unpin()
	return drivers[m.Type].estimateSnapshot(ctx, p, m, previous)
}

// SnapshotUsage returns what a full copy of a snapshot takes. It walks a file volume's snapshot by an earlier release,
// whose manifest has no count of its inodes.
func (p *Pool) SnapshotUsage(s Snapshot) (Usage, error) {
	if s.Type != File || s.UsedInodes != 0 {
		return Usage{Bytes: s.UsedBytes, Inodes: s.UsedInodes}, nil
	}
	measured, err := tree.Measure(p.life, p.SnapshotPath(s.ID))
	return Usage{Bytes: s.UsedBytes, Inodes: measured.Inodes}, err
}

// LoadSnapshot reads a snapshot's manifest from the pool.
func (p *Pool) LoadSnapshot(id store.ID) (Snapshot, error) {
	if err := p.ready(); err != nil {
		return Snapshot{}, err
	}
	return loadManifest[Snapshot](p, p.snapshotDir(id), id)
}

// SaveSnapshot replaces the manifest of a complete snapshot. It works on a full pool.
func (p *Pool) SaveSnapshot(s Snapshot) error {
	if err := p.ready(); err != nil {
		return err
	}
	return saveManifest(p, p.snapshotDir(s.ID), s.ID, s)
}

// SnapshotPath returns the directory that holds a complete snapshot's data. It does no I/O.
func (p *Pool) SnapshotPath(id store.ID) string { return filepath.Join(p.snapshotDir(id), dataName) }

// pinPrevious makes the removal of a snapshot wait until unpin is called. It returns nil for a snapshot that a new one
// of m can't share data with.
func (p *Pool) pinPrevious(m Manifest, previous *Snapshot) (_ *Snapshot, unpin func()) {
	if previous == nil || previous.Type != m.Type {
		return nil, func() {}
	}
	s, release := p.useSlot(previous.ID)
	if !s.sharers.TryRLock() {
		release()
		return nil, func() {}
	}
	unpin = func() {
		s.sharers.RUnlock()
		release()
	}
	if _, err := p.scanSnapshot(previous.ID); err != nil {
		return nil, unpin
	}
	return previous, unpin
}

// awaitSharers waits for the snapshots in progress that link to this one, and keeps new ones out until it is released.
func (p *Pool) awaitSharers(id store.ID) (release func()) {
	s, releaseSlot := p.useSlot(id)
	s.sharers.Lock()
	return func() {
		s.sharers.Unlock()
		releaseSlot()
	}
}

// useSlot returns a slot without its lock, and keeps it until it is released.
func (p *Pool) useSlot(id store.ID) (s *slot, release func()) {
	s = p.lock(id)
	s.mu.Unlock()
	return s, func() {
		s.mu.Lock()
		p.unlockSlot(id, s)
	}
}
