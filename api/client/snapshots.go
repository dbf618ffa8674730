package client

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
)

// Snapshots returns a page of snapshots.
func (c *Client) Snapshots(ctx context.Context, filter api.SnapshotFilter) (api.Page[api.Snapshot], error) {
	return get[api.Page[api.Snapshot]](ctx, c, route{"snapshots"},
		listQuery(filter.Paging, map[string]string{
			"volume": filter.Volume, "name": filter.Name, "owner": filter.Owner,
			"selector": filter.Selector, "sort": filter.Sort,
		}))
}

// Snapshot returns a snapshot, by its ID or as VOLUME@SNAPSHOT.
func (c *Client) Snapshot(ctx context.Context, snapshot string) (api.Snapshot, error) {
	return get[api.Snapshot](ctx, c, route{"snapshots", snapshot}, nil)
}

// CreateSnapshot takes a snapshot. It may still be creating: see [Client.WaitForSnapshot].
func (c *Client) CreateSnapshot(ctx context.Context, request api.CreateSnapshot) (api.Snapshot, error) {
	return call[api.Snapshot](ctx, c, http.MethodPost, route{"snapshots"}, nil, &request)
}

// DeleteSnapshot deletes a snapshot permanently.
func (c *Client) DeleteSnapshot(ctx context.Context, snapshot string) error {
	return c.remove(ctx, route{"snapshots", snapshot}, nil)
}

// RestoreSnapshot reverts a volume to one of its snapshots. The volume may still be restoring:
// see [Client.WaitForVolume].
func (c *Client) RestoreSnapshot(ctx context.Context, snapshot string) (api.Volume, error) {
	return call[api.Volume, none](ctx, c, http.MethodPost, route{"snapshots", snapshot, "restore"}, nil, nil)
}

// HoldSnapshot keeps a snapshot from being deleted until it is released.
func (c *Client) HoldSnapshot(ctx context.Context, snapshot string) (api.Snapshot, error) {
	return call[api.Snapshot, none](ctx, c, http.MethodPost, route{"snapshots", snapshot, "hold"}, nil, nil)
}

// ReleaseSnapshot undoes [Client.HoldSnapshot].
func (c *Client) ReleaseSnapshot(ctx context.Context, snapshot string) (api.Snapshot, error) {
	return call[api.Snapshot, none](ctx, c, http.MethodPost, route{"snapshots", snapshot, "release"}, nil, nil)
}

// CreateSnapshotGroup takes snapshots of several volumes at one instant, all or none. They may still be creating: see
// [Client.WaitForSnapshot].
func (c *Client) CreateSnapshotGroup(ctx context.Context, request api.CreateSnapshots) (api.SnapshotGroup, error) {
	return call[api.SnapshotGroup](ctx, c, http.MethodPost, route{"snapshot-groups"}, nil, &request)
}

// SnapshotGroup returns a group of snapshots by its ID.
func (c *Client) SnapshotGroup(ctx context.Context, id string) (api.SnapshotGroup, error) {
	return get[api.SnapshotGroup](ctx, c, route{"snapshot-groups", id}, nil)
}

// DeleteSnapshotGroup deletes all the snapshots of a group permanently.
func (c *Client) DeleteSnapshotGroup(ctx context.Context, id string) error {
	return c.remove(ctx, route{"snapshot-groups", id}, nil)
}
