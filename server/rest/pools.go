package rest

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

type poolRef struct {
	Pool string `path:"pool" doc:"A pool's name or ID."`
}

type poolChange struct {
	Pool string `path:"pool" doc:"A pool's name or ID."`
	Body api.UpdatePool
}

func (e *handler) poolRoutes() {
	register(e, route{id: "Pools", pattern: "GET /pools", action: auth.Read,
		summary: "List pools"},
		func(ctx context.Context, in *api.Paging) (api.Page[api.Pool], error) {
			return e.Storage.ListPools(ctx, *in)
		})
	register(e, route{id: "AddPool", pattern: "POST /pools", action: auth.ManagePools, status: http.StatusCreated,
		summary: "Make a directory a pool, or take over the pool that is there"},
		func(ctx context.Context, in *body[api.AddPool]) (api.Pool, error) {
			return e.Storage.Pools.Add(ctx, in.Body)
		})
	register(e, route{id: "Pool", pattern: "GET /pools/{pool}", action: auth.Read,
		summary: "Show a pool"},
		func(ctx context.Context, in *poolRef) (api.Pool, error) {
			return e.Storage.Pools.Get(ctx, in.Pool)
		})
	register(e, route{id: "UpdatePool", pattern: "PATCH /pools/{pool}", action: auth.ManagePools,
		summary: "Make a pool the default, or change its overcommit"},
		func(ctx context.Context, in *poolChange) (api.Pool, error) {
			return e.Storage.Pools.Update(ctx, in.Pool, in.Body)
		})
	registerNoContent(e, route{id: "RemovePool", pattern: "DELETE /pools/{pool}", action: auth.ManagePools,
		summary: "Remove a pool from the inventory, and keep its data"},
		func(ctx context.Context, in *poolRef) error {
			return e.Storage.Pools.Remove(ctx, in.Pool)
		})
	register(e, route{id: "Recover", pattern: "POST /recover", action: auth.Recover,
		summary: "Rebuild the inventory from the pools' manifests"},
		func(ctx context.Context, _ *none) (api.Recovery, error) {
			return e.Storage.Recovery.Recover(ctx)
		})
}
