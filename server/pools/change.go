package pools

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize/english"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

// The range of a pool's overcommit ratio.
const (
	MinOvercommit = 0.01
	MaxOvercommit = 100
)

const (
	maxPools          = 64
	maxConcurrentAdds = 8
)

func checkOvercommit(overcommit float64) error {
	if overcommit >= MinOvercommit && overcommit <= MaxOvercommit {
		return nil
	}
	return report.Invalid("overcommit", "a pool cannot provision %v times its capacity; give %v to %v, where 1 "+
		"provisions no more than there is", overcommit, MinOvercommit, MaxOvercommit)
}

// Add makes a directory a pool, or takes over the pool that is there. The first pool becomes the default. Given the
// name of an offline pool and the path that it has moved to, Add records the new path.
func (s *Set) Add(ctx context.Context, request api.AddPool) (api.Pool, error) {
	view, _, err := s.AddWithOutcome(ctx, request)
	return view, err
}

// Outcome says what adding a pool did. It reads after "the pool was".
type Outcome string

// The outcomes of adding a pool.
const (
	Created   Outcome = "created"
	TakenOver Outcome = "taken over"
	Moved     Outcome = "found at its new path"
	Unchanged Outcome = "added before"
)

// AddWithOutcome is [Set.Add], and also says what it did.
func (s *Set) AddWithOutcome(ctx context.Context, request api.AddPool) (api.Pool, Outcome, error) {
	var err error
	if request.Name, err = api.CleanName("pool", "name", request.Name); err != nil {
		return api.Pool{}, "", err
	}
	if err := checkOvercommit(cmp.Or(request.Overcommit, 1)); err != nil {
		return api.Pool{}, "", err
	}
	// The path may hang before there is a pool to run the call on, so the call runs on a placeholder.
	placeholder := newPool(&s.config, inventory.Pool{Name: request.Name})
	about := report.Subject{Title: placeholder.Subject().Title}
	var outcome Outcome // Read only if the call has ended without an error.
	err = placeholder.Run(ctx, s.adding, about, func(ctx context.Context) error {
		var err error
		outcome, err = s.add(ctx, request)
		return s.config.Report.ExplainAt(ctx, about, "path", err)
	})
	if err != nil {
		return api.Pool{}, "", err
	}
	view, err := s.viewAdded(ctx, request.Name)
	return view, outcome, err
}

// viewAdded is Get for a pool that has just been added. The pool is about to be used, so an empty one also gets the
// warnings that are otherwise left out until it is.
func (s *Set) viewAdded(ctx context.Context, name string) (api.Pool, error) {
	view, err := s.Get(ctx, name)
	p := s.Named(name)
	if err != nil || p == nil || view.Volumes > 0 {
		return view, err
	}
	if onDisk, _ := p.LastOpened(); onDisk != nil {
		for _, warning := range onDisk.Info().Warnings() {
			if !slices.Contains(view.Warnings, warning) {
				view.Warnings = append(view.Warnings, warning)
			}
		}
	}
	return view, nil
}

func (s *Set) add(ctx context.Context, request api.AddPool) (Outcome, error) {
	row := inventory.Pool{Name: request.Name, Path: request.Path, Overcommit: cmp.Or(request.Overcommit, 1)}
	if resolved, err := filepath.EvalSymlinks(request.Path); err == nil { // Otherwise pool.Add reports the bad path.
		row.Path = resolved
	}
	if p := s.Named(row.Name); p != nil {
		return s.addAgain(ctx, p, row.Path, request.Overcommit)
	}
	// Check before anything is written to the directory, and again when the pool is recorded.
	if err := s.ifAddable(row, func() error { return nil }); err != nil {
		return "", err
	}
	var projects *pool.ProjectRange
	if request.Projects != nil {
		projects = &pool.ProjectRange{First: request.Projects.First, Last: request.Projects.Last}
	}
	onDisk, err := pool.Add(s.config.storeOptions(row.Path), projects)
	if err != nil {
		return "", err
	}
	row.ID, row.Epoch = onDisk.ID().String(), onDisk.Epochs.Current().Number
	p := newPool(&s.config, row)
	p.store, p.down = onDisk, ""
	if _, err = onDisk.Space(); err == nil {
		err = s.ifAddable(row, func() error { return s.recordLocked(p) })
	}
	if err != nil {
		_ = onDisk.Close() // The marker stays, and a second call takes the pool over.
		return "", err
	}
	s.config.Observer.Added(p)
	how := Created
	if onDisk.Info().TakenOver {
		how = TakenOver
	}
	s.config.Report.Info(ctx, p.Subject(), "pool.added", "was %s at %q, on %s", how, row.Path, onDisk.Info().Filesystem)
	return how, nil
}

