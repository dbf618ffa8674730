package volumes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

// Pools returns a page of pools.
func (m *Manager) Pools(ctx context.Context, paging api.Paging) (api.Page[api.Pool], error) {
	sites := m.allSites()
	m.freshenSpace(ctx, sites...)
	return pageOf(sites, paging, func(s *site) string { return s.name }, m.viewPool)
}

// Pool returns a pool.
func (m *Manager) Pool(ctx context.Context, ref string) (api.Pool, error) {
	s, err := m.findSite(ref)
	if err != nil {
		return api.Pool{}, err
	}
	m.freshenSpace(ctx, s)
	return m.viewPool(s), nil
}

func (m *Manager) freshenSpace(ctx context.Context, sites ...*site) {
	m.glance(ctx, sites, func(ctx context.Context, s *site, p *pool.Pool) {
		m.measureEach(ctx, p, members(m, s.unmeasured))
		_ = m.readSpace(s, p) // The watcher reports a pool that fails.
	})
}

func (m *Manager) viewPool(s *site) api.Pool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	view := api.Pool{
		ID: s.row.ID, Name: s.name, Path: s.row.Path, Default: s.row.IsDefault, State: api.PoolOnline, Problem: s.problemLocked(),
		Overcommit: s.row.Overcommit, Volumes: len(s.volumes) - len(s.trash), Space: s.spaceLocked(),
	}
	if view.Problem != "" {
		view.State = api.PoolOffline
	}
	if s.pool == nil {
		return view
	}
	info := s.pool.Info()
	view.Filesystem, view.Warnings = info.Filesystem, info.Warnings()
	for _, finding := range s.survey {
		view.Warnings = append(view.Warnings, "it "+finding)
	}
	view.Abilities = api.Abilities{
		Reflinks: info.Abilities.Reflink, HolePunching: info.Abilities.PunchHole, Xattrs: info.Abilities.Xattrs,
		Locks: info.Abilities.Locks, KernelHandles: info.Abilities.KernelHandles, SizeMethod: api.SizeByCounting,
	}
	if info.Abilities.ProjectQuota {
		view.Abilities.SizeMethod = api.SizeByQuota
	}
	if info.Lustre != nil {
		view.Lustre = &api.LustrePool{MGS: info.Lustre.MGS, FSName: info.Lustre.FSName}
	}
	return view
}

func checkOvercommit(overcommit float64) error {
	if overcommit >= minOvercommit && overcommit <= maxOvercommit {
		return nil
	}
	return invalid("overcommit", "a pool cannot promise %v times its room; give %v to %v, where 1 promises no more than there is",
		overcommit, minOvercommit, maxOvercommit)
}

// AddPool makes a directory a pool, or takes over the pool that is there. The first pool is the default.
// Given the name of a pool that is offline and the place that it has moved to, it follows it.
func (m *Manager) AddPool(ctx context.Context, request api.AddPool) (api.Pool, error) {
	var err error
	if request.Name, err = api.CleanName("pool", "name", request.Name); err != nil {
		return api.Pool{}, err
	}
	if err := checkOvercommit(cmp.Or(request.Overcommit, 1)); err != nil {
		return api.Pool{}, err
	}
	about := subject{title: fmt.Sprintf("pool %q", request.Name)}
	err = m.run(ctx, m.adding, about, func(ctx context.Context) error { return m.blame(ctx, about, "path", m.addPool(ctx, request)) })
	if err != nil {
		return api.Pool{}, err
	}
	return m.Pool(ctx, request.Name)
}

