package rest

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

type receiverRef struct {
	Receiver string `path:"receiver" doc:"A receiver's name."`
}

func (e *handler) receiverRoutes() {
	register(e, route{id: "Receivers", pattern: "GET /receivers", action: auth.ManageReceivers,
		summary: "List the receivers of notifications"},
		func(ctx context.Context, in *api.Paging) (api.Page[api.Receiver], error) {
			return e.Notify.List(ctx, *in)
		})
	register(e, route{id: "AddReceiver", pattern: "POST /receivers", action: auth.ManageReceivers,
		status:  http.StatusCreated,
		summary: "Send events to a mailbox or a webhook"},
		func(ctx context.Context, in *body[api.AddReceiver]) (api.Receiver, error) {
			return e.Notify.Add(ctx, in.Body)
		})
	register(e, route{id: "Receiver", pattern: "GET /receivers/{receiver}", action: auth.ManageReceivers,
		summary: "Show a receiver"},
		func(ctx context.Context, in *receiverRef) (api.Receiver, error) {
			return e.Notify.Get(ctx, in.Receiver)
		})
	register(e, route{id: "TestReceiver", pattern: "POST /receivers/{receiver}/test", action: auth.ManageReceivers,
		summary: "Send a test message to a receiver"},
		func(ctx context.Context, in *receiverRef) (api.Receiver, error) {
			return e.Notify.Test(ctx, in.Receiver)
		})
	registerNoContent(e, route{id: "RemoveReceiver", pattern: "DELETE /receivers/{receiver}",
		action: auth.ManageReceivers, summary: "Remove a receiver"},
		func(ctx context.Context, in *receiverRef) error {
			return e.Notify.Remove(ctx, in.Receiver)
		})
}
