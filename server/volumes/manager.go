// Package volumes owns the lifecycle of pools, volumes, snapshots, grants and nodes.
//
// The methods of [Manager] mirror those of api/client, and each error that they return is an [*api.Error].
//
// Every change takes the same three steps: it is recorded in the inventory, carried out on the pool, and
// published to the gateways. The record says what the pool still owes, so the last two steps are one
// function, settle, whether the change has just been asked for, or a crash or an absent pool has
// interrupted it. To follow a change, read update.go, then settle.go, then publish.go.
package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/events"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/inventory"
)

const defaultPoolName = "default"

// Config is what a Manager works with.
type Config struct {
	Inventory *inventory.DB
	Events    *events.Log
	Access    *access.Table

	DataDir string
	// DefaultPool is where a pool is made, or taken over, if the inventory has none. Empty means the
	// folder "pool" in DataDir.
	DefaultPool string
	TrashKeep   time.Duration

	// Host is where clients reach the volumes, unless a protocol has a host of its own.
	Host                        string
	ISCSIHost, NFSHost, SMBHost string
	ISCSIPort, NFSPort, SMBPort int // Zero if the listener is off.

	// Tests set these.
	now    func() time.Time
	timing *timing
	step   func(place, name string) error // Before each write; place is a pool's path, or "" for the inventory.
}

// timing holds how long a Manager waits.
type timing struct {
	startup    time.Duration // For the pools to open, before it starts without them.
	call       time.Duration // For a change, before it tells the caller to ask again.
	fence      time.Duration // For a client's requests to end.
	glance     time.Duration // For fresh figures of use, before it shows the last known.
	hung       time.Duration // For a pool's check, before it takes the pool for hung.
	checkEvery time.Duration
	tendEvery  time.Duration
}

var defaultTiming = timing{
	startup: 3 * time.Second, call: time.Minute, fence: 20 * time.Second, glance: 250 * time.Millisecond,
	hung: 15 * time.Second, checkEvery: 2 * time.Second, tendEvery: 5 * time.Second,
}

// Manager is the lifecycle. It is safe for concurrent use.
//
// Its locks are taken in this order: a volume's or a snapshot's turn, a site's surveying, writing, mu.
// Nothing that can wait for a pool is done under the last two.
type Manager struct {
	config     Config
	adding     turn // Bounds the calls of AddPool that wait for a path.
	complaints complaints

	writing sync.Mutex // Held from the checks of a change until memory agrees with the inventory.

	mu        sync.RWMutex // Guards the rest, and the fields of sites, volumes and snapshots that say so.
	closed    bool
	sites     map[string]*site
	volumes   map[store.ID]*volume
	byName    map[string]*volume // Those outside the trash.
	adopted   set[*volume]       // Those outside the trash.
	snapshots map[store.ID]*snapshot
	ofVolume  map[store.ID]map[string]*snapshot // By the volume's ID, and then by name.
	nodes     map[string]inventory.Node
}

type set[T comparable] map[T]struct{}

// put makes item a member, or not.
func (s set[T]) put(item T, member bool) {
	if member {
		s[item] = struct{}{}
	} else {
		delete(s, item)
	}
}

// Open reads the inventory, opens the pools, finishes or undoes what was interrupted, and publishes the
// volumes. It does not wait long for a pool: that one's volumes are unavailable until it answers.
func Open(ctx context.Context, config Config) (*Manager, error) {
	dataDir, err := filepath.Abs(config.DataDir)
	if err == nil {
		config.DataDir, err = filepath.EvalSymlinks(dataDir)
	}
	if err != nil {
		return nil, fmt.Errorf("the data folder: %w", err)
	}
	config.timing = cmp.Or(config.timing, &defaultTiming)
	if config.now == nil {
		config.now = time.Now
	}
	m := &Manager{
		config: config, adding: make(turn, maxPoolAdds),
		sites: map[string]*site{}, volumes: map[store.ID]*volume{}, byName: map[string]*volume{}, adopted: set[*volume]{},
		snapshots: map[store.ID]*snapshot{}, ofVolume: map[store.ID]map[string]*snapshot{}, nodes: map[string]inventory.Node{},
	}
	if err := m.load(); err != nil {
		return nil, err
	}
	sites := m.allSites()
	if len(sites) == 0 {
		return m, m.addDefaultPool(ctx)
	}
	for _, s := range sites {
		// A client that finds its volume unavailable waits; one that does not find it gives up.
		m.republish(s)
		m.start(s)
	}
	ctx, cancel := context.WithTimeout(ctx, config.timing.startup)
	defer cancel()
	for _, s := range sites {
		select {
		case <-s.started:
		case <-ctx.Done():
		}
	}
	return m, nil
}

func (m *Manager) load() error {
	rows, err := m.config.Inventory.Load()
	if err != nil {
		return err
	}
	for _, row := range rows.Pools {
		m.sites[row.Name] = newSite(row)
	}
	for _, row := range rows.Nodes {
		m.nodes[row.Name] = row
	}
	for _, row := range rows.Volumes {
		r, err := recordOf(row)
		if err != nil || m.sites[row.Pool] == nil {
			return m.config.Inventory.Damaged(fmt.Errorf("volume %.63q of pool %.63q: %w", row.Name, row.Pool, cmp.Or(err, errNoPool)))
		}
		v := newVolume(r.ID, m.sites[row.Pool])
		m.placeLocked(v, &r)
		v.site.unsettled.put(v, m.nextStepLocked(v) != nil)
	}
	for _, row := range rows.Snapshots {
		r, err := snapshotRecordOf(row)
		if err != nil || m.sites[row.Pool] == nil {
			return m.config.Inventory.Damaged(fmt.Errorf("snapshot %.63q of pool %.63q: %w", row.Name, row.Pool, cmp.Or(err, errNoPool)))
		}
		m.placeSnapshotLocked(newSnapshot(r.ID, m.sites[row.Pool]), &r)
	}
	return nil
}

var errNoPool = errors.New("there is no such pool")

func (m *Manager) addDefaultPool(ctx context.Context) error {
	path, err := filepath.Abs(cmp.Or(m.config.DefaultPool, filepath.Join(m.config.DataDir, "pool")))
	if err == nil {
		err = durable.MkdirAll(path, 0o711)
	}
	if err == nil {
		_, err = m.AddPool(ctx, api.AddPool{Name: defaultPoolName, Path: path})
	}
	if err != nil {
		return fmt.Errorf("making the first pool: %w", err)
	}
	return nil
}

// Close ends the copies that are under way, flushes and closes the volumes, and gives up the pools.
// Stop the gateways first. It waits until ctx ends, but not for a pool that hangs.
func (m *Manager) Close(ctx context.Context) error {
	m.writing.Lock() // So that no pool is half added.
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.writing.Unlock()
	sites := m.allSites()
	for _, s := range sites {
		m.retire(s, "the appliance is shutting down")
	}
	var failures []error
	for _, s := range sites {
		failures = append(failures, m.awaitRetirement(ctx, s))
	}
	return errors.Join(failures...)
}

// write changes the inventory. The caller holds writing.
func (m *Manager) write(change func(inventory.Records) error, rows inventory.Records) error {
	var err error
	if m.config.step != nil {
		err = m.config.step("", "record")
	}
	if err == nil {
		err = change(rows)
	}
	if err != nil {
		return inventoryError{err}
	}
	return nil
}

func (m *Manager) now() time.Time { return m.config.now().UTC() }
