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
		// A removal takes the manifest first. So if that is still there, no part of the snapshot was missing above.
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
