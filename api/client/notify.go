package client

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
)

// Receivers returns a page of the receivers of notifications.
func (c *Client) Receivers(ctx context.Context, paging api.Paging) (api.Page[api.Receiver], error) {
	return get[api.Page[api.Receiver]](ctx, c, route{"receivers"}, listQuery(paging, nil))
}

// Receiver returns a receiver by its name.
func (c *Client) Receiver(ctx context.Context, name string) (api.Receiver, error) {
	return get[api.Receiver](ctx, c, route{"receivers", name}, nil)
}

// AddReceiver adds a receiver, which is told of the events from now on.
func (c *Client) AddReceiver(ctx context.Context, request api.AddReceiver) (api.Receiver, error) {
	return call[api.Receiver](ctx, c, http.MethodPost, route{"receivers"}, nil, &request)
}

// TestReceiver sends a test message, and fails unless the receiver accepts it.
func (c *Client) TestReceiver(ctx context.Context, name string) (api.Receiver, error) {
	return call[api.Receiver, none](ctx, c, http.MethodPost, route{"receivers", name, "test"}, nil, nil)
}

// RemoveReceiver removes a receiver.
func (c *Client) RemoveReceiver(ctx context.Context, name string) error {
	return c.remove(ctx, route{"receivers", name}, nil)
}
