package storage

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/recovery"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/volumes"
)

// Reader is a read-only view of the storage, for packages that declare a small interface of their own. Its listings
// have the names that api/client gives them.
type Reader struct{ storage *Storage }

// Reader returns the read-only view.
func (s *Storage) Reader() Reader { return Reader{s} }

func (r Reader) Pools(ctx context.Context, page api.Paging) (api.Page[api.Pool], error) {
	return r.storage.Pools.List(ctx, page)
}

func (r Reader) Volumes(ctx context.Context, filter api.VolumeFilter) (api.Page[api.Volume], error) {
	return r.storage.Volumes.List(ctx, filter)
}

func (r Reader) Audit(ctx context.Context, pool string) (recovery.Audit, error) {
	return r.storage.Recovery.Audit(ctx, pool)
}

func (r Reader) Summaries() []volumes.Summary { return r.storage.Volumes.Summaries() }

func (r Reader) Alarms() []report.Alarm { return r.storage.Alarms() }

func (r Reader) Snapshots(ctx context.Context, filter api.SnapshotFilter) (api.Page[api.Snapshot], error) {
	return r.storage.Snapshots.List(ctx, filter)
}
