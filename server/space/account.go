package space

import (
	"context"
	"io/fs"
	"path/filepath"
	"sync"

	"stowage.dev/stowage/server/capacity"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/store"
)

// account is one pool's ledger, and the [capacity.Storage] that it works on.
type account struct {
	config  *Config
	pool    *pools.Pool
	ledger  *capacity.Ledger
	started sync.Once
}

func (a *account) Filesystem() (capacity.Filesystem, error) {
	onDisk, err := a.pool.Online()
	if err != nil {
		return capacity.Filesystem{}, err
	}
	space, err := onDisk.Space()
	return capacity.Filesystem{
		TotalBytes: space.TotalBytes, UsedBytes: space.UsedBytes, FreeBytes: space.FreeBytes,
		TotalInodes: space.TotalInodes, FreeInodes: space.FreeInodes, BytesPerInode: space.BytesPerInode,
		Reflinks: onDisk.Info().Capabilities.Reflink,
	}, err
}

func (a *account) Overcommit() float64 { return a.pool.Row().Overcommit }

func (a *account) RefreshUsage(ctx context.Context) { a.config.Usage.MeasureStale(ctx, a.pool) }

func (a *account) Path(id store.ID) (string, error) {
	onDisk, err := a.pool.Online()
	if err != nil {
		return "", err
	}
	if v := a.config.Catalog.Volume(id); v != nil {
		return onDisk.Volumes.DataPath(v.Record().Manifest), nil
	}
	if a.config.Catalog.Snapshot(id) != nil {
		// Measure the whole directory, because deleting a snapshot also frees the index beside its data.
		return filepath.Dir(onDisk.Snapshots.Path(id)), nil
	}
	return "", fs.ErrNotExist
}

func (a *account) Evict(ctx context.Context, id store.ID) {
	// Wait for a volume that is busy. Otherwise a more recently deleted one would be purged instead.
	v := a.config.Catalog.Volume(id)
	if v == nil || a.pool.Lock(ctx, v.Lock, v.Subject()) != nil {
		return
	}
	defer v.Lock.Unlock()
	a.config.Report.Background(ctx, v.Subject(), a.config.Evict(ctx, v))
}

func (a *account) raise(alert capacity.Alert) {
	about := a.pool.Subject()
	about.Volume = alert.Volume
	a.config.Report.Event(a.pool.Context(), about, alert.Severity, alert.Kind, alert.Message)
}
