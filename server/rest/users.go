package rest

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

type userRef struct {
	User string `path:"user" doc:"A user's name."`
}

type userChange struct {
	User string `path:"user" doc:"A user's name."`
	Body api.UpdateUser
}

func (e *handler) userRoutes() {
	register(e, route{id: "Users", pattern: "GET /users", action: auth.Read, summary: "List the users"},
		func(ctx context.Context, in *api.Paging) (api.Page[api.User], error) {
			return e.Storage.Users.List(ctx, *in)
		})
	register(e, route{id: "CreateUser", pattern: "POST /users", action: auth.ManageUsers, status: http.StatusCreated,
		summary: "Create a user"},
		func(ctx context.Context, in *body[api.CreateUser]) (api.User, error) {
			return e.Storage.Users.Create(ctx, in.Body)
		})
	register(e, route{id: "User", pattern: "GET /users/{user}", action: auth.Read, summary: "Show a user"},
		func(ctx context.Context, in *userRef) (api.User, error) {
			return e.Storage.Users.Get(ctx, in.User)
		})
	register(e, route{id: "UpdateUser", pattern: "PATCH /users/{user}", action: auth.ManageUsers,
		summary: "Change a user's IDs or password, and end its sessions"},
		func(ctx context.Context, in *userChange) (api.User, error) {
			return e.Storage.Users.Update(ctx, in.User, in.Body)
		})
	registerNoContent(e, route{id: "DeleteUser", pattern: "DELETE /users/{user}", action: auth.ManageUsers,
		summary: "Delete a user, and end its sessions"},
		func(ctx context.Context, in *userRef) error {
			return e.Storage.Users.Delete(ctx, in.User)
		})
}