// addAgain answers a request to add a pool under the name that p has.
func (s *Set) addAgain(ctx context.Context, p *Pool, path string, overcommit float64) (Outcome, error) {
	p.mu.RLock()
	row, offline := p.row, p.down != ""
	p.mu.RUnlock()
	taken := api.Errorf(api.CodeAlreadyExists,
		"pool %q exists already, at %q with an overcommit of %v; choose another "+
			"name, or remove that pool first", p.name, row.Path, row.Overcommit).At("name")
	switch {
	case overcommit != 0 && overcommit != row.Overcommit:
		return "", taken
	case path == row.Path:
		return Unchanged, p.Err()
	case !offline || !filepath.IsAbs(path):
		return "", taken
	}
	moved, err := pool.Open(s.config.storeOptions(path), p.id)
	if err != nil {
		return "", taken
	}
	if err := moved.Close(); err != nil {
		return "", err
	}
	err = s.editRows(func(other *Pool, row *inventory.Pool) {
		if other == p {
			row.Path = path
		}
	})
	if err != nil {
		return "", err
	}
	s.config.Report.Info(ctx, p.Subject(), "pool.changed", "has moved to %q", path)
	p.CheckSoon()
	return Moved, nil
}

// ifAddable calls do under changeMu, unless the new pool conflicts with another pool or with a volume.
func (s *Set) ifAddable(row inventory.Pool, do func() error) error {
	return s.config.Contents.WithPathUnshared(row.Name, row.Path, func() error {
		s.changeMu.Lock()
		defer s.changeMu.Unlock()
		if s.closed {
			return api.Errorf(api.CodeUnavailable,
				"pool %q: the appliance is shutting down; try again when it is back", row.Name)
		}
		all := s.All()
		if len(all) >= maxPools {
			return api.Errorf(api.CodeTooLarge,
				"pool %q: the appliance has %d pools, which is its limit; remove one", row.Name, maxPools)
		}
		for _, p := range all {
			if other := p.Row(); other.Name == row.Name || other.Path == row.Path || other.ID == row.ID {
				return api.Errorf(api.CodeAlreadyExists, "pool %q: the appliance has that pool already, as %q at %q; "+
					"use it under that name, or remove it first", row.Name, other.Name, other.Path)
			}
		}
		return do()
	})
}

