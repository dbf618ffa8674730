package replicate

import (
	"maps"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/store"
)

// maxEpoch is beyond any real number of promotions, and keeps an epoch from overflowing.
const maxEpoch = 1 << 53

// remoteEnd is what was last heard of a volume's other end.
type remoteEnd struct {
	api.ReplicaState
	from    string // The ID of its appliance.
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
	end.Key, end.Problem, end.at = remote.Key, remote.Problem, time.Now()
	end.from, end.winsTie = from, from > h.applianceID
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