func (m *Manager) addPool(ctx context.Context, request api.AddPool) error {
	row := inventory.Pool{Name: request.Name, Path: request.Path, Overcommit: cmp.Or(request.Overcommit, 1)}
	if resolved, err := filepath.EvalSymlinks(request.Path); err == nil { // Else the pool says what is wrong with it.
		row.Path = resolved
	}
	if s, _ := m.findSite(row.Name); s != nil {
		return m.addAgain(ctx, s, row.Path, request.Overcommit)
	}
	if err := m.check(func() error { return m.checkPoolLocked(row) }); err != nil {
		return err
	}
	var projects *pool.ProjectRange
	if request.Projects != nil {
		projects = &pool.ProjectRange{First: request.Projects.First, Last: request.Projects.Last}
	}
	p, err := pool.Add(m.poolOptions(row.Path), projects)
	if err != nil {
		return err
	}
	row.ID = p.ID().String()
	s := newSite(row)
	s.pool, s.down = p, ""
	if err = m.readSpace(s, p); err == nil {
		m.surveySite(s, p)
		err = m.commitNewPool(s)
	}
	if err != nil {
		_ = p.Close() // The marker stays, and a second call takes the pool over.
		return err
	}
	how := "made"
	if p.Info().TakenOver {
		how = "taken over"
	}
	m.note(ctx, s.subject(), "pool.added", "was %s at %q, on %s", how, row.Path, p.Info().Filesystem)
	return nil
}

// addAgain answers a request for the name that s has.
func (m *Manager) addAgain(ctx context.Context, s *site, path string, overcommit float64) error {
	m.mu.RLock()
	row, away := s.row, s.down != ""
	m.mu.RUnlock()
	taken := api.Errorf(api.CodeAlreadyExists, "pool %q exists already, at %q with an overcommit of %v; choose another name, "+
		"or remove that pool first", s.name, row.Path, row.Overcommit).At("name")
	switch {
	case overcommit != 0 && overcommit != row.Overcommit:
		return taken
	case path == row.Path:
		_, err := m.online(s)
		return err
	case !away || !filepath.IsAbs(path):
		return taken
	}
	moved, err := pool.Open(m.poolOptions(path), s.id)
	if err != nil {
		return taken
	}
	if err := moved.Close(); err != nil {
		return err
	}
	if err := m.commitPools(func(other *site, row *inventory.Pool) {
		if other == s {
			row.Path = path
		}
	}); err != nil {
		return err
	}
	m.note(ctx, s.subject(), "pool.changed", "has moved to %q", path)
	nudge(s.checkNow)
	return nil
}

func (m *Manager) checkPoolLocked(row inventory.Pool) error {
	if m.closed {
		return api.Errorf(api.CodeUnavailable, "pool %q: the appliance is shutting down; repeat this when it is back", row.Name)
	}
	if len(m.sites) >= maxPools {
		return api.Errorf(api.CodeTooLarge, "pool %q: the appliance has %d pools, which is its limit; remove one", row.Name, maxPools)
	}
	for _, s := range m.sites {
		if s.name == row.Name || s.row.Path == row.Path || s.row.ID == row.ID {
			return api.Errorf(api.CodeAlreadyExists, "pool %q: the appliance has that one already, as %q at %q; use it under that name, "+
				"or remove it first", row.Name, s.name, s.row.Path)
		}
	}
	for v := range m.adopted {
		if r := v.record.Load(); pool.Within(row.Path, r.AdoptedPath) {
			return api.Errorf(api.CodeInUse, "pool %q: %q lies in volume %q, whose clients could read it; choose a place outside", row.Name, row.Path, r.Name)
		}
	}
	return nil
}

func (m *Manager) commitNewPool(s *site) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	if err := m.check(func() error { return m.checkPoolLocked(s.row) }); err != nil {
		return err
	}
	s.row.IsDefault = len(m.allSites()) == 0
	if err := m.write(m.config.Inventory.Save, inventory.Records{Pools: []inventory.Pool{s.row}}); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sites[s.name] = s
	m.start(s)
	return nil
}

