package replicate

import (
	"context"
	"fmt"
	"strings"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/replicate/peers"
	"stowage.dev/stowage/server/replicate/stream"
	"stowage.dev/stowage/server/replicate/transfer"
	"stowage.dev/stowage/server/snapshots"
	"stowage.dev/stowage/store/snapshot"
)

// outgoing sends the snapshots of one instant. It is the [transfer.Remote] of each in turn.
type outgoing struct {
	sender    *sender
	peer      *peers.Peer
	job       *jobs.Job
	groupSize int

	ref      api.ReplicaRef
	transfer api.Transfer

	takenAt                          time.Time
	sentBytes, doneBytes, totalBytes int64
}

func (o *outgoing) send(ctx context.Context, v *catalog.Volume, name string) error {
	opened, err := o.sender.volumes.open(ctx, v, name)
	if err != nil {
		return err
	}
	defer opened.Close()
	o.ref, o.takenAt = refOf(v), opened.Snapshot.CreatedAt
	if err := o.begin(ctx, stateOf(v).Epoch, opened.Snapshot); err != nil {
		return err
	}
	base, release, err := o.baseIndex(ctx, v)
	if err != nil {
		return err
	}
	defer release()
	o.estimate(ctx, opened, base)
	if err := transfer.Send(ctx, opened.Point, base, o, func(bytes int64) {
		o.doneBytes += bytes
		o.job.SetProgress(o.doneBytes, max(o.doneBytes, o.totalBytes))
	}); err != nil {
		return err
	}
	for id := o.transfer.ID; !o.transfer.Done; { // The peer holds each call for a while.
		call, cancel := context.WithTimeout(ctx, callTimeout)
		o.transfer, err = o.peer.Link.CommitTransfer(call, o.ref, id)
		if cancel(); err != nil {
			return o.peer.Explain(err)
		}
	}
	o.totalBytes = o.doneBytes
	o.job.SetProgress(o.doneBytes, o.totalBytes)
	return nil
}

// begin waits while the replica applies an earlier snapshot.
func (o *outgoing) begin(ctx context.Context, epoch int64, of api.Snapshot) (err error) {
	begin := api.BeginTransfer{
		Epoch: epoch, Snapshot: of.Name, CreatedAt: of.CreatedAt, SizeBytes: of.SizeBytes, GroupSize: o.groupSize,
		Caveat: fmt.Sprintf("%.1000s", of.Caveat),
	}
	for {
		call, cancel := context.WithTimeout(ctx, partTimeout)
		o.transfer, err = o.peer.Link.BeginTransfer(call, o.ref, begin)
		if cancel(); api.CodeOf(err) != api.CodeBusy {
			return o.peer.Explain(err)
		}
		if err := pause(ctx, o.sender.timing.Heartbeat); err != nil {
			return err
		}
	}
}

// baseIndex returns the index of the replica's snapshot, which is nil if it has none. It is fetched only if the source
// no longer has that snapshot.
func (o *outgoing) baseIndex(ctx context.Context, v *catalog.Volume) (_ snapshot.Index, release func(), err error) {
	if o.transfer.Base == "" {
		return nil, func() {}, nil
	}
	if opened, err := o.sender.volumes.open(ctx, v, o.transfer.Base); err == nil {
		if strings.HasPrefix(opened.Snapshot.Owner, ownerPrefix) {
			return opened.Point.Index(ctx), opened.Close, nil
		}
		opened.Close()
	}
	encoded, err := o.part(ctx, api.TransferIndex, nil)
	return stream.Index(encoded), func() {}, err
}

// estimate adds the most that a snapshot's changes can cover to the job's total.
func (o *outgoing) estimate(ctx context.Context, opened *snapshots.Opened, base snapshot.Index) {
	changed := opened.Snapshot.DataBytes
	if base != nil {
		changed = 0
		for change, err := range opened.Point.Changes(ctx, base) {
			if err == nil && change.Op == snapshot.Put { // The transfer itself reports an error.
				changed += change.SizeBytes
			}
		}
	}
	o.totalBytes += min(changed, opened.Snapshot.DataBytes)
}

func (o *outgoing) part(ctx context.Context, part api.TransferPart, frames []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, partTimeout)
	defer cancel()
	reply, err := o.peer.Link.SendTransferPart(ctx, o.ref, o.transfer.ID, part, o.peer.Paced(ctx, frames), len(frames))
	o.sentBytes += int64(len(frames) + len(reply))
	return reply, o.peer.Explain(err)
}

func (o *outgoing) Changes(ctx context.Context, frames []byte) ([]byte, error) {
	return o.part(ctx, api.TransferChanges, frames)
}

func (o *outgoing) Data(ctx context.Context, frames []byte) error {
	_, err := o.part(ctx, api.TransferData, frames)
	return err
}
