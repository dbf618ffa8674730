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

func (ss *Snapshots) openTree(ctx context.Context, s Snapshot) (*tree.Stored, error) {
	ctx, cancel := ss.guard.during(ctx)
	defer cancel()
	dataDir := ss.Path(s.ID)
	stored, err := tree.OpenStored(ctx, dataDir, indexBeside(dataDir), s.ID)
	if err == nil {
		// A removal deletes the manifest first. So if the manifest is still there, no part of the snapshot was missing
		// above.
		_, err = ss.scan(s.ID)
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

func (fileDriver) openSnapshot(ctx context.Context, ss *Snapshots, s Snapshot) (snapshot.Point, error) {
	stored, err := ss.openTree(ctx, s)
	if err != nil {
		return nil, err
	}
	return stored, nil
}

// historyOf leaves out a previous snapshot that can't be read, so that it does not prevent new ones.
func (ss *Snapshots) historyOf(ctx context.Context, m Manifest, previous *Snapshot) tree.History {
	history := tree.History{Epoch: ss.volumes.timestamps.of(m)}
	if previous != nil {
		history.Previous, _ = ss.openTree(ctx, *previous)
	}
	return history
}

func (fileDriver) prepareSnapshot(j *Job, ss *Snapshots, m Manifest, dataDir string, previous *Snapshot) error {
	history := new(tree.History)
	options := tree.CopyOptions{Reflink: ss.volumes.info.Capabilities.Reflink, Progress: j.report, History: history}
	if err := prepareTreeCopy(j, ss.volumes, m, dataDir, options); err != nil {
		return err
	}
	// Reading the previous index takes time, so it is left to the job, which can be canceled.
	copyTree := j.fill
	j.fill = func(ctx context.Context) (Usage, error) {
		*history = ss.historyOf(ctx, m, previous)
		history.IndexPath = indexBeside(dataDir)
		return copyTree(ctx)
	}
	return nil
}

func (fileDriver) estimateSnapshot(ctx context.Context, ss *Snapshots, m Manifest, previous *Snapshot) (Usage, error) {
	history := ss.historyOf(ctx, m, previous)
	if history.Previous == nil {
		return ss.volumes.Usage(m)
	}
	opened, err := ss.volumes.Acquire(m)
	if err != nil {
		return Usage{}, err
	}
	defer opened.Release()
	return opened.Tree.EstimateSnapshot(ctx, history)
}

func (fileDriver) snapshotSink(
	ctx context.Context, ss *Snapshots, dataDir string, base *Snapshot,
) (contentSink, error) {
	var err error
	options := tree.SinkOptions{IndexPath: indexBeside(dataDir)}
	if base != nil {
		if options.Base, err = ss.openTree(ctx, *base); err != nil {
			return nil, err
		}
	}
	return tree.NewSink(dataDir, options)
}

func (fileDriver) volumeSink(_ *Volumes, dataDir string, m Manifest) (contentSink, error) {
	digest := sha256.Sum256(append([]byte("staging"), m.HandleKey...))
	return tree.NewSink(dataDir, tree.SinkOptions{Staging: fmt.Sprintf(".staging-%x", digest[:16])})
}
