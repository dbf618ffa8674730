package client

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
)

// Groups returns a page of the groups of clients.
func (c *Client) Groups(ctx context.Context, paging api.Paging) (api.Page[api.Group], error) {
	return get[api.Page[api.Group]](ctx, c, route{"groups"}, listQuery(paging, nil))
}

// Group returns a group of clients.
func (c *Client) Group(ctx context.Context, group string) (api.Group, error) {
	return get[api.Group](ctx, c, route{"groups", group}, nil)
}

// CreateGroup creates a group of clients.
func (c *Client) CreateGroup(ctx context.Context, request api.CreateGroup) (api.Group, error) {
	return call[api.Group](ctx, c, http.MethodPost, route{"groups"}, nil, &request)
}

// UpdateGroup adds and removes members. When it returns without an error, a removed member has no I/O in flight on any
// volume that it could access only through the group, and can start no more.
func (c *Client) UpdateGroup(ctx context.Context, group string, request api.UpdateGroup) (api.Group, error) {
	return call[api.Group](ctx, c, http.MethodPatch, route{"groups", group}, nil, &request)
}

// DeleteGroup deletes a group. It refuses one that a volume has a grant to.
func (c *Client) DeleteGroup(ctx context.Context, group string) error {
	return c.remove(ctx, route{"groups", group}, nil)
}

// Access returns a page of the volumes that a host can reach.
func (c *Client) Access(ctx context.Context, filter api.AccessFilter) (api.Page[api.Access], error) {
	query := listQuery(filter.Paging, map[string]string{"client": filter.Client})
	return get[api.Page[api.Access]](ctx, c, route{"access"}, query)
}
