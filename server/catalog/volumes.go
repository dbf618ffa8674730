package catalog

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
)

// MaxVolumes is the limit of volumes, counting those in the trash.
const MaxVolumes = 100_000

// ErrNameTaken is Commit's refusal of a name that another volume has. Callers turn it into a message.
var ErrNameTaken = errors.New("the name is taken")

// Commit makes next the volume's record, if the checks pass. The record is durable in the inventory when it returns.
// The caller holds the volume's Lock.
func (c *Catalog) Commit(v *Volume, next record.Volume, checks ...Check) error {
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	if v.movedTo.Load() != nil {
		return errMoved
	}
	// The name comes first: a concurrent, identical request may just have taken the space that a check looks for.
	if other := c.Named(next.Name); other != nil && other != v && !next.Trashed() {
		return ErrNameTaken
	}
	if !v.Listed() && len(c.volumes) >= MaxVolumes { // The map changes only under commitMu.
		return api.Errorf(api.CodeTooLarge,
			"volume %q: the appliance has %d volumes, which is its limit; delete and purge some", next.Name, MaxVolumes)
	}
	if err := c.checkLocked(v.Pool, checks); err != nil {
		return err
	}
	if err := c.updateNodes(&next); err != nil {
		return err
	}
	c.updateGroups(&next)
	row, err := next.Encode(v.Pool.Name())
	if err != nil {
		return err
	}
	if err := c.config.Inventory.Save(inventory.Records{Volumes: []inventory.Volume{row}}); err != nil {
		return report.FromInventory(err)
	}
	c.setVolume(v, &next)
	return nil
}

// Remove deletes a volume's record, once nothing of it is left on the pool.
func (c *Catalog) Remove(v *Volume) error {
	rows := inventory.Records{Volumes: []inventory.Volume{{ID: v.ID.String()}}}
	return c.deleteRows(v.Pool, rows, func() { c.setVolume(v, nil) })
}

// setVolume gives a volume its record in memory, or with nil unlists it. The caller holds commitMu.
func (c *Catalog) setVolume(v *Volume, next *record.Volume) {
	index := c.index(v.Pool)
	c.mu.Lock()
	if v.Listed() {
		c.indexLocked(index, v, false)
	}
	if next != nil {
		v.record.Store(next)
		c.indexLocked(index, v, true)
	}
	v.listed.Store(next != nil)
	c.mu.Unlock()
	for _, listener := range c.listeners {
		listener.VolumeChanged(v, next)
	}
}

// indexLocked adds a volume to the indexes that its record belongs in, or removes it from them.
func (c *Catalog) indexLocked(index *poolIndex, v *Volume, add bool) {
	r := v.Record()
	index.volumes.put(v, add)
	index.trash.put(v, add && r.Trashed())
	index.projects.put(r.ProjectID, add)
	c.adopted.put(v, add && !r.Trashed() && r.AdoptedPath != "")
	if add {
		c.volumes[v.ID] = v
	} else {
		delete(c.volumes, v.ID)
	}
	switch {
	case r.Trashed():
	case add:
		c.byName[r.Name] = v
	case c.byName[r.Name] == v: // Otherwise an earlier volume of the same batch has taken the name.
		delete(c.byName, r.Name)
	}
}

// Volume returns the volume with this ID, in the trash or not, or nil.
func (c *Catalog) Volume(id store.ID) *Volume {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.volumes[id]
}

// Named returns the volume outside the trash with this name, or nil.
func (c *Catalog) Named(name string) *Volume {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.byName[strings.ToLower(name)]
}

// Lookup returns the volume with this ID, or the one outside the trash with this name, or nil.
func (w View) Lookup(ref string) *Volume {
	v := w.catalog.Named(ref)
	if id, isID := store.ParseID(ref); isID {
		v = w.catalog.Volume(id)
	}
	if !w.Sees(v) {
		return nil
	}
	return v
}

// Find returns a volume outside the trash, by its name or ID.
func (w View) Find(ref string) (*Volume, error) {
	v := w.Lookup(ref)
	if v == nil {
		return nil, VolumeNotFound(ref)
	}
	v, _ = v.Current()
	return v, v.RequireLive()
}

// Change finds a volume outside the trash and in the caller's scope, and runs work under its Lock.
func (c *Catalog) Change(ctx context.Context, ref string, work func(context.Context, *Volume) error) (*Volume, error) {
	view := c.For(ctx)
	v, err := view.Find(ref)
	if err != nil {
		return nil, err
	}
	err = v.Run(ctx, func(ctx context.Context) error {
		if !view.Sees(v) { // It has been relabelled meanwhile.
			return VolumeNotFound(ref)
		}
		if err := v.RequireLive(); err != nil {
			return err
		}
		return work(ctx, v)
	})
	if moved := v.movedTo.Load(); moved != nil && errors.Is(err, errMoved) { // The call has waited for a move.
		return c.Change(ctx, v.ID.String(), work)
	}
	return v, err
}

// Live returns the volumes outside the trash, in no order.
func (c *Catalog) Live() []*Volume {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.byName))
}

// InTrash returns the volumes in the trash with this name or ID, the most recently deleted first.
func (w View) InTrash(ref string) []*Volume {
	if v := w.Lookup(ref); v != nil && v.Record().Trashed() {
		return []*Volume{v}
	}
	name := strings.ToLower(ref)
	w.catalog.mu.RLock()
	defer w.catalog.mu.RUnlock()
	var found []*Volume
	for _, index := range w.catalog.byPool {
		for v := range index.trash {
			if v.Record().Name == name && w.Sees(v) {
				found = append(found, v)
			}
		}
	}
	slices.SortFunc(found, func(a, b *Volume) int { return byDeletionLocked(b, a) })
	return found
}

func byDeletionLocked(a, b *Volume) int { return a.Record().DeletedAt.Compare(*b.Record().DeletedAt) }

// ResolveID returns the ID that ref stands for, where the volume need not exist any more, as for its snapshots and
// events. A name means the live volume, or else the latest in the trash, or else the purged volume whose snapshots are
// listed under that name.
func (w View) ResolveID(ref string) (store.ID, error) {
	if id, isID := store.ParseID(ref); isID {
		return id, nil
	}
	if v := w.Lookup(ref); v != nil {
		return v.ID, nil
	}
	if deleted := w.InTrash(ref); len(deleted) > 0 {
		return deleted[0].ID, nil
	}
	return w.purgedID(ref)
}

// ResolveFilter replaces the volume that a list's filter names, if it names one, with that volume's ID.
func (w View) ResolveFilter(volume *string) error {
	if *volume == "" {
		return nil
	}
	id, err := w.ResolveID(*volume)
	*volume = id.String()
	return report.At("volume", err)
}

// Names returns the volumes' names.
func Names(volumes []*Volume) []string {
	names := make([]string, len(volumes))
	for i, v := range volumes {
		names[i] = v.Record().Name
	}
	return names
}
