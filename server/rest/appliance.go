package rest

import (
	"context"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

type tokenRef struct {
	Token string `path:"token" doc:"A token's name."`
}

func (e *handler) applianceRoutes() {
	register(e, route{id: "Info", pattern: "GET /info", action: auth.ReadInfo,
		summary: "Describe the appliance and the caller"},
		func(ctx context.Context, _ *none) (api.Info, error) {
			info, who := e.Info(), peerOf(ctx)
			info.ClientAddress, info.Role = who.address.String(), who.Role
			info.Scope, info.Quota = who.Scope.String(), e.Storage.Catalog.For(ctx).Quota()
			return info, nil
		})
	register(e, route{id: "Checkup", pattern: "GET /checkup", action: auth.Read,
		summary: "Check the pools, the inventory, the ports and the certificate"},
		func(ctx context.Context, _ *none) (api.Checkup, error) {
			// A checkup lists every volume.
			if err := reserve(ctx, e.memory.lists, api.MaxPageSize*listItemBytes); err != nil {
				return api.Checkup{}, err
			}
			return e.Checkup(ctx)
		})
	register(e, route{id: "Connections", pattern: "GET /connections", action: auth.Read,
		summary: "List the clients that are using volumes now"},
		func(ctx context.Context, in *api.ConnectionFilter) (api.Page[api.Connection], error) {
			return e.Storage.Exports.Connections(ctx, *in)
		})
	listEvents := replying(e, func(ctx context.Context, in *api.EventFilter) (api.Page[api.Event], error) {
		return e.Storage.Events(ctx, *in)
	})
	huma.Register(e.api, e.operation(route{id: "Events", pattern: "GET /events", action: auth.Read,
		summary: "List events, the newest first"}),
		func(ctx context.Context, in *api.EventFilter) (*body[api.Page[api.Event]], error) {
			// The wait comes first, so that it holds none of the memory for lists.
			waiting, cancel := untilShutdown(ctx, time.Duration(in.WaitSeconds)*time.Second)
			defer cancel()
			e.Storage.AwaitEvents(waiting, *in)
			return listEvents(ctx, in)
		})
	register(e, route{id: "Tokens", pattern: "GET /tokens", action: auth.ManageTokens,
		summary: "List tokens"},
		func(ctx context.Context, in *api.Paging) (api.Page[api.Token], error) {
			return e.Tokens.Tokens(ctx, *in)
		})
	register(e, route{id: "CreateToken", pattern: "POST /tokens", action: auth.ManageTokens, status: http.StatusCreated,
		summary: "Create a token"},
		func(ctx context.Context, in *body[api.CreateToken]) (api.Token, error) {
			return e.Tokens.CreateToken(ctx, in.Body)
		})
	registerNoContent(e, route{id: "RevokeToken", pattern: "DELETE /tokens/{token}", action: auth.ManageTokens,
		summary: "Revoke a token"},
		func(ctx context.Context, in *tokenRef) error {
			return e.Tokens.RevokeToken(ctx, in.Token)
		})
}