// recordLocked saves a new pool and starts it. The caller holds changeMu.
func (s *Set) recordLocked(p *Pool) error {
	p.row.IsDefault = len(s.All()) == 0
	if err := s.config.Inventory.Save(inventory.Records{Pools: []inventory.Pool{p.row}}); err != nil {
		return report.FromInventory(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pools[p.name] = p
	p.start()
	return nil
}

// editRows applies edit to the row of each pool, and saves them all in one transaction.
func (s *Set) editRows(edit func(*Pool, *inventory.Pool)) error {
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	all := s.All()
	rows := make([]inventory.Pool, len(all))
	for i, p := range all {
		rows[i] = p.Row()
		edit(p, &rows[i])
	}
	if err := s.config.Inventory.Save(inventory.Records{Pools: rows}); err != nil {
		return report.FromInventory(err)
	}
	s.mu.Lock() // So that Find never sees the default flag halfway between two pools.
	defer s.mu.Unlock()
	for i, p := range all {
		p.mu.Lock()
		p.row = rows[i]
		p.mu.Unlock()
	}
	return nil
}

// RecordEpoch records that the inventory is up to date for this epoch of a pool.
func (s *Set) RecordEpoch(p *Pool, epoch int64) error {
	return s.editRows(func(other *Pool, row *inventory.Pool) {
		if other == p {
			row.Epoch = epoch
		}
	})
}

// Update makes a pool the default, or changes its overcommit ratio.
func (s *Set) Update(ctx context.Context, ref string, request api.UpdatePool) (api.Pool, error) {
	p, err := s.Find(ref)
	if err != nil {
		return api.Pool{}, err
	}
	if request.Overcommit != nil {
		if err := checkOvercommit(*request.Overcommit); err != nil {
			return api.Pool{}, err
		}
	}
	err = s.editRows(func(other *Pool, row *inventory.Pool) {
		if request.Default {
			row.IsDefault = other == p
		}
		if other == p && request.Overcommit != nil {
			row.Overcommit = *request.Overcommit
		}
	})
	if err != nil {
		return api.Pool{}, s.config.Report.Explain(ctx, p.Subject(), err)
	}
	if request.Default {
		s.config.Report.Info(ctx, p.Subject(), "pool.changed", "is now the default")
	}
	if request.Overcommit != nil {
		s.config.Report.Info(ctx, p.Subject(), "pool.changed", "may provision %v times its capacity",
			*request.Overcommit)
	}
	return s.Get(ctx, p.name)
}

// Remove forgets a pool, and deletes no data. It refuses a pool that holds volumes or snapshots, unless the pool
// cannot be opened: that is how an administrator gets rid of a pool whose disk is gone for good.
func (s *Set) Remove(ctx context.Context, ref string) error {
	p, err := s.Find(ref)
	if err != nil {
		return err
	}
	forgotten, err := s.config.Contents.Forget(p, func(holds Holdings) error { return s.remove(p, holds) })
	if err != nil {
		return s.config.Report.Explain(ctx, p.Subject(), err)
	}
	p.retire("it has been removed")
	if len(forgotten) == 0 {
		s.config.Report.Info(ctx, p.Subject(), "pool.removed", "was removed")
	} else {
		s.config.Report.Warn(ctx, p.Subject(), "pool.removed", "was removed, with the records of %s; their data is "+
			"untouched, and `stowage pool add` and `stowage recover` bring them back", report.FirstFew(forgotten))
	}
	ctx, cancel := context.WithTimeout(ctx, s.config.Timing.Close)
	defer cancel()
	_ = p.awaitClose(ctx) // The wait lets the pool be added again at once. It is removed either way.
	return nil
}

// CheckNotNeededAsDefault refuses the removal of the default pool while there are others.
func (s *Set) CheckNotNeededAsDefault(name string) error {
	if p := s.Named(name); p != nil && p.Row().IsDefault && len(s.All()) > 1 {
		return api.Errorf(api.CodePrecondition,
			"pool %q is the default; choose another first, with `stowage pool set-default`", name)
	}
	return nil
}

func (s *Set) remove(p *Pool, holds Holdings) error {
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	if err := s.RequireMember(p); err != nil {
		return err
	}
	p.mu.RLock()
	gone := p.down != "" && p.down != beingOpened
	p.mu.RUnlock()
	switch {
	case !gone && len(holds.Volumes) > 0:
		return api.Errorf(api.CodeInUse,
			"pool %q holds volumes (%s); delete them first", p.name, report.FirstFew(holds.Volumes))
	case !gone && holds.Snapshots > 0:
		return api.Errorf(api.CodeInUse, "pool %q holds %s; delete them first", p.name,
			english.Plural(holds.Snapshots, "snapshot", ""))
	}
	if err := s.CheckNotNeededAsDefault(p.name); err != nil {
		return err
	}
	if err := s.config.Inventory.Delete(inventory.Records{Pools: []inventory.Pool{{Name: p.name}}}); err != nil {
		return report.FromInventory(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.pools, p.name)
	return nil
}
