package snapshots

import (
	"context"
	"sync"

	"stowage.dev/stowage/api"
	stored "stowage.dev/stowage/store/snapshot"
)

// Opened is a snapshot of either type that is open for reading. It cannot be deleted until it is closed.
type Opened struct {
	Point    stored.Point
	Snapshot api.Snapshot
	// Close ends the reading. It may be called more than once.
	Close func()
}

// Open opens a ready snapshot, by its ID or as VOLUME@SNAPSHOT. It may block on the snapshot's pool.
func (s *Service) Open(ctx context.Context, ref string) (*Opened, error) {
	snapshot, err := s.Catalog.For(ctx).FindSnapshot(ref)
	if err != nil {
		return nil, err
	}
	onDisk, err := snapshot.Pool.Online()
	if err != nil {
		return nil, err
	}
	pinned, err := s.Catalog.PinSnapshot(snapshot)
	if err != nil {
		return nil, err
	}
	point, err := onDisk.Snapshots.Open(ctx, snapshot.Record().Snapshot)
	if err != nil {
		pinned.Unpin()
		return nil, s.Report.Explain(ctx, snapshot.Subject(), err)
	}
	return &Opened{Point: point, Snapshot: s.view(snapshot), Close: sync.OnceFunc(pinned.Unpin)}, nil
}
