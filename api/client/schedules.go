package client

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
)

// Schedules returns a page of schedules.
func (c *Client) Schedules(ctx context.Context, paging api.Paging) (api.Page[api.Schedule], error) {
	return get[api.Page[api.Schedule]](ctx, c, route{"schedules"}, listQuery(paging, nil))
}

// Schedule returns a schedule by its name.
func (c *Client) Schedule(ctx context.Context, name string) (api.Schedule, error) {
	return get[api.Schedule](ctx, c, route{"schedules", name}, nil)
}

// CreateSchedule creates a schedule.
func (c *Client) CreateSchedule(ctx context.Context, request api.CreateSchedule) (api.Schedule, error) {
	return call[api.Schedule](ctx, c, http.MethodPost, route{"schedules"}, nil, &request)
}

// UpdateSchedule changes, pauses or resumes a schedule.
func (c *Client) UpdateSchedule(ctx context.Context, name string, request api.UpdateSchedule) (api.Schedule, error) {
	return call[api.Schedule](ctx, c, http.MethodPatch, route{"schedules", name}, nil, &request)
}

// RunSchedule starts a run now: see [Client.WaitForJob]. Each call takes new snapshots.
func (c *Client) RunSchedule(ctx context.Context, name string) (api.Job, error) {
	return call[api.Job, none](ctx, c, http.MethodPost, route{"schedules", name, "run"}, nil, nil)
}

// DeleteSchedule deletes a schedule. Its snapshots and backups remain.
func (c *Client) DeleteSchedule(ctx context.Context, name string) error {
	return c.remove(ctx, route{"schedules", name}, nil)
}
