package rest

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

type groupRef struct {
	Group string `path:"group" doc:"A group's name."`
}

type groupChange struct {
	Group string `path:"group" doc:"A group's name."`
	Body  api.UpdateGroup
}

func (e *handler) groupRoutes() {
	register(e, route{id: "Groups", pattern: "GET /groups", action: auth.Read,
		summary: "List the groups of clients"},
		func(ctx context.Context, in *api.Paging) (api.Page[api.Group], error) {
			return e.Storage.Groups.List(ctx, *in)
		})
	register(e, route{id: "CreateGroup", pattern: "POST /groups", action: auth.ManageGroups, status: http.StatusCreated,
		summary: "Create a group of clients"},
		func(ctx context.Context, in *body[api.CreateGroup]) (api.Group, error) {
			return e.Storage.Groups.Create(ctx, in.Body)
		})
	register(e, route{id: "Group", pattern: "GET /groups/{group}", action: auth.Read,
		summary: "Show a group of clients"},
		func(ctx context.Context, in *groupRef) (api.Group, error) {
			return e.Storage.Groups.Get(ctx, in.Group)
		})
	register(e, route{id: "UpdateGroup", pattern: "PATCH /groups/{group}", action: auth.ManageGroups,
		summary: "Add members to a group, or remove and fence them"},
		func(ctx context.Context, in *groupChange) (api.Group, error) {
			return e.Storage.Groups.Update(ctx, in.Group, in.Body)
		})
	registerNoContent(e, route{id: "DeleteGroup", pattern: "DELETE /groups/{group}", action: auth.ManageGroups,
		summary: "Delete a group of clients"},
		func(ctx context.Context, in *groupRef) error {
			return e.Storage.Groups.Delete(ctx, in.Group)
		})
	register(e, route{id: "Access", pattern: "GET /access", action: auth.Read,
		summary: "List the volumes that a host can reach"},
		func(ctx context.Context, in *api.AccessFilter) (api.Page[api.Access], error) {
			return e.Storage.Volumes.Access(ctx, *in)
		})
}
