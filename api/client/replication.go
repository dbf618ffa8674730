package client

import (
	"context"
	"net/http"
	"net/url"

	"stowage.dev/stowage/api"
)

// Peers returns a page of peers.
func (c *Client) Peers(ctx context.Context, paging api.Paging) (api.Page[api.Peer], error) {
	return get[api.Page[api.Peer]](ctx, c, route{"peers"}, listQuery(paging, nil))
}

// Peer returns a peer by its name.
func (c *Client) Peer(ctx context.Context, name string) (api.Peer, error) {
	return get[api.Peer](ctx, c, route{"peers", name}, nil)
}

// SetPeer adds a peer, or replaces its settings. The appliance calls the peer to check them.
func (c *Client) SetPeer(ctx context.Context, name string, request api.SetPeer) (api.Peer, error) {
	return call[api.Peer](ctx, c, http.MethodPut, route{"peers", name}, nil, &request)
}

// RemovePeer removes a peer to which no volume is replicated.
func (c *Client) RemovePeer(ctx context.Context, name string) error {
	return c.remove(ctx, route{"peers", name}, nil)
}

// SetReplicationRule replicates the volumes that match a selector to a peer, now and later.
func (c *Client) SetReplicationRule(ctx context.Context, peer string, rule api.ReplicationRule) (api.Peer, error) {
	return call[api.Peer](ctx, c, http.MethodPut, route{"peers", peer, "rules"}, nil, &rule)
}

// DeleteReplicationRule removes a rule. The volumes that it has matched are still replicated.
func (c *Client) DeleteReplicationRule(ctx context.Context, peer, selector string) error {
	return c.remove(ctx, route{"peers", peer, "rules"}, url.Values{"selector": {selector}})
}

// Replications returns a page of the appliance's sources and replicas.
func (c *Client) Replications(ctx context.Context, paging api.Paging) (api.Page[api.Replication], error) {
	return get[api.Page[api.Replication]](ctx, c, route{"replications"}, listQuery(paging, nil))
}

// Replication returns the replication of a volume.
func (c *Client) Replication(ctx context.Context, volume string) (api.Replication, error) {
	return get[api.Replication](ctx, c, route{"replications", volume}, nil)
}

// CreateReplication replicates volumes to a peer, and returns the replication of the first.
func (c *Client) CreateReplication(ctx context.Context, request api.CreateReplication) (api.Replication, error) {
	return call[api.Replication](ctx, c, http.MethodPost, route{"replications"}, nil, &request)
}

// SyncReplication starts a transfer of all that has been written so far: see [Client.WaitForJob].
func (c *Client) SyncReplication(ctx context.Context, volume string) (api.Job, error) {
	return call[api.Job, none](ctx, c, http.MethodPost, route{"replications", volume, "sync"}, nil, nil)
}

// DeleteReplication stops replicating a volume and the rest of its group. The replicas remain.
func (c *Client) DeleteReplication(ctx context.Context, volume string) error {
	return c.remove(ctx, route{"replications", volume}, nil)
}

// Promote starts to make a replica the volume, with the rest of its group: see [Client.WaitForJob].
func (c *Client) Promote(ctx context.Context, volume string, request api.Promote) (api.Promotion, error) {
	return call[api.Promotion](ctx, c, http.MethodPost, route{"volumes", volume, "promote"}, nil, &request)
}
