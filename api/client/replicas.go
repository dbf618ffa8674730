package client

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"stowage.dev/stowage/api"
)

// The calls in this file are those of one appliance to its peer. They need the role replica.

// maxIndexBytes bounds the index of a replica, which takes about 50 bytes for each file.
const maxIndexBytes = 2 << 30

// keyed returns a client that shows the key of a replication, and shares c's connections.
func (c *Client) keyed(ref api.ReplicaRef) *Client {
	keyed := *c
	keyed.replicaKey = ref.Key
	return &keyed
}

// ExchangeReplicaStates tells the appliance the caller's roles and epochs, and returns its own.
func (c *Client) ExchangeReplicaStates(ctx context.Context, states api.ReplicaStates) (api.ReplicaStates, error) {
	return call[api.ReplicaStates](ctx, c, http.MethodPost, route{"replicas"}, nil, &states)
}

// OfferReplica creates a replica, or updates its settings.
func (c *Client) OfferReplica(ctx context.Context, ref api.ReplicaRef, offer api.ReplicaOffer) error {
	_, err := call[none](ctx, c.keyed(ref), http.MethodPut, route{"replicas", ref.VolumeID}, nil, &offer)
	return err
}

// BeginTransfer begins the transfer of a snapshot, and ends any earlier one of the volume. While the replica is still
// busy with an earlier snapshot, the error has [api.CodeBusy].
func (c *Client) BeginTransfer(ctx context.Context, ref api.ReplicaRef, begin api.BeginTransfer) (api.Transfer, error) {
	path := route{"replicas", ref.VolumeID, "transfers"}
	return call[api.Transfer](ctx, c.keyed(ref), http.MethodPost, path, nil, &begin)
}

// CommitTransfer has the replica store the snapshot. Repeat the call until the transfer is done.
func (c *Client) CommitTransfer(ctx context.Context, ref api.ReplicaRef, id string) (api.Transfer, error) {
	path := route{"replicas", ref.VolumeID, "transfers", id}
	return call[api.Transfer, none](ctx, c.keyed(ref), http.MethodPost, path, nil, nil)
}

// SendTransferPart makes a binary call of a transfer, and returns the reply. The body must be length bytes long.
func (c *Client) SendTransferPart(
	ctx context.Context, ref api.ReplicaRef, id string, part api.TransferPart, body io.Reader, length int,
) ([]byte, error) {
	if length == 0 {
		body = nil
	}
	path := route{"replicas", ref.VolumeID, "transfers", id, string(part)}
	request, err := c.keyed(ref).newRequest(ctx, http.MethodPost, path, nil, body)
	if err != nil {
		return nil, err
	}
	request.ContentLength = int64(length)
	request.Header.Set("Content-Type", "application/octet-stream")
	response, err := c.do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxIndexBytes+1))
	if len(reply) > maxIndexBytes {
		return nil, fmt.Errorf("the reply of %s is over %s", c.server, api.FormatSize(maxIndexBytes))
	}
	return reply, err
}
