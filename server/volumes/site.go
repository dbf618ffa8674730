package volumes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

const (
	hungProblem = "does not answer; check its disk or its servers, and it comes back by itself"
	beingOpened = "it is being opened"
)

// site is a pool as the inventory knows it, whether or not it can be reached. Two goroutines look after
// it: a watcher (watch.go) and a tender (tend.go).
type site struct {
	name string
	id   store.ID

	life      context.Context // Ends when the site is retired.
	end       context.CancelFunc
	work      sync.WaitGroup // Calls, copies, open volumes and the tender: all that must end before the pool closes.
	started   chan struct{}  // Closed when the first try to open and settle it has ended.
	closed    chan struct{}  // Closed when the pool has been given up.
	checkNow  chan struct{}
	tendNow   chan struct{}
	glancing  turn // Bounds the readers that wait for fresh figures.
	givingWay turn
	scanning  turn
	surveying sync.RWMutex // Keeps rows from being removed while the pool's contents are compared with them.

	// Guarded by Manager.mu.
	row      inventory.Pool
	pool     *pool.Pool    // The one last opened, or nil.
	down     string        // Why pool is closed or nil.
	hung     bool          // Its check has not returned.
	hangs    chan struct{} // Closed and replaced when hung is set.
	retired  string        // Why it takes no more work.
	calls    int
	copies   int
	space    pool.Space
	fullness int      // The highest of fullnessMarks that it has passed, or zero.
	survey   []string // Where the pool's contents and the inventory differ.
	sums     sums
	freeing  freeing

	volumes    set[*volume]
	trash      set[*volume]
	unsettled  set[*volume] // For the tender to settle.
	unmeasured set[*volume] // Their use may differ from what is known.
	projects   set[uint32]

	snapshots          set[*snapshot]
	unsettledSnapshots set[*snapshot]
}

func newSite(row inventory.Pool) *site {
	id, _ := store.ParseID(row.ID) // One that makes no sense matches no marker.
	life, end := context.WithCancel(context.Background())
	return &site{
		name: row.Name, id: id, life: life, end: end, started: make(chan struct{}), closed: make(chan struct{}),
		checkNow: make(chan struct{}, 1), tendNow: make(chan struct{}, 1), glancing: make(turn, maxGlances),
		givingWay: make(turn, 1), scanning: make(turn, 1),
		row: row, down: beingOpened, hangs: make(chan struct{}),
		volumes: set[*volume]{}, trash: set[*volume]{}, unsettled: set[*volume]{}, unmeasured: set[*volume]{},
		projects: set[uint32]{}, snapshots: set[*snapshot]{}, unsettledSnapshots: set[*snapshot]{},
	}
}

func (s *site) subject() subject { return subject{title: fmt.Sprintf("pool %q", s.name), site: s} }

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// outageLocked says why the pool is not open, or returns "".
func (s *site) outageLocked() string {
	if problem := cmp.Or(s.retired, s.down); problem != "" {
		return problem
	}
	if err := s.pool.Err(); err != nil {
		return err.Error()
	}
	return ""
}

// problemLocked says why no new work may start on the pool, or returns "".
func (s *site) problemLocked() string {
	if s.hung {
		return "it " + hungProblem
	}
	return s.outageLocked()
}

func (s *site) offlineError(problem string) error {
	return api.Errorf(api.CodeUnavailable, "pool %q is offline: %s", s.name, problem)
}

// online returns a site's pool, if it can be used.
func (m *Manager) online(s *site) (*pool.Pool, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if problem := s.problemLocked(); problem != "" {
		return nil, s.offlineError(problem)
	}
	return s.pool, nil
}

// hangOf returns a channel that is closed when a site, which may be nil, next hangs, and whether it does now.
func (m *Manager) hangOf(s *site) (next <-chan struct{}, hung bool) {
	if s == nil {
		return nil, false
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	return s.hangs, s.hung
}

// requireSiteLocked refuses work that outlived the removal of its pool.
func (m *Manager) requireSiteLocked(s *site) error {
	if m.sites[s.name] != s {
		return poolNotFound(s.name)
	}
	return nil
}

// allSites returns the sites in order of name.
func (m *Manager) allSites() []*site {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.SortedFunc(maps.Values(m.sites), func(a, b *site) int { return cmp.Compare(a.name, b.name) })
}

// findSite takes a name or an ID, or "" for the default pool.
func (m *Manager) findSite(ref string) (*site, *api.Error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, s := range m.sites {
		if ref == "" && s.row.IsDefault || strings.EqualFold(ref, s.name) || strings.EqualFold(ref, s.row.ID) {
			return s, nil
		}
	}
	if ref == "" {
		return nil, api.Errorf(api.CodePrecondition, "there is no pool; add one with `stowage pool add NAME PATH`")
	}
	return nil, poolNotFound(ref)
}

// members returns a copy of a set that Manager.mu guards.
func members[T comparable](m *Manager, s set[T]) []T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Keys(s))
}
