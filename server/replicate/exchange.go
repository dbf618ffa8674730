package replicate

import (
	"context"
	"crypto/subtle"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/replicate/peers"
	"stowage.dev/stowage/store"
)

// exchangeTimeout bounds one exchange of states.
const exchangeTimeout = 5 * time.Second

// maxEpoch is beyond any real number of promotions, and keeps an epoch from overflowing.
const maxEpoch = 1 << 53

// remoteEnd is what was last heard of a volume's other end.
type remoteEnd struct {
	api.ReplicaState
	at      time.Time
	winsTie bool // Its appliance has the greater ID.
}

// outranks reports whether a source in this epoch must yield to the other end. Two sources have the same epoch if both
// ends were promoted by force while neither was the source.
func (e remoteEnd) outranks(epoch int64) bool {
	return e.Epoch > epoch || e.Epoch == epoch && e.Role == api.ReplicationSource && e.winsTie
}

// heard remembers the other ends, and decides from them whether a source may be served.
type heard struct {
	applianceID string // This appliance's own.

	mu       sync.Mutex // Guards byVolume, and orders the calls of ConfirmEpoch.
	byVolume map[store.ID]remoteEnd
}

// of returns what was heard under a volume's current key.
func (h *heard) of(v *catalog.Volume) remoteEnd {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.ofLocked(v)
}

func (h *heard) ofLocked(v *catalog.Volume) remoteEnd {
	if end := h.byVolume[v.ID]; end.Key == stateOf(v).Key {
		return end
	}
	return remoteEnd{}
}

func (h *heard) forget(isGone func(store.ID) bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.byVolume, func(id store.ID, _ remoteEnd) bool { return isGone(id) })
}

// observe takes note of the other end's state, which has the key that it was asked or told under. It reports whether
// the volume must be published again.
func (h *heard) observe(v *catalog.Volume, from string, remote api.ReplicaState) (republish bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	state, end := stateOf(v), h.ofLocked(v)
	if remote.Key != state.Key || remote.Epoch > maxEpoch {
		return false
	}
	// An epoch never goes back, so a state with a lower one was overtaken on its way.
	if remote.Epoch >= end.Epoch && remote.Role != "" {
		end.ReplicaState = remote
	}
	end.Key, end.Problem, end.at, end.winsTie = remote.Key, remote.Problem, time.Now(), from > h.applianceID
	h.byVolume[v.ID] = end
	switch {
	case state.Role != api.ReplicationSource:
		return false
	case end.outranks(state.Epoch):
		return v.ConfirmEpoch(catalog.Superseded)
	case remote.Absent:
		// A replica that has gone may be in a pool that the peer has yet to recover, and may have been promoted.
		return state.Applied == "" && from == state.PeerID && v.ConfirmEpoch(state.Epoch)
	case remote.Role == api.ReplicationReplica, remote.Role != "" && remote.Epoch < state.Epoch:
		return v.ConfirmEpoch(state.Epoch)
	}
	return false
}

// confirm lets a volume be served in an epoch without its peer's confirmation, unless a later epoch is known.
func (h *heard) confirm(v *catalog.Volume, epoch int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.ofLocked(v).outranks(epoch) {
		v.ConfirmEpoch(epoch)
	}
}

// stateToTell returns a volume's state for its other end. It vouches for a role only if the manifest is known to have
// it, because the inventory can be lost, or can be an old copy.
func (s *Service) stateToTell(v *catalog.Volume) api.ReplicaState {
	r, told := v.Record(), api.ReplicaState{VolumeID: v.ID.String()}
	if err := v.Pool.Err(); err != nil {
		told.Problem = fmt.Sprintf("%.200v", err)
		return told
	} else if r.Pending != 0 && r.State != api.StateFailed {
		return told
	}
	state := r.Replication
	status, _ := s.groups.status(state.Group)
	told.Role, told.Epoch = state.Role, state.Epoch
	switch {
	case r.State == api.StateFailed:
		return api.ReplicaState{VolumeID: told.VolumeID, Absent: true}
	case state.Stage == record.StageReplaced:
		told.Role = api.ReplicationReplica
	case r.Trashed():
		told.Problem = "the volume is in the trash"
	case r.IsReplica():
		told.Snapshot, told.Settings, told.HandedOver = state.Applied, state.OfferDigest, state.HandedOver
		told.Request = status.request
	default:
		told.Refused, told.Problem = status.refused, fmt.Sprintf("%.200s", status.refusal)
	}
	return told
}

// exchange tells a peer the states of the volumes that they share, and acts on its answer.
func (s *Service) exchange(ctx context.Context, peer *peers.Peer, shared []*catalog.Volume) {
	var err error
	for batch := range slices.Chunk(shared, api.MaxReplicaStates) {
		if err = s.exchangeBatch(ctx, peer, batch); err != nil {
			break
		}
	}
	if ctx.Err() == nil {
		peer.SetProblem(err)
	}
}

func (s *Service) exchangeBatch(ctx context.Context, peer *peers.Peer, batch []*catalog.Volume) error {
	request := api.ReplicaStates{Protocol: api.ReplicaProtocol, ApplianceID: s.applianceID}
	var before []record.Replication
	for i, v := range batch {
		before = append(before, stateOf(v))
		request.Volumes = append(request.Volumes, s.stateToTell(v))
		request.Volumes[i].Key = before[i].Key
	}
	call, cancel := context.WithTimeout(ctx, exchangeTimeout)
	defer cancel()
	reply, err := peer.Link.ExchangeReplicaStates(call, request)
	if err != nil {
		return peer.Explain(err)
	}
	sameVolume := func(a, b api.ReplicaState) bool { return a.VolumeID == b.VolumeID }
	if !slices.EqualFunc(request.Volumes, reply.Volumes, sameVolume) {
		return fmt.Errorf("peer %q answered for other volumes than it was asked about", peer.Name)
	}
	for i := range batch {
		reply.Volumes[i].Key = before[i].Key
	}
	s.observe(ctx, batch, reply)
	for i, v := range batch {
		s.followReplica(ctx, peer, v, before[i], reply.Volumes[i])
	}
	return nil
}

