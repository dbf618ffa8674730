package catalog

import (
	"slices"

	"stowage.dev/stowage/server/nodes"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
)

// Batch is the records of one pool that are saved in one transaction. Its methods say what a record would conflict
// with. They ignore the records that the batch replaces.
type Batch struct {
	Volumes   []record.Volume
	Snapshots []record.Snapshot
	Nodes     *nodes.Import

	catalog  *Catalog
	replaces *pools.Pool // Nil if the batch only adds records.
}

// PoolOf returns the pool of the volume or snapshot with this ID, or nil.
func (b *Batch) PoolOf(id store.ID) *pools.Pool {
	if v := b.catalog.Volume(id); v != nil && v.Pool != b.replaces {
		return v.Pool
	}
	if s := b.catalog.Snapshot(id); s != nil && s.Pool != b.replaces {
		return s.Pool
	}
	return nil
}

// HasVolumeNamed reports whether a volume in the catalog has this name.
func (b *Batch) HasVolumeNamed(name string) bool {
	v := b.catalog.Named(name)
	return v != nil && v.Pool != b.replaces
}

// HasSnapshotNamed reports whether a volume has a snapshot with this name in the catalog.
func (b *Batch) HasSnapshotNamed(volume store.ID, name string) bool {
	s := b.catalog.SnapshotNamed(volume, name)
	return s != nil && s.Pool != b.replaces
}

// CheckAdoption is [Catalog.CheckAdoption] for a record of the batch.
func (b *Batch) CheckAdoption(name, path string) error {
	return b.catalog.checkAdoption(name, path, b.replaces)
}

// Import calls collect under the commit lock, and then adds the batch to a pool, all or nothing. The function collect
// must ensure that the IDs and names are free.
func (c *Catalog) Import(p *pools.Pool, collect func(*Batch)) error {
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	batch := &Batch{catalog: c}
	if err := batch.save(p, collect, c.config.Inventory.Save); err != nil {
		return err
	}
	batch.list(p)
	return nil
}

// Replace is Import for a batch that takes the place of all of a pool's records. A volume or snapshot that is in the
// batch keeps its identity in memory. Replace returns the volumes that are not in it. The pool must be offline, and the
// caller holds the Lock of each of its volumes and snapshots.
func (c *Catalog) Replace(p *pools.Pool, collect func(*Batch)) (dropped []*Volume, err error) {
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	batch := &Batch{catalog: c, replaces: p}
	replace := func(rows inventory.Records) error { return c.config.Inventory.Replace(p.Name(), rows) }
	if err := batch.save(p, collect, replace); err != nil {
		return nil, err
	}
	kept := set[store.ID]{}
	for i := range batch.Volumes {
		kept.put(batch.Volumes[i].ID, true)
	}
	for i := range batch.Snapshots {
		kept.put(batch.Snapshots[i].ID, true)
	}
	dropped = slices.DeleteFunc(c.VolumesOn(p), func(v *Volume) bool { _, isKept := kept[v.ID]; return isKept })
	for _, v := range dropped {
		c.setVolume(v, nil)
	}
	for _, s := range c.SnapshotsOn(p) {
		if _, isKept := kept[s.ID]; !isKept {
			c.setSnapshot(s, nil)
		}
	}
	batch.list(p)
	return dropped, nil
}

// save fills the batch and writes it to the inventory. The caller holds commitMu.
func (b *Batch) save(p *pools.Pool, collect func(*Batch), write func(inventory.Records) error) error {
	if err := b.catalog.config.Pools.RequireMember(p); err != nil {
		return err
	}
	return b.catalog.config.Nodes.Import(func(found *nodes.Import) error {
		b.Nodes = found
		collect(b)
		rows, err := b.encode(p.Name())
		if err != nil {
			return err
		}
		return report.FromInventory(write(rows))
	})
}

func (b *Batch) encode(poolName string) (inventory.Records, error) {
	rows := inventory.Records{Nodes: b.Nodes.Rows()}
	for i := range b.Volumes {
		row, err := b.Volumes[i].Encode(poolName)
		if err != nil {
			return rows, err
		}
		rows.Volumes = append(rows.Volumes, row)
	}
	for i := range b.Snapshots {
		row, err := b.Snapshots[i].Encode(poolName)
		if err != nil {
			return rows, err
		}
		rows.Snapshots = append(rows.Snapshots, row)
	}
	return rows, nil
}

// list puts a batch that has been saved into memory. The caller holds commitMu.
func (b *Batch) list(p *pools.Pool) {
	for _, r := range b.Volumes {
		v := b.catalog.Volume(r.ID)
		if v == nil {
			v = NewVolume(r.ID, p)
		}
		b.catalog.setVolume(v, &r)
	}
	for _, r := range b.Snapshots {
		s := b.catalog.Snapshot(r.ID)
		if s == nil {
			s = NewSnapshot(r.ID, p)
		}
		b.catalog.setSnapshot(s, &r)
	}
}
