// Package access decides who may reach which volume, and knows who does.
//
// The lifecycle publishes each volume in a [Table]. A gateway finds a [Volume] there, makes an
// [Attachment] for each client that uses it, and brackets every request with [Attachment.Enter] and
// [Pass.Leave]. That bracket is the fence: when a change of grants returns, no request that the old
// grants admitted, and the new ones would not, is in flight.
package access

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"stowage.dev/stowage/store"
)

// Refusal describes a client that was turned away.
type Refusal struct {
	Client Client
	Volume store.ID // Zero if there is no such volume.
	Asked  string   // The name or target, as the client sent it.
	Reason string
}

// Reporter hears of refusals. It must limit their rate, and never block.
type Reporter interface {
	Refused(Refusal)
}

// Follower is a gateway that has to be told of changes, because its requests pass no [Attachment].
type Follower interface {
	// Follow brings the gateway in line with the volume as it now stands, and fences whom it must.
	// Calls for one volume may overlap, and may find nothing changed.
	Follow(ctx context.Context, volume *Volume) error
	// Connections lists the gateway's clients. It may be slow.
	Connections(ctx context.Context) ([]Connection, error)
}

// Table holds the published volumes. It is safe for concurrent use.
type Table struct {
	reporter Reporter

	mu        sync.RWMutex // Guards the rest. Take it after a Volume's mu; do no I/O under it.
	byID      map[store.ID]*Volume
	byName    map[string]*Volume
	attached  map[*Attachment]struct{}
	followers []Follower
}

// NewTable returns an empty table.
func NewTable(reporter Reporter) *Table {
	return &Table{
		reporter: reporter,
		byID:     map[store.ID]*Volume{},
		byName:   map[string]*Volume{},
		attached: map[*Attachment]struct{}{},
	}
}

// Refused reports a client that a gateway turned away.
func (t *Table) Refused(refusal Refusal) { t.reporter.Refused(refusal) }

// AddFollower has f told of every change from now on.
func (t *Table) AddFollower(f Follower) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.followers = append(t.followers, f)
}

func (t *Table) currentFollowers() []Follower {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.followers
}

// ByID returns a volume, or nil.
func (t *Table) ByID(id store.ID) *Volume {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byID[id]
}

// ByName returns the volume with this name or ID, or nil.
func (t *Table) ByName(name string) *Volume {
	if id, ok := store.ParseID(name); ok {
		return t.ByID(id)
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.byName[name]
}

// Volumes returns all volumes, in no order.
func (t *Table) Volumes() []*Volume {
	t.mu.RLock()
	defer t.mu.RUnlock()
	volumes := make([]*Volume, 0, len(t.byID))
	for _, volume := range t.byID {
		volumes = append(volumes, volume)
	}
	return volumes
}

// Granted returns the volumes that admit client, in order of name.
func (t *Table) Granted(client Client) []*Volume {
	volumes := slices.DeleteFunc(t.Volumes(), func(v *Volume) bool {
		_, err := v.Export().Admit(client)
		return err != nil
	})
	slices.SortFunc(volumes, func(a, b *Volume) int { return cmp.Compare(a.Export().Name, b.Export().Name) })
	return volumes
}

// Publish adds a volume, or replaces what is known of it, and then waits until the requests that
// export no longer admits have ended. The change holds even if the wait fails: repeat the call to
// wait again. Calls that change one volume must not overlap.
func (t *Table) Publish(ctx context.Context, export Export) error {
	t.mu.Lock()
	volume := t.byID[export.ID]
	if volume == nil {
		volume = &Volume{table: t, attachments: map[*Attachment]struct{}{}}
		volume.export.Store(&export)
		t.byID[export.ID] = volume
	}
	t.dropName(volume)
	t.byName[export.Name] = volume
	t.mu.Unlock()
	return volume.change(ctx, &export)
}

// Withdraw removes a volume, cuts its clients off, and waits as Publish does.
func (t *Table) Withdraw(ctx context.Context, id store.ID) error {
	volume := t.ByID(id)
	if volume == nil {
		return nil
	}
	gone := *volume.Export()
	gone.Withdrawn = true
	if err := volume.change(ctx, &gone); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropName(volume)
	delete(t.byID, id)
	return nil
}

func (t *Table) dropName(volume *Volume) {
	if name := volume.Export().Name; t.byName[name] == volume {
		delete(t.byName, name)
	}
}
