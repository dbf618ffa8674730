package rest

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

type peerRef struct {
	Peer string `path:"peer" doc:"A peer's name."`
}

type peerChange[Body any] struct {
	Peer string `path:"peer" doc:"A peer's name."`
	Body Body
}

type ruleRef struct {
	Peer     string `path:"peer" doc:"A peer's name."`
	Selector string `query:"selector" required:"true" maxLength:"2048"`
}

type promotion struct {
	Volume string `path:"volume" doc:"A volume's name or ID."`
	Body   api.Promote
}

func (e *handler) peerRoutes() {
	register(e, route{id: "Peers", pattern: "GET /peers", action: auth.Read,
		summary: "List peers"},
		func(ctx context.Context, in *api.Paging) (api.Page[api.Peer], error) {
			return e.Replication.Peers.List(ctx, *in)
		})
	register(e, route{id: "Peer", pattern: "GET /peers/{peer}", action: auth.Read,
		summary: "Show a peer"},
		func(ctx context.Context, in *peerRef) (api.Peer, error) {
			return e.Replication.Peers.Get(ctx, in.Peer)
		})
	register(e, route{id: "SetPeer", pattern: "PUT /peers/{peer}", action: auth.ManagePeers,
		summary: "Add a peer, or replace its settings"},
		func(ctx context.Context, in *peerChange[api.SetPeer]) (api.Peer, error) {
			return e.Replication.Peers.Set(ctx, in.Peer, in.Body)
		})
	registerNoContent(e, route{id: "RemovePeer", pattern: "DELETE /peers/{peer}", action: auth.ManagePeers,
		summary: "Remove a peer to which no volume is replicated"},
		func(ctx context.Context, in *peerRef) error { return e.Replication.RemovePeer(ctx, in.Peer) })
	register(e, route{id: "SetReplicationRule", pattern: "PUT /peers/{peer}/rules", action: auth.ManageReplication,
		summary: "Replicate the volumes that match a selector, now and later"},
		func(ctx context.Context, in *peerChange[api.ReplicationRule]) (api.Peer, error) {
			return e.Replication.SetRule(ctx, in.Peer, in.Body)
		})
	registerNoContent(e, route{id: "DeleteReplicationRule", pattern: "DELETE /peers/{peer}/rules",
		action: auth.ManageReplication, summary: "Delete a rule, and keep replicating the volumes that it has matched"},
		func(ctx context.Context, in *ruleRef) error {
			return e.Replication.DeleteRule(ctx, in.Peer, in.Selector)
		})
}

func (e *handler) replicationRoutes() {
	e.peerRoutes()
	e.replicaRoutes()
	register(e, route{id: "Replications", pattern: "GET /replications", action: auth.Read,
		summary: "List the volumes that are sources or replicas"},
		func(ctx context.Context, in *api.Paging) (api.Page[api.Replication], error) {
			return e.Replication.List(ctx, *in)
		})
	register(e, route{id: "CreateReplication", pattern: "POST /replications", action: auth.ManageReplication,
		status:  http.StatusCreated,
		summary: "Replicate volumes to a peer, or change their interval and retention"},
		func(ctx context.Context, in *body[api.CreateReplication]) (api.Replication, error) {
			return e.Replication.Create(ctx, in.Body)
		})
	register(e, route{id: "Replication", pattern: "GET /replications/{volume}", action: auth.Read,
		summary: "Show a volume's replication"},
		func(ctx context.Context, in *volumeRef) (api.Replication, error) {
			return e.Replication.Get(ctx, in.Volume)
		})
	register(e, route{id: "SyncReplication", pattern: "POST /replications/{volume}/sync",
		action:  auth.ManageReplication,
		status:  http.StatusAccepted,
		summary: "Start a transfer now"},
		func(ctx context.Context, in *volumeRef) (api.Job, error) { return e.Replication.Sync(ctx, in.Volume) })
	registerNoContent(e, route{id: "DeleteReplication", pattern: "DELETE /replications/{volume}",
		action: auth.ManageReplication, summary: "Stop replicating a volume and its group, and keep the replicas"},
		func(ctx context.Context, in *volumeRef) error { return e.Replication.Delete(ctx, in.Volume) })
	register(e, route{id: "Promote", pattern: "POST /volumes/{volume}/promote", action: auth.Promote,
		status:  http.StatusAccepted,
		summary: "Start serving a replica, and those replicated together with it"},
		func(ctx context.Context, in *promotion) (api.Promotion, error) {
			return e.Replication.Promote(ctx, in.Volume, in.Body)
		})
}
