package client

import (
	"context"

	"stowage.dev/stowage/api"
)

// Checkup runs the appliance's health checks. It changes nothing.
func (c *Client) Checkup(ctx context.Context) (api.Checkup, error) {
	return get[api.Checkup](ctx, c, route{"checkup"}, nil)
}
