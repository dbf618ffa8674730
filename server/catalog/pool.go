package catalog

import (
	"maps"
	"slices"
	"sync"

	"stowage.dev/stowage/server/pools"
)

// poolIndex lists what one pool holds.
type poolIndex struct {
	scanMu sync.RWMutex // Held for writing during a scan, and for reading to delete a record.

	// Guarded by Catalog.mu.
	volumes   set[*Volume]
	trash     set[*Volume]
	snapshots set[*Snapshot]
	projects  set[uint32]
}

// index returns a pool's index. For a pool that has been removed, it returns an empty one that is not kept.
func (c *Catalog) index(p *pools.Pool) *poolIndex {
	c.mu.Lock()
	defer c.mu.Unlock()
	index := c.byPool[p]
	if index == nil {
		index = &poolIndex{
			volumes: set[*Volume]{}, trash: set[*Volume]{}, snapshots: set[*Snapshot]{}, projects: set[uint32]{},
		}
		if c.config.Pools.RequireMember(p) == nil {
			c.byPool[p] = index
		}
	}
	return index
}

// VolumesOn returns a pool's volumes, with those in the trash, in no order.
func (c *Catalog) VolumesOn(p *pools.Pool) []*Volume { return members(c, c.index(p).volumes) }

// SnapshotsOn returns a pool's snapshots, in no order.
func (c *Catalog) SnapshotsOn(p *pools.Pool) []*Snapshot { return members(c, c.index(p).snapshots) }

// TrashOn returns the volumes in a pool's trash, the oldest first.
func (c *Catalog) TrashOn(p *pools.Pool) []*Volume {
	index := c.index(p)
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.SortedFunc(maps.Keys(index.trash), byDeletionLocked)
}

// CountLiveOn returns the number of a pool's volumes outside the trash.
func (c *Catalog) CountLiveOn(p *pools.Pool) int {
	index := c.index(p)
	c.mu.RLock()
	defer c.mu.RUnlock()
	return len(index.volumes) - len(index.trash)
}

// HasProject reports whether a volume has this quota project ID. It looks at every pool, because two pools on one
// filesystem may have been given ranges that overlap.
func (c *Catalog) HasProject(id uint32) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, index := range c.byPool {
		if _, taken := index.projects[id]; taken {
			return true
		}
	}
	return false
}

// ForgetPool calls remove under the commit lock. If that succeeds, it has deleted the pool's rows from the inventory,
// and ForgetPool drops them from memory. It returns the dropped volumes.
func (c *Catalog) ForgetPool(p *pools.Pool, remove func(pools.Holdings) error) ([]*Volume, error) {
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	volumes, snapshots := c.VolumesOn(p), c.SnapshotsOn(p)
	live := slices.DeleteFunc(slices.Clone(volumes), func(v *Volume) bool { return v.Record().Trashed() })
	if err := remove(pools.Holdings{Volumes: Names(live), Snapshots: len(snapshots)}); err != nil {
		return nil, err
	}
	for _, v := range volumes {
		c.setVolume(v, nil)
	}
	for _, s := range snapshots {
		c.setSnapshot(s, nil)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.byPool, p)
	return volumes, nil
}

// BeginScan keeps the records of a pool from being deleted until end is called. Without that, a scan could find a
// directory, lose the race with its removal, and report it as unknown.
func (c *Catalog) BeginScan(p *pools.Pool) (end func()) {
	scan := &c.index(p).scanMu
	scan.Lock()
	return scan.Unlock
}
