package client

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
)

// MoveVolume starts moving a volume and its snapshots to another pool. See [Client.WaitForJob].
func (c *Client) MoveVolume(ctx context.Context, volume string, request api.MoveVolume) (api.Job, error) {
	return call[api.Job](ctx, c, http.MethodPost, route{"volumes", volume, "move"}, nil, &request)
}

// DrainPool starts moving all volumes of a pool to another. See [Client.WaitForJob].
func (c *Client) DrainPool(ctx context.Context, pool string, request api.DrainPool) (api.Job, error) {
	return call[api.Job](ctx, c, http.MethodPost, route{"pools", pool, "drain"}, nil, &request)
}

// RenameVolume gives a volume another name. The call can be repeated if it names the volume by its ID.
func (c *Client) RenameVolume(ctx context.Context, volume string, request api.RenameVolume) (api.Volume, error) {
	return call[api.Volume](ctx, c, http.MethodPost, route{"volumes", volume, "rename"}, nil, &request)
}
