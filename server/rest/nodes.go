package rest

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

type nodeRef struct {
	Node string `path:"node" doc:"A node's name."`
}

type registration struct {
	Node string `path:"node" doc:"A node's name."`
	Body api.RegisterNode
}

type publication struct {
	Node   string `path:"node" doc:"A node's name."`
	Volume string `path:"volume" doc:"A volume's name or ID."`
}

type contentChange struct {
	Node   string `path:"node" doc:"A node's name."`
	Volume string `path:"volume" doc:"A volume's name or ID."`
	Body   api.SetContent
}

func (e *handler) nodeRoutes() {
	register(e, route{id: "Nodes", pattern: "GET /nodes", action: auth.Read,
		summary: "List the registered nodes"},
		func(ctx context.Context, in *api.Paging) (api.Page[api.Node], error) {
			return e.Storage.Nodes.List(ctx, *in)
		})
	register(e, route{id: "RegisterNode", pattern: "PUT /nodes/{node}", action: auth.ActAsNode,
		summary: "Register a node"},
		func(ctx context.Context, in *registration) (api.Node, error) {
			if len(in.Body.Addresses) == 0 {
				in.Body.Addresses = []string{peerOf(ctx).address.String()}
			}
			return e.Storage.Nodes.Register(ctx, in.Node, in.Body)
		})
	registerNoContent(e, route{id: "RemoveNode", pattern: "DELETE /nodes/{node}", action: auth.RemoveNode,
		summary: "Remove a node"},
		func(ctx context.Context, in *nodeRef) error {
			return e.Storage.Nodes.Remove(ctx, in.Node)
		})
	register(e, route{id: "PublishedVolume", pattern: "GET /nodes/{node}/volumes/{volume}", action: auth.ActAsNode,
		summary: "Show a volume that is granted to a node, with its secrets"},
		func(ctx context.Context, in *publication) (api.Volume, error) {
			return e.Storage.Volumes.GetPublished(ctx, in.Node, in.Volume)
		})
	register(e, route{id: "SetContent", pattern: "PUT /nodes/{node}/volumes/{volume}/content", action: auth.ActAsNode,
		summary: "Record that a node formats or uses a block volume"},
		func(ctx context.Context, in *contentChange) (api.Volume, error) {
			return e.Storage.Volumes.SetContent(ctx, in.Node, in.Volume, in.Body.Content)
		})
}
