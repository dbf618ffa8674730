// Package revocations tracks the changes of grants that take access away, from the moment they are requested until they
// are confirmed, which means that the requests in flight have ended, and the volume's manifest has been synced.
//
// A revocation is kept apart from its volume's record. It can therefore be added while another change of the volume
// is stuck on a hung pool, and it survives when the record is replaced by an older manifest. The gateways enforce
// [List.Enforced], and users see [List.Confirmed].
package revocations

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
)

// Revocation is a deny, or a grant that leaves some client fewer rights. It does not change once it has been added.
type Revocation struct {
	Who    string     `json:"who"`
	Before *api.Grant `json:"before,omitempty"` // The last grant to Who that was confirmed, if any.
	After  *api.Grant `json:"after,omitempty"`  // Nil for a deny.
}

// List is the pending revocations of one volume, with at most one for each Who.
type List []*Revocation

// Enforced returns a volume's grants as they will be once the revocations are confirmed.
func (l List) Enforced(grants []api.Grant) []api.Grant {
	for _, r := range l {
		// A grant that was being narrowed may have been removed while another appliance owned the pool, and a
		// revocation must not bring it back. A revocation can't add a node's grant either, because that needs a secret
		// which only the record has.
		isNew := r.Before == nil && !strings.HasPrefix(r.Who, api.NodePrefix)
		if isNew || slices.ContainsFunc(grants, func(g api.Grant) bool { return g.Who == r.Who }) {
			grants = replace(grants, r.Who, r.After)
		}
	}
	return grants
}

// Confirmed returns a volume's grants as they were before the revocations.
func (l List) Confirmed(grants []api.Grant) []api.Grant {
	for _, r := range l {
		grants = replace(grants, r.Who, r.Before)
	}
	return grants
}

// View returns the revocations as the API shows them.
func (l List) View() (pending []api.PendingGrant) {
	for _, r := range l {
		pending = append(pending, api.PendingGrant{Who: r.Who, Grant: r.After})
	}
	return pending
}

// replace returns a copy of grants in which who has this grant, or none if it is nil.
func replace(grants []api.Grant, who string, grant *api.Grant) []api.Grant {
	grants = slices.Clone(grants)
	switch i := slices.IndexFunc(grants, func(g api.Grant) bool { return g.Who == who }); {
	case i >= 0 && grant != nil:
		grants[i] = *grant
	case i >= 0:
		grants = slices.Delete(grants, i, i+1)
	case grant != nil:
		grants = append(grants, *grant)
	}
	return grants
}

// Store keeps revocations across a restart. [inventory.DB] implements it.
type Store interface {
	Revocations() ([]inventory.Revocation, error)
	ReplaceRevocations(volumeID string, rows []inventory.Revocation) error
}

// Tracker holds the pending revocations of all volumes. It is safe for concurrent use.
type Tracker struct {
	store Store

	saving sync.Mutex // Held while the store is written. Take it before mu. It guards saved.
	saved  map[store.ID]List

	mu      sync.RWMutex // Guards pending, whose lists are replaced and never modified. No I/O is done under it.
	pending map[store.ID]List
}

// Load returns a tracker with the revocations that were pending when the appliance stopped.
func Load(from Store) (*Tracker, error) {
	rows, err := from.Revocations()
	if err != nil {
		return nil, err
	}
	t := &Tracker{store: from, saved: map[store.ID]List{}, pending: map[store.ID]List{}}
	for _, row := range rows {
		volume, _ := store.ParseID(row.VolumeID)
		r := new(Revocation)
		if err := json.Unmarshal([]byte(row.Change), r); err != nil {
			return nil, fmt.Errorf("the pending change of a grant of volume %.24q: %w", row.VolumeID, err)
		}
		t.pending[volume] = append(t.pending[volume], r)
		t.saved[volume] = t.pending[volume]
	}
	return t, nil
}

// Pending returns a volume's revocations. The caller must not modify them.
func (t *Tracker) Pending(volume store.ID) List {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.pending[volume]
}

// Count returns the number of pending revocations.
func (t *Tracker) Count() (count int) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, list := range t.pending {
		count += len(list)
	}
	return count
}

// Add makes a revocation pending, in memory only, so it never blocks. Call Save next. If another revocation for the
// same Who is pending, the new one replaces it, and keeps its Before.
func (t *Tracker) Add(volume store.ID, r Revocation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	list := slices.Clone(t.pending[volume])
	if i := slices.IndexFunc(list, func(old *Revocation) bool { return old.Who == r.Who }); i >= 0 {
		r.Before, list[i] = list[i].Before, &r
	} else {
		list = append(list, &r)
	}
	t.pending[volume] = list
}

// Save makes a volume's pending revocations survive a restart.
func (t *Tracker) Save(volume store.ID) error { return t.Finish(volume, nil) }

// Finish forgets the revocations in done, and saves the volume's others. If it fails, all are still pending: one that
// was forgotten only in memory would undo a later allow at the next start.
func (t *Tracker) Finish(volume store.ID, done List) error {
	remaining := func(list List) List {
		return slices.DeleteFunc(slices.Clone(list), func(r *Revocation) bool { return slices.Contains(done, r) })
	}
	t.saving.Lock()
	defer t.saving.Unlock()
	if err := t.write(volume, remaining(t.Pending(volume))); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	put(t.pending, volume, remaining(t.pending[volume]))
	return nil
}

// write stores list, unless the store has it already. The caller holds saving.
func (t *Tracker) write(volume store.ID, list List) error {
	if slices.Equal(list, t.saved[volume]) {
		return nil
	}
	rows := make([]inventory.Revocation, len(list))
	for i, r := range list {
		change, err := json.Marshal(r)
		if err != nil {
			return err
		}
		rows[i] = inventory.Revocation{VolumeID: volume.String(), Who: r.Who, Change: string(change)}
	}
	if err := t.store.ReplaceRevocations(volume.String(), rows); err != nil {
		return err
	}
	put(t.saved, volume, list)
	return nil
}

func put(lists map[store.ID]List, volume store.ID, list List) {
	if len(list) == 0 {
		delete(lists, volume)
	} else {
		lists[volume] = list
	}
}
