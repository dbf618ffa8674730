package client

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
)

// ClearFault lets a block volume's faulted initiators do I/O again, although they may have lost writes.
func (c *Client) ClearFault(ctx context.Context, volume string) (api.Volume, error) {
	return call[api.Volume, none](ctx, c, http.MethodPost, route{"volumes", volume, "clear-fault"}, nil, nil)
}