// commitPools records the rows of all pools as edit leaves them.
func (m *Manager) commitPools(edit func(*site, *inventory.Pool)) error {
	m.writing.Lock()
	defer m.writing.Unlock()
	sites := m.allSites()
	rows := make([]inventory.Pool, len(sites))
	for i, s := range sites {
		rows[i] = s.row // It changes only under writing.
		edit(s, &rows[i])
	}
	if err := m.write(m.config.Inventory.Save, inventory.Records{Pools: rows}); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, s := range sites {
		s.row = rows[i]
	}
	return nil
}

// UpdatePool makes a pool the default, or changes its overcommit.
func (m *Manager) UpdatePool(ctx context.Context, ref string, request api.UpdatePool) (api.Pool, error) {
	s, problem := m.findSite(ref)
	if problem != nil {
		return api.Pool{}, problem
	}
	if request.Overcommit != nil {
		if err := checkOvercommit(*request.Overcommit); err != nil {
			return api.Pool{}, err
		}
	}
	err := m.commitPools(func(other *site, row *inventory.Pool) {
		if request.Default {
			row.IsDefault = other == s
		}
		if other == s && request.Overcommit != nil {
			row.Overcommit = *request.Overcommit
		}
	})
	if err != nil {
		return api.Pool{}, m.explain(ctx, s.subject(), err)
	}
	if request.Default {
		m.note(ctx, s.subject(), "pool.changed", "is the default")
	}
	if request.Overcommit != nil {
		m.note(ctx, s.subject(), "pool.changed", "may promise %v times its room", *request.Overcommit)
	}
	return m.Pool(ctx, s.name)
}

// RemovePool forgets a pool, and deletes no data. It refuses one that holds volumes or snapshots, unless
// it cannot be opened: that is the way out when a disk is gone for good.
func (m *Manager) RemovePool(ctx context.Context, ref string) error {
	s, problem := m.findSite(ref)
	if problem != nil {
		return problem
	}
	forgotten, err := m.forgetPool(s)
	if err != nil {
		return m.explain(ctx, s.subject(), err)
	}
	m.retire(s, "it has been removed")
	m.publishAll(forgotten)
	if len(forgotten) == 0 {
		m.note(ctx, s.subject(), "pool.removed", "was removed")
	} else {
		m.warn(ctx, s.subject(), "pool.removed", "was removed, with the records of %s; their data is untouched, and "+
			"`stowage pool add` and `stowage recover` bring them back", someOf(namesOf(forgotten)))
	}
	ctx, cancel := context.WithTimeout(ctx, m.config.timing.fence)
	defer cancel()
	_ = m.awaitRetirement(ctx, s) // So that it can be added again at once. It is forgotten either way.
	return nil
}

func (m *Manager) forgetPool(s *site) ([]*volume, error) {
	m.writing.Lock()
	defer m.writing.Unlock()
	err := m.check(func() error { return m.requireSiteLocked(s) }, func() error {
		live := slices.DeleteFunc(slices.Collect(maps.Keys(s.volumes)), func(v *volume) bool { return v.record.Load().trashed() })
		switch gone := s.down != "" && s.down != beingOpened; {
		case !gone && len(live) > 0:
			return api.Errorf(api.CodeInUse, "pool %q holds volumes (%s); delete them first", s.name, someOf(namesOf(live)))
		case !gone && len(s.snapshots) > 0:
			return api.Errorf(api.CodeInUse, "pool %q holds %d snapshots; delete them first", s.name, len(s.snapshots))
		case s.row.IsDefault && len(m.sites) > 1:
			return api.Errorf(api.CodePrecondition, "pool %q is the default; choose another first, with `stowage pool set-default`", s.name)
		}
		return nil
	})
	if err == nil {
		err = m.write(m.config.Inventory.Delete, inventory.Records{Pools: []inventory.Pool{{Name: s.name}}})
	}
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.sites, s.name)
	forgotten := slices.Collect(maps.Keys(s.volumes))
	for _, v := range forgotten {
		m.unlistLocked(v)
	}
	for snap := range s.snapshots {
		m.unlistSnapshotLocked(snap)
	}
	return forgotten, nil
}
