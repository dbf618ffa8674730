package client

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
)

// Pools returns a page of pools.
func (c *Client) Pools(ctx context.Context, paging api.Paging) (api.Page[api.Pool], error) {
	return get[api.Page[api.Pool]](ctx, c, route{"pools"}, listQuery(paging, nil))
}

// Pool returns a pool.
func (c *Client) Pool(ctx context.Context, pool string) (api.Pool, error) {
	return get[api.Pool](ctx, c, route{"pools", pool}, nil)
}

// AddPool makes a directory a pool, or takes over the pool that is there.
func (c *Client) AddPool(ctx context.Context, request api.AddPool) (api.Pool, error) {
	return call[api.Pool](ctx, c, http.MethodPost, route{"pools"}, nil, &request)
}

// UpdatePool makes a pool the default, or changes its overcommit.
func (c *Client) UpdatePool(ctx context.Context, pool string, request api.UpdatePool) (api.Pool, error) {
	return call[api.Pool](ctx, c, http.MethodPatch, route{"pools", pool}, nil, &request)
}

// RemovePool removes a pool from the inventory. It deletes no data.
func (c *Client) RemovePool(ctx context.Context, pool string) error {
	return c.remove(ctx, route{"pools", pool}, nil)
}

// Recover scans the pools' manifests, and imports the volumes and snapshots that the inventory lacks.
func (c *Client) Recover(ctx context.Context) (api.Recovery, error) {
	return call[api.Recovery, none](ctx, c, http.MethodPost, route{"recover"}, nil, nil)
}
