package pool

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"

	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/sparse"
	"stowage.dev/stowage/store/tree"
)

// Source is what a copy is made from: a volume, in use or not, or a snapshot.
type Source struct {
	pool     *Pool
	volume   *Manifest
	snapshot *Snapshot
}

// VolumeSource names a volume of this pool as a source.
func (p *Pool) VolumeSource(m Manifest) Source { return Source{pool: p, volume: &m} }

// SnapshotSource names a snapshot of this pool as a source. It must not be removed while it is read.
func (p *Pool) SnapshotSource(s Snapshot) Source { return Source{pool: p, snapshot: &s} }

// Job is a copy whose moment is fixed. It holds a source volume open until Run returns, so Run must be
// called, if only with a context that has ended.
type Job struct {
	from, to   *Pool
	totalBytes int64
	doneBytes  atomic.Int64
	progress   atomic.Pointer[func(done, total int64)]

	fill   func(context.Context) (Usage, error) // Copies into the incoming folder, and syncs that.
	commit func(Usage) error
}

// Run copies, and only then puts the copy in its place, so that no crash leaves half of one looking whole.
// After a failure, remove the target or begin again. Progress may be nil.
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

func (j *Job) advance(bytes int64) { j.report(j.doneBytes.Add(bytes)) }

func (j *Job) report(doneBytes int64) {
	if progress := j.progress.Load(); progress != nil {
		(*progress)(doneBytes, max(doneBytes, j.totalBytes))
	}
}

// BeginSnapshot fixes the moment of snapshot s of volume m. What an earlier call left of s is replaced.
// [Pool.RemoveSnapshot] undoes it.
func (p *Pool) BeginSnapshot(m Manifest, s Snapshot) (*Job, error) {
	dir := p.snapshotDir(s.ID)
	if err := p.RemoveSnapshot(s.ID); err != nil {
		return nil, err
	}
	if err := p.makeFolder(dir, privateDirMode); err != nil {
		return nil, err
	}
	if err := saveManifest(p, dir, s.ID, s); err != nil {
		return nil, err
	}
	// The stripes also decide how large an image can be. The project is left out: a snapshot doesn't count
	// against its volume's size.
	shape := Manifest{Type: m.Type, Stripes: m.Stripes}
	return p.begin(p.VolumeSource(m), dir, shape, func(used Usage) error {
		s.UsedBytes = used.Bytes
		if err := saveManifest(p, dir, s.ID, s); err != nil {
			return err
		}
		return p.rename(dir, incomingName, dataName)
	})
}

// BeginClone fixes the moment of the new volume m, a copy of a source of its type in any pool, and no
// smaller. If an earlier call got as far as a whole copy, the job keeps that. [Pool.Remove] undoes it.
func (p *Pool) BeginClone(m Manifest, from Source) (*Job, error) {
	dir, whole, err := p.beginVolume(m)
	if err != nil {
		return nil, err
	}
	if whole {
		fill := func(context.Context) (Usage, error) { return p.Usage(m) }
		return &Job{from: p, to: p, fill: fill, commit: func(Usage) error { return durable.SyncDir(dir) }}, nil
	}
	return p.begin(from, dir, m, func(used Usage) error { return p.commitVolume(m, used) })
}

// begin starts a copy into the incoming folder of dir, which is made as shape asks.
func (p *Pool) begin(from Source, dir string, shape Manifest, commit func(Usage) error) (*Job, error) {
	if err := from.pool.ready(); err != nil {
		return nil, err
	}
	incoming, err := p.makeIncoming(dir, shape)
	if err != nil {
		return nil, err
	}
	if err := p.step("copy"); err != nil {
		return nil, err
	}
	j := &Job{from: from.pool, to: p, commit: commit}
	if shape.Type == Block {
		err = j.beginImage(from, incoming, shape.SizeBytes)
	} else {
		err = j.beginTree(from, incoming)
	}
	if err != nil {
		return nil, err
	}
	return j, nil
}

func (s Source) snapshotContent() string {
	return contentIn(filepath.Join(s.pool.snapshotDir(s.snapshot.ID), dataName), s.snapshot.Type)
}

func (j *Job) beginImage(from Source, incoming string, sizeBytes int64) error {
	image, err := createImage(incoming)
	if err != nil {
		return err
	}
	copyData, err := j.beginImageData(from, image)
	if err != nil {
		return errors.Join(err, image.Close())
	}
	j.fill = func(ctx context.Context) (Usage, error) {
		err := copyData(ctx)
		if err == nil {
			err = growImage(image, sizeBytes)
		}
		if err := errors.Join(explainTooLarge(err), image.Close(), durable.SyncDir(incoming)); err != nil {
			return Usage{}, err
		}
		return imageUsage(image.Name())
	}
	return nil
}

func (j *Job) beginImageData(from Source, image *os.File) (func(context.Context) error, error) {
	if from.snapshot != nil {
		source, err := os.Open(from.snapshotContent())
		j.totalBytes = from.snapshot.SizeBytes
		return func(ctx context.Context) error {
			defer source.Close()
			return sparse.Copy(ctx, image, source, j.advance)
		}, err
	}
	opened, err := from.pool.Acquire(*from.volume)
	if err != nil {
		return nil, err
	}
	live, err := opened.Disk.StartCopy(image)
	if err != nil {
		opened.Release()
		return nil, err
	}
	j.totalBytes = opened.Disk.Size()
	return func(ctx context.Context) error {
		defer opened.Release()
		return live.Finish(ctx, j.advance)
	}, nil
}

func (j *Job) beginTree(from Source, incoming string) error {
	options := tree.CopyOptions{Reflink: j.to.info.Abilities.Reflink, Progress: j.report}
	if from.snapshot != nil {
		j.totalBytes = from.snapshot.UsedBytes
		j.fill = func(ctx context.Context) (Usage, error) {
			return tree.Copy(ctx, from.snapshotContent(), incoming, options)
		}
		return nil
	}
	opened, err := from.pool.Acquire(*from.volume)
	if err != nil {
		return err
	}
	used, err := opened.Tree.Usage()
	var live *tree.Snapshot
	if err == nil {
		j.totalBytes = used.Bytes
		live, err = opened.Tree.StartSnapshot(incoming, options)
	}
	if err != nil {
		opened.Release()
		return err
	}
	j.fill = func(ctx context.Context) (Usage, error) {
		defer opened.Release()
		return live.Finish(ctx)
	}
	return nil
}
