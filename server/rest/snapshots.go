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

func (e *handler) snapshotRoutes() {
	answer(e, route{id: "Snapshots", pattern: "GET /snapshots", action: auth.Read,
		summary: "List snapshots"},
		func(ctx context.Context, in *api.SnapshotFilter) (api.Page[api.Snapshot], error) {
			return e.Storage.Snapshots.List(ctx, *in)
		})
	answer(e, route{id: "CreateSnapshot", pattern: "POST /snapshots", action: auth.CreateSnapshot,
		status:  http.StatusCreated,
		summary: "Take a snapshot"},
		func(ctx context.Context, in *body[api.CreateSnapshot]) (api.Snapshot, error) {
			return e.Storage.Snapshots.Create(ctx, in.Body)
		})
	answer(e, route{id: "Snapshot", pattern: "GET /snapshots/{snapshot}", action: auth.Read,
		summary: "Show a snapshot"},
		func(ctx context.Context, in *snapshotRef) (api.Snapshot, error) {
			return e.Storage.Snapshots.Get(ctx, in.Snapshot)
		})
	perform(e, route{id: "DeleteSnapshot", pattern: "DELETE /snapshots/{snapshot}", action: auth.DeleteSnapshot,
		summary: "Delete a snapshot permanently"},
		func(ctx context.Context, in *snapshotRef) error {
			return e.Storage.Snapshots.Delete(ctx, in.Snapshot)
		})
	answer(e, route{id: "RestoreSnapshot", pattern: "POST /snapshots/{snapshot}/restore", action: auth.RestoreSnapshot,
		summary: "Roll a volume back to a snapshot"},
		func(ctx context.Context, in *snapshotRef) (api.Volume, error) {
			return e.Storage.Snapshots.Restore(ctx, in.Snapshot)
		})
}
