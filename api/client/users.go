package client

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
)

// Users returns a page of the users.
func (c *Client) Users(ctx context.Context, paging api.Paging) (api.Page[api.User], error) {
	return get[api.Page[api.User]](ctx, c, route{"users"}, listQuery(paging, nil))
}

// User returns a user.
func (c *Client) User(ctx context.Context, user string) (api.User, error) {
	return get[api.User](ctx, c, route{"users", user}, nil)
}

// CreateUser creates a user. If the appliance generates the password, only this reply contains it.
func (c *Client) CreateUser(ctx context.Context, request api.CreateUser) (api.User, error) {
	return call[api.User](ctx, c, http.MethodPost, route{"users"}, nil, &request)
}

// UpdateUser changes a user. When it returns without an error, the user's earlier SMB sessions have ended.
func (c *Client) UpdateUser(ctx context.Context, user string, request api.UpdateUser) (api.User, error) {
	return call[api.User](ctx, c, http.MethodPatch, route{"users", user}, nil, &request)
}

// DeleteUser deletes a user and ends its SMB sessions. Its files stay.
func (c *Client) DeleteUser(ctx context.Context, user string) error {
	return c.remove(ctx, route{"users", user}, nil)
}
