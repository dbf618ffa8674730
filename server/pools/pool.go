package pools

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

const (
	// HungProblem follows the name of a pool or a path that does not answer.
	HungProblem = "does not answer; check its disk or its servers, and that its filesystem is not frozen " +
		"(`fsfreeze --unfreeze`). It comes back by itself"
	beingOpened = "it is being opened"
)

// Pool is the state of one pool, whether or not its filesystem can be reached. Two goroutines look after it: a
// monitor that checks its health, and a maintenance loop. Its methods are safe for concurrent use.
type Pool struct {
	config *Config
	name   string
	id     store.ID

	ctx         context.Context // Ends when the pool is retired.
	cancel      context.CancelFunc
	work        sync.WaitGroup // Calls, jobs, open volumes and maintenance: all that must end before the pool closes.
	checked     chan struct{}  // Closed when the first health check has ended.
	started     chan struct{}  // Closed when the first attempt to open and reconcile the pool has ended.
	closed      chan struct{}  // Closed when the pool has been released.
	checkNow    chan struct{}
	maintainNow chan struct{}
	queries     Lock // Bounds the listings that wait for fresh figures.

	mu      sync.RWMutex // Guards the rest. No I/O is done under it.
	row     inventory.Pool
	store   *pool.Pool    // The one that was last opened, or nil.
	down    string        // Why store is closed or nil.
	hung    bool          // A health check is overdue.
	hangs   chan struct{} // Closed and replaced when hung is set.
	retired string        // Why the pool takes no more work.
	calls   int
}

func newPool(config *Config, row inventory.Pool) *Pool {
	id, _ := store.ParseID(row.ID) // A damaged ID matches no marker, so the pool stays offline.
	ctx, cancel := context.WithCancel(context.Background())
	return &Pool{
		config: config, name: row.Name, id: id, ctx: ctx, cancel: cancel,
		checked: make(chan struct{}), started: make(chan struct{}), closed: make(chan struct{}),
		checkNow: make(chan struct{}, 1), maintainNow: make(chan struct{}, 1), queries: make(Lock, maxQueries),
		row: row, down: beingOpened, hangs: make(chan struct{}),
	}
}

// Name returns the pool's name, which never changes.
func (p *Pool) Name() string { return p.name }

// Subject names the pool in errors and events.
func (p *Pool) Subject() report.Subject {
	return report.Subject{Title: fmt.Sprintf("pool %q", p.name), Pool: p.name}
}

// Row returns the pool's settings.
func (p *Pool) Row() inventory.Pool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.row
}

// Context ends when the pool is removed or the appliance stops.
func (p *Pool) Context() context.Context { return p.ctx }

// Go runs work in the background, and keeps the pool open until it returns. The caller must itself be keeping the
// pool open, as the work of [Pool.Run] and the maintenance loop are.
func (p *Pool) Go(work func()) { p.work.Go(work) }

// Acquire returns the pool on disk, and keeps it open until [Pool.Release]. It fails at once if the pool is offline
// or hung.
func (p *Pool) Acquire() (*pool.Pool, error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if err := p.offlineError(p.problemLocked()); err != nil {
		return nil, err
	}
	p.work.Add(1)
	return p.store, nil
}

// Retain is [Pool.Acquire] for a caller that is keeping the pool open already, and cannot fail.
func (p *Pool) Retain() { p.work.Add(1) }

// Release undoes one [Pool.Acquire] or [Pool.Retain].
func (p *Pool) Release() { p.work.Done() }

// Online returns the pool on disk, if new work may start on it.
func (p *Pool) Online() (*pool.Pool, error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if err := p.offlineError(p.problemLocked()); err != nil {
		return nil, err
	}
	return p.store, nil
}

// Err says why no new work may start on the pool: it is offline or hung. It returns nil for a healthy pool.
func (p *Pool) Err() error {
	_, err := p.Online()
	return err
}

// LastOpened returns the pool on disk that was last opened, or nil, and why it is offline if it is. A hung pool does
// not count as offline here.
func (p *Pool) LastOpened() (last *pool.Pool, offline error) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.store, p.offlineError(p.outageLocked())
}

// outageLocked says why the pool is not open, or returns "".
func (p *Pool) outageLocked() string {
	if problem := cmp.Or(p.retired, p.down); problem != "" {
		return problem
	}
	if err := p.store.Err(); err != nil {
		return err.Error()
	}
	return ""
}

// problemLocked says why no new work may start on the pool, or returns "".
func (p *Pool) problemLocked() string {
	if p.hung {
		return "it " + HungProblem
	}
	return p.outageLocked()
}

// offlineError returns nil if there is no problem.
func (p *Pool) offlineError(problem string) error {
	if problem == "" {
		return nil
	}
	return api.Errorf(api.CodeUnavailable, "pool %q is offline: %s", p.name, problem)
}

func (p *Pool) view() api.Pool {
	p.mu.RLock()
	onDisk := p.store
	view := api.Pool{
		ID: p.row.ID, Name: p.name, Path: p.row.Path, Default: p.row.IsDefault, Overcommit: p.row.Overcommit,
		State: api.PoolOnline, Problem: p.problemLocked(),
	}
	p.mu.RUnlock()
	if view.Problem != "" {
		view.State = api.PoolOffline
	}
	if onDisk != nil {
		describeFilesystem(onDisk.Info(), &view)
	}
	p.config.Contents.Describe(p, &view)
	return view
}

func describeFilesystem(info pool.Info, view *api.Pool) {
	view.Filesystem = info.Filesystem
	view.Abilities = api.Abilities{
		Reflinks: info.Capabilities.Reflink, HolePunching: info.Capabilities.PunchHole,
		Xattrs: info.Capabilities.Xattrs,
		Locks:  info.Capabilities.Locks, KernelHandles: info.Capabilities.KernelHandles, SizeMethod: api.SizeByCounting,
	}
	if info.Capabilities.ProjectQuota {
		view.Abilities.SizeMethod = api.SizeByQuota
	}
	if info.Lustre != nil {
		view.Lustre = &api.LustrePool{MGS: info.Lustre.MGS, FSName: info.Lustre.FSName}
	}
}
