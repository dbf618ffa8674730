// Package pools opens, monitors and owns the appliance's pools. It knows whether each pool is online, hung or
// offline, and it runs calls on a pool in such a way that a hung pool blocks neither their callers nor other pools.
//
// It does not know what a pool contains. It tells an [Observer] when a pool's state changes, and asks [Contents]
// before a pool is added or removed. store/pool owns a pool's layout on disk.
package pools

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/paging"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

// Observer is told of each pool's lifecycle events. Its methods may be called for different pools at the same time.
type Observer interface {
	// Added is called for a new pool, before Add returns.
	Added(p *Pool)
	// Verify is called when a pool has been opened, before anything is served from it. The pool stays offline if
	// Verify fails.
	Verify(p *Pool, onDisk *pool.Pool) error
	// StateChanged is called when a pool has come online or gone offline.
	StateChanged(p *Pool)
	// Retired is called when a pool takes no more work. The pool closes once its volumes have been closed.
	Retired(p *Pool)
	// VolumeFailed is called when a volume's read, write or sync has failed, or its manifest is damaged. It must not
	// block.
	VolumeFailed(volume store.ID, err error)
	// WaitForSpace is called when a write to a volume finds its pool full: see [store.SpaceWaiter].
	WaitForSpace(volume store.ID, bytes int64) bool
	// Reconcile starts each round of maintenance. Start-up waits for the first call.
	Reconcile(p *Pool)
	// Maintain is the rest of a round of maintenance.
	Maintain(p *Pool)
}

// Contents answers questions about what the pools hold.
type Contents interface {
	// WithPathUnshared calls do unless the new pool's path lies in a volume. No volume is adopted until do returns.
	WithPathUnshared(name, path string, do func() error) error
	// Forget calls remove with what the pool holds, and drops those records if remove succeeds. No record changes
	// meanwhile. It returns the names of the dropped volumes.
	Forget(p *Pool, remove func(Holdings) error) (volumes []string, err error)
	// RefreshSpace measures what has changed in the pools, as far as they answer quickly.
	RefreshSpace(ctx context.Context, pools ...*Pool)
	// Describe adds the volume count, the space and any warnings to a pool's view.
	Describe(p *Pool, view *api.Pool)
}

// Holdings is what a pool holds outside the trash.
type Holdings struct {
	Volumes   []string
	Snapshots int
}

// Timing holds the timeouts and intervals of the pools.
type Timing struct {
	Startup       time.Duration // How long Start waits for the pools to open.
	Call          time.Duration // How long a caller waits for a change before it is told to ask again.
	Close         time.Duration // How long Remove waits for the pool to close.
	Query         time.Duration // How long a listing waits for fresh figures before it shows the last known ones.
	Hung          time.Duration // How long a health check may take before the pool counts as hung.
	CheckEvery    time.Duration
	MaintainEvery time.Duration
}

// DefaultTiming is the timing outside tests.
var DefaultTiming = Timing{
	Startup: 3 * time.Second, Call: time.Minute, Close: 20 * time.Second, Query: 250 * time.Millisecond,
	Hung: 15 * time.Second, CheckEvery: 2 * time.Second, MaintainEvery: 5 * time.Second,
}

// Config is what a Set works with.
type Config struct {
	Inventory inventory.Writer
	Observer  Observer
	Contents  Contents
	Report    *report.Reporter
	Timing    Timing
	Failover  pool.Failover
	Caches    pool.CacheOptions
	// Step, if set, is called before each write to a pool, so that a test can fail or stall it.
	Step func(path, name string) error
}

// Set is the appliance's pools. It is safe for concurrent use.
type Set struct {
	config Config
	adding Lock // Bounds the calls of Add that wait for a path.

	changeMu sync.Mutex // Held from a change's checks until memory agrees with the inventory. Take it before mu.
	closed   bool       // Guarded by changeMu.

	mu    sync.RWMutex // Guards pools. No I/O is done under it.
	pools map[string]*Pool
}

// NewSet returns the pools that the inventory holds. They stay offline until [Set.Start].
func NewSet(config Config, rows []inventory.Pool) *Set {
	s := &Set{config: config, adding: make(Lock, maxConcurrentAdds), pools: map[string]*Pool{}}
	for _, row := range rows {
		s.pools[row.Name] = newPool(&s.config, row)
	}
	return s
}

// Start opens the pools, and waits for their first reconciliation. It does not wait long for a pool that is slow to
// answer: that pool stays offline until it does.
func (s *Set) Start(ctx context.Context) {
	all := s.All()
	for _, p := range all {
		p.start()
	}
	ctx, cancel := context.WithTimeout(ctx, s.config.Timing.Startup)
	defer cancel()
	for _, p := range all {
		select {
		case <-p.started:
		case <-ctx.Done():
		}
	}
}

// Close ends the work on each pool, and releases the pools. It waits until ctx ends, but not for a hung pool.
func (s *Set) Close(ctx context.Context) error {
	s.changeMu.Lock()
	s.closed = true
	s.changeMu.Unlock()
	all := s.All()
	for _, p := range all {
		p.retire("the appliance is shutting down")
	}
	var failures []error
	for _, p := range all {
		failures = append(failures, p.awaitClose(ctx))
	}
	return errors.Join(failures...)
}

// All returns the pools in order of name.
func (s *Set) All() []*Pool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.SortedFunc(maps.Values(s.pools), func(a, b *Pool) int { return cmp.Compare(a.name, b.name) })
}

// Named returns the pool with exactly this name, or nil.
func (s *Set) Named(name string) *Pool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.pools[name]
}

// Find returns the pool with this name or ID, or the default pool for "".
func (s *Set) Find(ref string) (*Pool, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	for _, p := range s.pools {
		row := p.Row()
		if ref == "" && row.IsDefault || strings.EqualFold(ref, row.Name) || strings.EqualFold(ref, row.ID) {
			return p, nil
		}
	}
	if ref == "" {
		return nil, api.Errorf(api.CodePrecondition, "there is no pool; add one with `stowage pool add NAME PATH`")
	}
	return nil, notFound(ref)
}

// RequireMember refuses work that has outlived the removal of its pool.
func (s *Set) RequireMember(p *Pool) error {
	if s.Named(p.name) != p {
		return notFound(p.name)
	}
	return nil
}

func notFound(ref string) error {
	return api.Errorf(api.CodeNotFound, "there is no pool %.70q; `stowage pool list` shows them", ref)
}

// List returns a page of pools.
func (s *Set) List(ctx context.Context, page api.Paging) (api.Page[api.Pool], error) {
	all := s.All()
	s.config.Contents.RefreshSpace(ctx, all...)
	return paging.Of(all, page, (*Pool).Name, (*Pool).view)
}

// Get returns a pool by its name or ID.
func (s *Set) Get(ctx context.Context, ref string) (api.Pool, error) {
	p, err := s.Find(ref)
	if err != nil {
		return api.Pool{}, err
	}
	s.config.Contents.RefreshSpace(ctx, p)
	return p.view(), nil
}