// observe takes note of one state for each volume. Once observe returns, a source whose replica has been promoted
// refuses all requests.
func (s *Service) observe(ctx context.Context, volumes []*catalog.Volume, states api.ReplicaStates) {
	var changed []*catalog.Volume
	for i, v := range volumes {
		if s.heard.observe(v, states.ApplianceID, states.Volumes[i]) {
			s.volumes.Exports.Apply(v)
			changed = append(changed, v)
		}
	}
	if len(changed) > 0 && ctx.Err() == nil {
		s.host.Go(func() { s.volumes.Reconciler.Republish(changed) })
		s.beatSoon()
	}
}

// followReplica sends a source's settings as soon as its replica has others, so that a deny waits for no transfer. It
// also notices a replica that has lost its data.
func (s *Service) followReplica(
	ctx context.Context, peer *peers.Peer, v *catalog.Volume, before record.Replication, remote api.ReplicaState,
) {
	if !isSource(v) || v.Withheld() != "" || !remote.Absent && remote.Role != api.ReplicationReplica {
		return
	}
	offer, err := s.offerFor(peer, v)
	switch {
	case remote.Snapshot == "" && before.Applied != "":
		s.alone("lost "+v.ID.String(), func() {
			_ = s.volumes.update(ctx, v, func(state *record.Replication) { // The next heartbeat tries again.
				if state.Role == api.ReplicationSource && state.Stage == "" && state.Applied == before.Applied {
					state.Applied, state.DataTime = "", time.Time{}
				}
			})
		})
	case err == nil && !remote.Absent && remote.Problem == "" && remote.Settings != offer.Digest:
		s.alone("offer "+v.ID.String(), func() {
			_, _ = s.offer(ctx, peer, v) // Likewise, and the next transfer reports the error.
		})
	}
}

// ExchangeStates takes note of the caller's states, and returns this appliance's.
func (r *Receiver) ExchangeStates(ctx context.Context, told api.ReplicaStates) (api.ReplicaStates, error) {
	s := r.service
	reply := api.ReplicaStates{Protocol: api.ReplicaProtocol, ApplianceID: s.applianceID, Volumes: []api.ReplicaState{}}
	if told.Protocol != api.ReplicaProtocol {
		return reply, api.Errorf(api.CodePrecondition, "the caller speaks version %d of the replication protocol, and "+
			"this appliance version %d; upgrade the older one", told.Protocol, api.ReplicaProtocol)
	}
	var known []*catalog.Volume
	accepted := api.ReplicaStates{ApplianceID: told.ApplianceID}
	for _, remote := range told.Volumes {
		v, err := r.find(api.ReplicaRef{VolumeID: remote.VolumeID, Key: remote.Key})
		answer := api.ReplicaState{VolumeID: remote.VolumeID, Absent: api.CodeOf(err) == api.CodeNotFound}
		if err == nil {
			answer = s.stateToTell(v)
			known, accepted.Volumes = append(known, v), append(accepted.Volumes, remote)
		} else if v := r.formerlyShared(remote); v != nil {
			if own := s.stateToTell(v); own.Role != "" {
				answer.Role, answer.Epoch = api.ReplicationEnded, own.Epoch
			}
		} else if !answer.Absent {
			answer.Problem = err.Error()
		}
		reply.Volumes = append(reply.Volumes, answer)
	}
	s.observe(ctx, known, accepted)
	return reply, nil
}

// formerlyShared returns the volume that the caller was an end of before it got another peer, or nil. The caller may be
// an old source, which must still learn that it has been replaced. What it says of itself no longer counts.
func (r *Receiver) formerlyShared(remote api.ReplicaState) *catalog.Volume {
	id, _ := store.ParseID(remote.VolumeID)
	v := r.service.volumes.Catalog.Volume(id)
	if v == nil || !slices.ContainsFunc(stateOf(v).FormerKeys, func(key string) bool {
		return isSameKey(key, remote.Key)
	}) {
		return nil
	}
	return v
}

func isSameKey(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

// find returns the volume that has an ID, in the trash or not, if the caller has its key.
func (r *Receiver) find(ref api.ReplicaRef) (*catalog.Volume, error) {
	id, isID := store.ParseID(ref.VolumeID)
	if !isID || id == (store.ID{}) || len(ref.Key) < minKeyBytes {
		return nil, api.Errorf(api.CodeInvalid, "a replica is named by its volume's ID and its replication's key")
	}
	v := r.service.volumes.Catalog.Volume(id)
	if v == nil {
		return nil, api.Errorf(api.CodeNotFound, "there is no replica with the ID %s", id)
	}
	if !isSameKey(stateOf(v).Key, ref.Key) {
		return nil, api.Errorf(api.CodeForbidden, "the volume with the ID %s there is not part of this replication; "+
			"it may have newer data, so compare the two before you delete and purge either, or choose another peer", id)
	}
	return v, nil
}

// minKeyBytes is the length of the shortest key that is accepted.
const minKeyBytes = 26
