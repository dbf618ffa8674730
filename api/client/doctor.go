package client

import (
	"context"

	"stowage.dev/stowage/api"
)

// Checkup has the appliance check itself. It changes nothing.
func (c *Client) Checkup(ctx context.Context) (api.Checkup, error) {
	return get[api.Checkup](ctx, c, route{"checkup"}, nil)
}
