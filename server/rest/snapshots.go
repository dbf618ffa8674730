package rest

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

type snapshotRef struct {
	Snapshot string `path:"snapshot" doc:"A snapshot's ID, or VOLUME@SNAPSHOT."`
}

type snapshotGroupRef struct {
	Group string `path:"group" doc:"The ID of a group of snapshots."`
}

func (e *handler) snapshotRoutes() {
	register(e, route{id: "Snapshots", pattern: "GET /snapshots", action: auth.Read,
		summary: "List snapshots"},
		func(ctx context.Context, in *api.SnapshotFilter) (api.Page[api.Snapshot], error) {
			return e.Storage.Snapshots.List(ctx, *in)
		})
	register(e, route{id: "CreateSnapshot", pattern: "POST /snapshots", action: auth.CreateSnapshot,
		status:  http.StatusCreated,
		summary: "Take a snapshot"},
		func(ctx context.Context, in *body[api.CreateSnapshot]) (api.Snapshot, error) {
			return e.Storage.Snapshots.Create(ctx, in.Body)
		})
	register(e, route{id: "Snapshot", pattern: "GET /snapshots/{snapshot}", action: auth.Read,
		summary: "Show a snapshot"},
		func(ctx context.Context, in *snapshotRef) (api.Snapshot, error) {
			return e.Storage.Snapshots.Get(ctx, in.Snapshot)
		})
	registerNoContent(e, route{id: "DeleteSnapshot", pattern: "DELETE /snapshots/{snapshot}",
		action: auth.DeleteSnapshot, summary: "Delete a snapshot permanently"},
		func(ctx context.Context, in *snapshotRef) error {
			return e.Storage.Snapshots.Delete(ctx, in.Snapshot)
		})
	register(e, route{id: "RestoreSnapshot", pattern: "POST /snapshots/{snapshot}/restore",
		action: auth.RestoreSnapshot, summary: "Roll a volume back to a snapshot"},
		func(ctx context.Context, in *snapshotRef) (api.Volume, error) {
			return e.Storage.Snapshots.Restore(ctx, in.Snapshot)
		})
	register(e, route{id: "HoldSnapshot", pattern: "POST /snapshots/{snapshot}/hold", action: auth.CreateSnapshot,
		summary: "Keep a snapshot from being deleted"},
		func(ctx context.Context, in *snapshotRef) (api.Snapshot, error) {
			return e.Storage.Snapshots.Hold(ctx, in.Snapshot)
		})
	register(e, route{id: "ReleaseSnapshot", pattern: "POST /snapshots/{snapshot}/release", action: auth.DeleteSnapshot,
		summary: "Let a held snapshot be deleted again"},
		func(ctx context.Context, in *snapshotRef) (api.Snapshot, error) {
			return e.Storage.Snapshots.Release(ctx, in.Snapshot)
		})
	register(e, route{id: "CreateSnapshotGroup", pattern: "POST /snapshot-groups", action: auth.CreateSnapshot,
		status:  http.StatusCreated,
		summary: "Take snapshots of several volumes at one instant"},
		func(ctx context.Context, in *body[api.CreateSnapshots]) (api.SnapshotGroup, error) {
			return e.Storage.Snapshots.CreateGroup(ctx, in.Body)
		})
	register(e, route{id: "SnapshotGroup", pattern: "GET /snapshot-groups/{group}", action: auth.Read,
		summary: "Show a group of snapshots"},
		func(ctx context.Context, in *snapshotGroupRef) (api.SnapshotGroup, error) {
			return e.Storage.Snapshots.Group(ctx, in.Group)
		})
	registerNoContent(e, route{id: "DeleteSnapshotGroup", pattern: "DELETE /snapshot-groups/{group}",
		action: auth.DeleteSnapshot, summary: "Delete a group of snapshots permanently"},
		func(ctx context.Context, in *snapshotGroupRef) error {
			return e.Storage.Snapshots.DeleteGroup(ctx, in.Group)
		})
}
