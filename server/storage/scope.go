package storage

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/events"
	"stowage.dev/stowage/server/scope"
)

// ListPools returns a page of pools. A scoped caller learns only what it needs to place a volume: how large one may be
// within its quota, and neither the pool's path nor what others store there.
func (s *Storage) ListPools(ctx context.Context, paging api.Paging) (api.Page[api.Pool], error) {
	page, err := s.Pools.List(ctx, paging)
	if err != nil || !scope.Of(ctx).IsSet() {
		return page, err
	}
	view := s.Catalog.For(ctx)
	quota, own := view.Quota(), view.Volumes()
	for i, full := range page.Items {
		pool := api.Pool{
			ID: full.ID, Name: full.Name, Default: full.Default, State: full.State, Filesystem: full.Filesystem,
			Overcommit: full.Overcommit, Abilities: full.Abilities, Lustre: full.Lustre,
			Space: api.Space{AvailableBytes: full.Space.AvailableBytes},
		}
		if quota != nil {
			pool.Space.AvailableBytes = min(pool.Space.AvailableBytes, quota.AvailableBytes())
		}
		for _, v := range own {
			if r := v.Record(); v.Pool.Name() == pool.Name && !r.Trashed() {
				pool.Volumes++
				pool.Space.PromisedBytes += r.SizeBytes
			}
		}
		page.Items[i] = pool
	}
	return page, nil
}

// readerOf returns which events the caller may read, and how much of them.
func (s *Storage) readerOf(ctx context.Context) events.Reader {
	caller := scope.Of(ctx)
	if !caller.IsSet() {
		return events.Reader{}
	}
	reader := events.Reader{Volumes: map[string]bool{}, Redact: caller.Redact}
	for _, v := range s.Catalog.For(ctx).Volumes() {
		reader.Volumes[v.ID.String()] = true
	}
	return reader
}
