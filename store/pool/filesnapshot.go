package pool

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"stowage.dev/stowage/store/snapshot"
	"stowage.dev/stowage/store/tree"
)

// fileIndexName is the index of a file volume's snapshot. It lies beside the data, which holds only the user's files.
const fileIndexName = "index"

func indexBeside(dataDir string) string { return filepath.Join(filepath.Dir(dataDir), fileIndexName) }

func (p *Pool) openFileSnapshot(ctx context.Context, s Snapshot) (*tree.Stored, error) {
	ctx, cancel := p.during(ctx)
	defer cancel()
	dataDir := p.SnapshotPath(s.ID)
	stored, err := tree.OpenStored(ctx, dataDir, indexBeside(dataDir), s.ID)
	if err == nil {
		// A removal deletes the manifest first. So if the manifest is still there, no part of the snapshot was missing
		// above.
		_, err = p.scanSnapshot(s.ID)
	}
	switch {
	case errors.Is(err, snapshot.ErrNewer):
		return nil, errorf(ErrNewer, "snapshot %q: %w", s.Name, err)
	case errors.Is(err, snapshot.ErrDamaged), errors.Is(err, fs.ErrNotExist):
		return nil, errorf(ErrDamaged, "snapshot %q: %w", s.Name, err)
	case err != nil:
		return nil, err
	}
	return stored, nil
}

func (fileDriver) openSnapshot(ctx context.Context, p *Pool, s Snapshot) (snapshot.Point, error) {
	stored, err := p.openFileSnapshot(ctx, s)
	if err != nil {
		return nil, err
	}
	return stored, nil
}

// historyOf leaves out a previous snapshot that can't be read, so that it does not prevent new ones.
func (p *Pool) historyOf(ctx context.Context, m Manifest, previous *Snapshot) tree.History {
	history := tree.History{Epoch: p.timestampEpochOf(m)}
	if previous != nil {
		history.Previous, _ = p.openFileSnapshot(ctx, *previous)
	}
	return history
}

func (fileDriver) prepareSnapshot(j *Job, m Manifest, dataDir string, previous *Snapshot) error {
	p, history := j.to, new(tree.History)
	options := tree.CopyOptions{Reflink: p.info.Capabilities.Reflink, Progress: j.report, History: history}
	if err := prepareTreeCopy(j, m, dataDir, options); err != nil {
		return err
	}
	// Reading the previous index takes time, so it is left to the job, which can be canceled.
	copyTree := j.fill
	j.fill = func(ctx context.Context) (Usage, error) {
		*history = p.historyOf(ctx, m, previous)
		history.IndexPath = indexBeside(dataDir)
		return copyTree(ctx)
	}
	return nil
}

func (fileDriver) estimateSnapshot(ctx context.Context, p *Pool, m Manifest, previous *Snapshot) (Usage, error) {
	history := p.historyOf(ctx, m, previous)
	if history.Previous == nil {
		return p.Usage(m)
	}
	opened, err := p.Acquire(m)
	if err != nil {
		return Usage{}, err
	}
	defer opened.Release()
	return opened.Tree.EstimateSnapshot(ctx, history)
}

func (fileDriver) snapshotSink(ctx context.Context, p *Pool, dataDir string, base *Snapshot) (contentSink, error) {
	var err error
	options := tree.SinkOptions{IndexPath: indexBeside(dataDir)}
	if base != nil {
		if options.Base, err = p.openFileSnapshot(ctx, *base); err != nil {
			return nil, err
		}
	}
	return tree.NewSink(dataDir, options)
}

func (fileDriver) volumeSink(_ *Pool, dataDir string, m Manifest) (contentSink, error) {
	digest := sha256.Sum256(append([]byte("staging"), m.HandleKey...))
	return tree.NewSink(dataDir, tree.SinkOptions{Staging: fmt.Sprintf(".staging-%x", digest[:16])})
}
