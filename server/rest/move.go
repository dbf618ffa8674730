package rest

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

type drainRequest struct {
	Pool string `path:"pool" doc:"A pool's name or ID."`
	Body api.DrainPool
}

func (e *handler) moveRoutes() {
	register(e, route{id: "MoveVolume", pattern: "POST /volumes/{volume}/move", action: auth.MoveVolume,
		status: http.StatusAccepted, summary: "Start moving a volume and its snapshots to another pool"},
		func(ctx context.Context, in *volumeChange[api.MoveVolume]) (api.Job, error) {
			return e.Storage.Moves.Move(ctx, in.Volume, in.Body)
		})
	register(e, route{id: "DrainPool", pattern: "POST /pools/{pool}/drain", action: auth.ManagePools,
		status: http.StatusAccepted, summary: "Start moving all volumes of a pool to another"},
		func(ctx context.Context, in *drainRequest) (api.Job, error) {
			return e.Storage.Moves.Drain(ctx, in.Pool, in.Body)
		})
	register(e, route{id: "RenameVolume", pattern: "POST /volumes/{volume}/rename", action: auth.UpdateVolume,
		summary: "Rename a volume"},
		func(ctx context.Context, in *volumeChange[api.RenameVolume]) (api.Volume, error) {
			return e.Storage.Moves.Rename(ctx, in.Volume, in.Body)
		})
}
