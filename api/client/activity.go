package client

import (
	"context"
	"strconv"

	"stowage.dev/stowage/api"
)

// Connections returns a page of the clients that are using volumes now.
func (c *Client) Connections(ctx context.Context, filter api.ConnectionFilter) (api.Page[api.Connection], error) {
	return get[api.Page[api.Connection]](ctx, c, route{"connections"},
		listQuery(filter.Paging, map[string]string{"volume": filter.Volume, "client": filter.Client}))
}

// Events returns a page of events, the newest first.
func (c *Client) Events(ctx context.Context, filter api.EventFilter) (api.Page[api.Event], error) {
	query := listQuery(filter.Paging, map[string]string{
		"volume": filter.Volume, "severity": string(filter.Severity), "search": filter.Search,
	})
	if filter.After != 0 {
		query.Set("after", strconv.FormatInt(filter.After, 10))
	}
	if filter.WaitSeconds != 0 {
		query.Set("wait", strconv.Itoa(filter.WaitSeconds))
	}
	return get[api.Page[api.Event]](ctx, c, route{"events"}, query)
}
