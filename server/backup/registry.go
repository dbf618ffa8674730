package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/inventory"
)

// registry holds the targets, keeps those that are in use from being removed, and stores their state.
type registry struct {
	inventory *inventory.DB
	report    *report.Reporter

	mu      sync.Mutex // Guards the rest, and each target's users. No I/O is done under it.
	byName  map[string]*target
	claimed map[string]bool // The names of the targets that are being added or removed.
}

// loadRegistry reads the targets, and reports the work that a crash interrupted.
func loadRegistry(ctx context.Context, db *inventory.DB, reporter *report.Reporter) (*registry, error) {
	rows, err := db.BackupTargets()
	if err != nil {
		return nil, err
	}
	g := &registry{inventory: db, report: reporter, byName: map[string]*target{}, claimed: map[string]bool{}}
	for _, row := range rows {
		if g.byName[row.Name], err = loadTarget(db, row); err != nil {
			return nil, err
		}
		g.reportInterrupted(ctx, g.byName[row.Name])
	}
	return g, nil
}

// acquire finds a target, and keeps it from being removed until it is released.
func (g *registry) acquire(name string) (*target, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	t := g.byName[api.Fold(name)]
	if t == nil {
		return nil, api.Errorf(api.CodeNotFound,
			"there is no backup target %.70q; `stowage backup target list` shows them", name).At("target")
	}
	t.users++
	return t, nil
}

// retain acquires a target once more.
func (g *registry) retain(t *target) {
	g.mu.Lock()
	defer g.mu.Unlock()
	t.users++
}

func (g *registry) release(t *target) {
	g.mu.Lock()
	defer g.mu.Unlock()
	t.users--
}

func (g *registry) isIdle(t *target) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return t.users == 0
}

// all returns the targets in order of name.
func (g *registry) all() []*target {
	g.mu.Lock()
	defer g.mu.Unlock()
	var targets []*target
	for _, name := range slices.Sorted(maps.Keys(g.byName)) {
		targets = append(targets, g.byName[name])
	}
	return targets
}

// claim reserves the name of a new target.
func (g *registry) claim(name string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.byName[name] != nil:
		return api.Errorf(api.CodeAlreadyExists, "%s exists; change it with `stowage backup target set`, or choose "+
			"another name", subject(name).Title).At("name")
	case g.claimed[name]:
		return api.Errorf(api.CodeBusy, "%s is being added or removed; try again in a moment", subject(name).Title)
	case len(g.byName)+len(g.claimed) >= maxTargets:
		return api.Errorf(api.CodeTooLarge, "the appliance has its limit of %d backup targets; remove one", maxTargets)
	}
	g.claimed[name] = true
	return nil
}

// claimForRemoval releases a target. If nothing else uses it, it unlists the target and reserves its name.
func (g *registry) claimForRemoval(t *target) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if t.users--; t.users > 0 {
		return api.Errorf(api.CodeBusy,
			"%s is in use; wait for its jobs, or cancel them: `stowage job list` shows them", t.subject().Title)
	}
	delete(g.byName, t.name)
	g.claimed[t.name] = true
	return nil
}

func (g *registry) endClaim(t *target, keep bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if delete(g.claimed, t.name); keep {
		g.byName[t.name] = t
	}
}

// save writes a target's next state to the inventory.
func (g *registry) save(t *target, next *state) error {
	gone := map[string]bool{}
	for _, backup := range t.backups() {
		gone[backup.ID] = true
	}
	var added []inventory.Backup
	for _, backup := range next.backups {
		if !gone[backup.ID] {
			added = append(added, inventory.Backup{Target: t.name, ID: backup.ID, Entry: string(toJSON(backup))})
		}
		delete(gone, backup.ID)
	}
	row := inventory.BackupTarget{
		Name: t.name, Settings: string(toJSON(next.settings)), Status: string(toJSON(next.status)),
	}
	return g.inventory.SaveBackupTarget(row, added, slices.Collect(maps.Keys(gone)))
}

// observe records something that has happened. The change takes effect in memory even if the inventory cannot be
// written.
func (g *registry) observe(ctx context.Context, t *target, change func(*state)) {
	t.saving.Lock()
	defer t.saving.Unlock()
	next := t.edit()
	change(next)
	g.report.Background(ctx, t.subject(), report.FromInventory(g.save(t, next)))
	t.state.Store(next)
}

// setRunning records that a job has begun, so that the next start can report it if it never ends.
func (g *registry) setRunning(ctx context.Context, t *target, what activity, volumeIDs []string) {
	g.observe(ctx, t, func(next *state) {
		next.status.Running = &running{Activity: what, VolumeIDs: volumeIDs}
		next.status.NeedsPrune = next.status.NeedsPrune || what == pruning
	})
}

// endActivity records an outcome for a whole target. A cancelled job says nothing about the target.
func (g *registry) endActivity(ctx context.Context, t *target, what activity, err error) {
	failed := err != nil && !errors.Is(err, jobs.ErrCancelled)
	g.observe(ctx, t, func(next *state) {
		if next.status.Running = nil; failed {
			next.status.Problems[what] = err.Error()
		} else if err == nil {
			delete(next.status.Problems, what)
		}
	})
	if kind := "backup." + string(what) + "_failed"; failed {
		if what == backingUp {
			kind = "backup.failed"
		}
		g.report.Event(ctx, t.subject(), api.SeverityError, kind, err.Error())
	}
}

// reportInterrupted records the job that was running at a crash as failed.
func (g *registry) reportInterrupted(ctx context.Context, t *target) {
	was := t.status().Running
	if was == nil {
		return
	}
	problem := fmt.Sprintf("%s: the appliance stopped during a %s; the complete backups are unharmed, and the "+
		"next run cleans up", t.subject().Title, was.Activity)
	g.observe(ctx, t, func(next *state) {
		next.status.Running, next.status.NeedsPrune = nil, next.status.NeedsPrune || was.Activity == backingUp
		for _, id := range was.VolumeIDs {
			next.status.Failures[id] = problem
		}
	})
	g.report.Event(ctx, t.subject(), api.SeverityError, "backup.interrupted", problem)
}
