package rest

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humagin"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/budget"
	"stowage.dev/stowage/server/replicate/transfer"
)

// transferBudgetBytes bounds the batches that all peers' transfers hold in memory together.
const transferBudgetBytes = 128 << 20

type replicaCall[Body any] struct {
	api.ReplicaRef
	Body Body
}

type transferRef struct {
	api.ReplicaRef
	Transfer string `path:"transfer" maxLength:"64"`
}

// transferPart has a binary body, which its handler reads itself.
type transferPart struct {
	api.ReplicaRef
	Transfer string           `path:"transfer" maxLength:"64"`
	Part     api.TransferPart `path:"part" enum:"index,changes,data"`
	call     huma.Context
}

// Resolve implements [huma.Resolver].
func (p *transferPart) Resolve(call huma.Context) []error {
	p.call = call
	return nil
}

type binaryReply struct {
	ContentType string `header:"Content-Type"`
	Body        []byte
}

// replicaRoutes registers the calls that a source makes to its peer.
func (e *handler) replicaRoutes() {
	register(e, route{id: "ExchangeReplicaStates", pattern: "POST /replicas", action: auth.ReceiveReplicas,
		summary: "For peers: exchange the roles and epochs of replicated volumes"},
		func(ctx context.Context, in *body[api.ReplicaStates]) (api.ReplicaStates, error) {
			return e.Replication.Receiver.ExchangeStates(ctx, in.Body)
		})
	registerNoContent(e, route{id: "OfferReplica", pattern: "PUT /replicas/{volume}", action: auth.ReceiveReplicas,
		summary: "For peers: create a replica, or update its settings"},
		func(ctx context.Context, in *replicaCall[api.ReplicaOffer]) error {
			return e.Replication.Receiver.Offer(ctx, in.ReplicaRef, in.Body)
		})
	register(e, route{id: "BeginTransfer", pattern: "POST /replicas/{volume}/transfers", action: auth.ReceiveReplicas,
		summary: "For peers: begin the transfer of a snapshot"},
		func(ctx context.Context, in *replicaCall[api.BeginTransfer]) (api.Transfer, error) {
			return e.Replication.Receiver.Begin(ctx, in.ReplicaRef, in.Body)
		})
	register(e, route{id: "CommitTransfer", pattern: "POST /replicas/{volume}/transfers/{transfer}",
		action: auth.ReceiveReplicas, summary: "For peers: store the snapshot of a transfer"},
		func(ctx context.Context, in *transferRef) (api.Transfer, error) {
			return e.Replication.Receiver.Commit(ctx, in.ReplicaRef, in.Transfer)
		})

	batches := budget.New(transferBudgetBytes)
	huma.Register(e.api, e.operation(route{
		id: "SendTransferPart", pattern: "POST /replicas/{volume}/transfers/{transfer}/{part}",
		action: auth.ReceiveReplicas, binary: true,
		summary: "For peers: send a batch of a transfer, or fetch the replica's index",
	}), func(ctx context.Context, in *transferPart) (*binaryReply, error) {
		frames, err := readBatch(ctx, in.call, batches)
		var reply []byte
		if err == nil {
			reply, err = e.Replication.Receiver.Part(ctx, in.ReplicaRef, in.Transfer, in.Part, frames)
		}
		if err != nil {
			return nil, e.toProblem(ctx, err)
		}
		return &binaryReply{ContentType: "application/octet-stream", Body: reply}, nil
	})
}

// readBatch reads a body that may arrive slowly, because of a bandwidth limit, but must keep arriving.
func readBatch(ctx context.Context, call huma.Context, batches *budget.Budget) ([]byte, error) {
	request := humagin.Unwrap(call).Request
	if request.ContentLength < 0 || request.ContentLength > transfer.MaxRequestBytes {
		return nil, api.Errorf(api.CodeTooLarge, "a batch must give its length, which is at most %d bytes",
			transfer.MaxRequestBytes)
	}
	if err := reserve(ctx, batches, request.ContentLength); err != nil {
		return nil, err
	}
	const partBytes = 64 << 10
	control, frames := http.NewResponseController(humagin.Unwrap(call).Writer), make([]byte, request.ContentLength)
	for rest := frames; len(rest) > 0; rest = rest[min(len(rest), partBytes):] {
		_ = control.SetReadDeadline(time.Now().Add(readTimeout)) // If this fails, the server's own deadline applies.
		if _, err := io.ReadFull(request.Body, rest[:min(len(rest), partBytes)]); err != nil || ctx.Err() != nil {
			return nil, api.Errorf(api.CodeInvalid, "the batch did not arrive completely, or not in time")
		}
	}
	_ = control.SetReadDeadline(time.Time{}) // The server would take the deadline for a lost connection.
	return frames, nil
}
