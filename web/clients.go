package web

import (
	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/exports"
	"stowage.dev/stowage/server/nodes"
)

// clientHandler serves the lists of connected clients and of Kubernetes nodes.
type clientHandler struct {
	exports *exports.Publisher
	nodes   *nodes.Registry
}

func (h *clientHandler) routes() routes {
	return routes{
		pages: []page{
			{"/clients", auth.Read, h.clientList},
			{"/nodes", auth.Read, h.nodeList},
		},
		changes: []change{
			{"/nodes/{node}/remove", auth.RemoveNode, h.removeNode},
		},
	}
}

func (h *clientHandler) clientList(v *visit) error {
	page, err := h.exports.Connections(v.ctx, api.ConnectionFilter{
		Paging: v.paging(), Volume: v.FormValue("volume"),
	})
	return show(v, "clients", "Clients", page, err)
}

func (h *clientHandler) nodeList(v *visit) error {
	page, err := h.nodes.List(v.ctx, v.paging())
	return show(v, "nodes", "Kubernetes nodes", page, err)
}

func (h *clientHandler) removeNode(v *visit) (*form, error) {
	name := v.PathValue("node")
	return (&form{
		Title: "Remove node " + name, Submit: "Remove node", Back: "/nodes",
		Intro: "This frees its address and IQN for another node. A node that still runs registers again.",
		apply: func(*form) (notice, error) {
			return noticef("Node “%s” is removed.", name), h.nodes.Remove(v.ctx, name)
		},
	}).confirmed(name), nil
}
