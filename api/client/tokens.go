package client

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
)

// Tokens returns a page of tokens, without their secrets.
func (c *Client) Tokens(ctx context.Context, paging api.Paging) (api.Page[api.Token], error) {
	return get[api.Page[api.Token]](ctx, c, route{"tokens"}, listQuery(paging, nil))
}

// CreateToken creates a token. Only this reply holds its secret, so a name that is taken is refused.
func (c *Client) CreateToken(ctx context.Context, request api.CreateToken) (api.Token, error) {
	return call[api.Token](ctx, c, http.MethodPost, route{"tokens"}, nil, &request)
}

// RevokeToken invalidates a token immediately.
func (c *Client) RevokeToken(ctx context.Context, name string) error {
	return c.remove(ctx, route{"tokens", name}, nil)
}
