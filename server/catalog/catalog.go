// Package catalog holds the records of all volumes and snapshots in memory, and keeps the inventory in step with them.
// It answers every look-up by name or ID, and it serialises commits, so that a rule that spans several records (a
// name is unique, a pool has space) can be checked and recorded in one step.
//
// It does no I/O on a pool. Locks are taken in this order: a volume's or a snapshot's Lock, a pool's scan lock, the
// commit lock, and then the catalog's own mutex. Nothing that can wait for a pool is done under the last two.
package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"stowage.dev/stowage/server/grants"
	"stowage.dev/stowage/server/nodes"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
)

// Listener is told of each change of a record, in order and under the commit lock. The record is nil when the volume
// or snapshot has left the catalog. A Listener must not block or commit.
type Listener interface {
	VolumeChanged(v *Volume, r *record.Volume)
	SnapshotChanged(s *Snapshot, r *record.Snapshot)
}

// Check is a precondition of a commit that a concurrent commit could make false. It runs under the commit lock, and
// must not block.
type Check func() error

// Config is what a Catalog works with.
type Config struct {
	Inventory inventory.Writer
	Pools     *pools.Set
	Nodes     *nodes.Registry
	Groups    grants.Groups
	Report    *report.Reporter
	Now       func() time.Time
	DataDir   string // No volume may expose it. It has no symlink in it.
	// SnapshotBytes returns what a snapshot counts against a quota. It must not block.
	SnapshotBytes func(*Snapshot) int64
}

// Catalog holds the volumes and snapshots. It is safe for concurrent use.
type Catalog struct {
	config    Config
	listeners []Listener

	commitMu sync.Mutex // Held from a commit's checks until memory agrees with the inventory.

	mu        sync.RWMutex // Guards the rest.
	volumes   map[store.ID]*Volume
	byName    map[string]*Volume // The volumes outside the trash.
	adopted   set[*Volume]       // The adopted volumes outside the trash.
	snapshots map[store.ID]*Snapshot
	ofVolume  map[store.ID]map[string]*Snapshot // By the volume's ID, and then by name.
	byPool    map[*pools.Pool]*poolIndex
}

// New returns an empty catalog.
func New(config Config) *Catalog {
	return &Catalog{
		config: config, volumes: map[store.ID]*Volume{}, byName: map[string]*Volume{}, adopted: set[*Volume]{},
		snapshots: map[store.ID]*Snapshot{}, ofVolume: map[store.ID]map[string]*Snapshot{},
		byPool: map[*pools.Pool]*poolIndex{},
	}
}

var errNoPool = errors.New("there is no such pool")

// Load fills the catalog from the inventory's rows, and tells the listeners of those and of all later changes. Call it
// once, before any other method. An error means that the inventory is damaged.
func (c *Catalog) Load(rows inventory.Records, listeners ...Listener) error {
	c.listeners = listeners
	for _, row := range rows.Volumes {
		r, err := record.DecodeVolume(row)
		p := c.config.Pools.Named(row.Pool)
		if err != nil || p == nil {
			return fmt.Errorf("volume %.63q of pool %.63q: %w", row.Name, row.Pool, cmp.Or(err, errNoPool))
		}
		c.setVolume(NewVolume(r.ID, p), &r)
	}
	for _, row := range rows.Snapshots {
		r, err := record.DecodeSnapshot(row)
		p := c.config.Pools.Named(row.Pool)
		if err != nil || p == nil {
			return fmt.Errorf("snapshot %.63q of pool %.63q: %w", row.Name, row.Pool, cmp.Or(err, errNoPool))
		}
		c.setSnapshot(NewSnapshot(r.ID, p), &r)
	}
	return nil
}

// checkLocked runs the checks of a commit to a pool. The caller holds commitMu.
func (c *Catalog) checkLocked(p *pools.Pool, checks []Check) error {
	for _, check := range checks {
		if err := check(); err != nil {
			return err
		}
	}
	return c.config.Pools.RequireMember(p)
}

// deleteRows deletes rows from the inventory, and then calls unlist. It waits for a scan of the pool to end.
func (c *Catalog) deleteRows(p *pools.Pool, rows inventory.Records, unlist func()) error {
	scan := &c.index(p).scanMu
	scan.RLock()
	defer scan.RUnlock()
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	if err := c.config.Pools.RequireMember(p); err != nil {
		return err
	}
	if err := c.config.Inventory.Delete(rows); err != nil {
		return report.FromInventory(err)
	}
	unlist()
	return nil
}

type set[T comparable] map[T]struct{}

// put adds or removes item.
func (s set[T]) put(item T, member bool) {
	if member {
		s[item] = struct{}{}
	} else {
		delete(s, item)
	}
}

// members returns a copy of a set that Catalog.mu guards.
func members[T comparable](c *Catalog, s set[T]) []T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Keys(s))
}
