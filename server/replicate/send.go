package replicate

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/replicate/peers"
	"stowage.dev/stowage/server/replicate/stream"
	"stowage.dev/stowage/server/replicate/transfer"
	"stowage.dev/stowage/server/snapshots"
	"stowage.dev/stowage/store/snapshot"
)

const (
	// callTimeout bounds a call that carries no data, and partTimeout one that does.
	callTimeout = time.Minute
	partTimeout = 5 * time.Minute
)

func refOf(v *catalog.Volume) api.ReplicaRef {
	return api.ReplicaRef{VolumeID: v.ID.String(), Key: stateOf(v).Key}
}

func (s *Service) offerFor(peer *peers.Peer, v *catalog.Volume) (offer api.ReplicaOffer, err error) {
	state := stateOf(v)
	offer = api.ReplicaOffer{
		ApplianceID: s.applianceID, Epoch: state.Epoch, Group: state.Group, Pool: peer.Pool,
		Every: formatEvery(state.Every), Keep: state.Keep, Faulted: len(v.CacheStatus().Faults) > 0,
	}
	if offer.Manifest, err = s.volumes.portable(v); err != nil {
		return offer, err
	}
	encoded, err := json.Marshal(offer)
	digest := sha256.Sum256(encoded)
	offer.Digest = hex.EncodeToString(digest[:])
	return offer, err
}

// offer creates a source's replica or updates its settings, and returns their digest.
func (s *Service) offer(ctx context.Context, peer *peers.Peer, v *catalog.Volume) (digest string, err error) {
	offer, err := s.offerFor(peer, v)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return offer.Digest, peer.Explain(peer.Link.OfferReplica(ctx, refOf(v), offer))
}

// sync snapshots the sources of a group at one instant, and sends the snapshots. The caller holds the group's lock.
func (s *Service) sync(ctx context.Context, job *jobs.Job, some []*catalog.Volume) error {
	id := stateOf(some[0]).Group
	members := s.volumes.members(id)
	sources := filter(members, isSource)
	if len(sources) == 0 {
		return api.Errorf(api.CodePrecondition, "%s is no longer a source", some[0].Subject().Title)
	}
	peer, err := s.requireSendable(sources)
	if err != nil {
		return err
	}
	if len(sources) < len(members) && stateOf(sources[0]).Stage == "" {
		if err := s.regroup(ctx, sources); err != nil {
			return err
		}
		return api.Errorf(api.CodeBusy, "%s has left a group that was promoted without it, and is sent next by itself",
			subjectOf(sources).Title)
	}
	// The offers come first, so that no snapshot is taken for a peer that is away.
	if err := each(ctx, sources, func(ctx context.Context, v *catalog.Volume) error {
		if _, err := s.offer(ctx, peer, v); err != nil {
			return err
		}
		return s.pair(ctx, v)
	}); err != nil {
		return err
	}
	name := snapshotName("replica", s.now())
	defer func() {
		for _, v := range sources {
			s.pruneSent(context.WithoutCancel(ctx), v, name)
		}
	}()
	if err := s.volumes.take(quietly(ctx), sources, name, ownerSent); err != nil {
		return err
	}
	out := &outgoing{service: s, peer: peer, job: job, groupSize: len(sources)}
	if err := each(ctx, sources, func(ctx context.Context, v *catalog.Volume) error {
		return out.send(ctx, v, name)
	}); err != nil {
		return err
	}
	s.groups.with(id, func(g *group) { g.sentBytes = out.sentBytes })
	return each(ctx, sources, func(ctx context.Context, v *catalog.Volume) error {
		return s.volumes.update(ctx, v, func(state *record.Replication) {
			state.Applied, state.DataTime, state.Peer, state.PeerID = name, out.takenAt, peer.Name, peer.ApplianceID
		})
	})
}

// requireSendable returns the peer of sources whose data is the current one.
func (s *Service) requireSendable(sources []*catalog.Volume) (*peers.Peer, error) {
	for _, v := range sources {
		if reason := v.Withheld(); reason != "" && stateOf(v).Stage != record.StageSwitching {
			return nil, api.Errorf(api.CodePrecondition, "%s is not replicated at present, because %s",
				v.Subject().Title, reason)
		}
	}
	if peer := s.peerOf(sources[0]); peer != nil {
		return peer, nil
	}
	return nil, api.Errorf(api.CodePrecondition, "%s: %s", sources[0].Subject().Title, unpairedProblem(sources[0]))
}

// pruneSent leaves a source the snapshot that its replica has, and the newest, with which the next shares its data. So
// transfers that keep failing hold two snapshots at most.
func (s *Service) pruneSent(ctx context.Context, v *catalog.Volume, newest string) {
	s.volumes.prune(ctx, v, ownerSent, func(ready []*record.Snapshot) []*record.Snapshot {
		return slices.DeleteFunc(ready, func(r *record.Snapshot) bool {
			return r.Name == newest || r.Name == stateOf(v).Applied
		})
	})
}

// outgoing sends the snapshots of one instant. It is the [transfer.Remote] of each in turn.
type outgoing struct {
	service   *Service
	peer      *peers.Peer
	job       *jobs.Job
	groupSize int

	ref      api.ReplicaRef
	transfer api.Transfer

	takenAt                          time.Time
	sentBytes, doneBytes, totalBytes int64
}

func (o *outgoing) send(ctx context.Context, v *catalog.Volume, name string) error {
	opened, err := o.service.volumes.open(ctx, v, name)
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
		if err := pause(ctx, o.service.timing.Heartbeat); err != nil {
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
	if opened, err := o.service.volumes.open(ctx, v, o.transfer.Base); err == nil {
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
