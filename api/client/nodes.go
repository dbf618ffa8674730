package client

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
)

// Nodes returns a page of the registered nodes.
func (c *Client) Nodes(ctx context.Context, paging api.Paging) (api.Page[api.Node], error) {
	return get[api.Page[api.Node]](ctx, c, route{"nodes"}, listQuery(paging, nil))
}

// RegisterNode records a node. It refuses an IQN or an address that another node has.
func (c *Client) RegisterNode(ctx context.Context, node string, request api.RegisterNode) (api.Node, error) {
	return call[api.Node](ctx, c, http.MethodPut, route{"nodes", node}, nil, &request)
}

// RemoveNode unregisters a node, which frees its IQN and addresses. It refuses one that holds a grant.
func (c *Client) RemoveNode(ctx context.Context, node string) error {
	return c.remove(ctx, route{"nodes", node}, nil)
}

// PublishedVolume returns a volume that is granted to node, with its secrets and with only that grant.
// Any other volume is not found.
func (c *Client) PublishedVolume(ctx context.Context, node, volume string) (api.Volume, error) {
	return get[api.Volume](ctx, c, route{"nodes", node, "volumes", volume}, nil)
}

// SetContent records that node is about to format a block volume granted to it, or to hand it over
// for use. It returns the volume as PublishedVolume does.
func (c *Client) SetContent(ctx context.Context, node, volume string, content api.Content) (api.Volume, error) {
	return call[api.Volume](ctx, c, http.MethodPut, route{"nodes", node, "volumes", volume, "content"}, nil,
		&api.SetContent{Content: content})
}
