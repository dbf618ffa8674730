// Package schedule takes snapshots at set times, copies them to backup targets, and deletes those that have expired.
//
// plan.go has a schedule's settings, and change.go the requests that change them. tick.go decides when a run starts,
// and run.go carries it out. Every error that the API's methods return is an [*api.Error].
package schedule

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/paging"
	"stowage.dev/stowage/server/protection"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/scope"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
)

// Volume is what a schedule knows of a volume.
type Volume struct {
	ID         store.ID
	Name, Pool string
	State      api.State
	UsedBytes  int64
	Labels     map[string]string
}

// Storage is what a schedule needs of volumes and their snapshots. Its methods are safe for concurrent use.
type Storage interface {
	// Volumes returns the volumes outside the trash. It reads only memory.
	Volumes() []Volume
	// CheckSpace returns an error with the code no_space, and the figures, unless a snapshot of each volume would fit.
	CheckSpace(ctx context.Context, volumes []Volume) error
	// Take takes snapshots at one instant, all or none, and returns their IDs once they are complete.
	Take(ctx context.Context, requests []api.CreateSnapshot) ([]string, error)
	// Snapshots returns the snapshots of a volume that have the given owner.
	Snapshots(ctx context.Context, volume store.ID, owner string) ([]api.Snapshot, error)
	// Delete deletes a snapshot. It refuses one that is held or is being read.
	Delete(ctx context.Context, snapshotID string) error
}

// Inventory stores the schedules.
type Inventory interface {
	Schedules() ([]inventory.Schedule, error)
	SaveSchedule(inventory.Schedule) error
	DeleteSchedule(name string) error
}

// Config is what a Service works with.
type Config struct {
	Inventory Inventory
	Storage   Storage
	Backups   Backups
	Jobs      *jobs.Runner
	Report    *report.Reporter
	Now       func() time.Time
}

// Service manages the schedules. It is safe for concurrent use.
type Service struct {
	config Config
	host   *jobs.Background

	// changeMu is held across each write to the inventory, and while an entry gets a new plan. Take it before mu.
	changeMu sync.Mutex

	mu       sync.Mutex // Guards the rest, and the fields of each entry. No I/O is done under it.
	entries  map[string]*entry
	slots    map[string]chan struct{} // By pool: see slotsOf.
	tickedAt time.Time
	closed   bool
}

// entry is one schedule.
type entry struct {
	plan   *plan
	status status

	job         *jobs.Job           // The run in progress, or nil.
	remind      func(now time.Time) // Is set while job is: see [run.remindLocked].
	retry       *retry              // What the last run left undone, or nil.
	reportedDue time.Time           // The last due time that was reported as overdue.
}

// Open reads the schedules. Nothing runs until [Service.Tick] is called.
func Open(config Config) (*Service, error) {
	rows, err := config.Inventory.Schedules()
	if err != nil {
		return nil, err
	}
	s := &Service{config: config, entries: map[string]*entry{}, slots: map[string]chan struct{}{}}
	for _, row := range rows {
		if s.entries[row.Name], err = decode(row); err != nil {
			return nil, fmt.Errorf("reading schedule %q from the inventory: %w", row.Name, err)
		}
	}
	s.host = jobs.NewBackground()
	return s, nil
}

// Close interrupts the runs in progress, and waits for them to end. They are made up after the next start.
func (s *Service) Close() error {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.host.Close()
	return nil
}

// now returns the time of day. UTC drops the monotonic reading, which would hide a step of the clock.
func (s *Service) now() time.Time { return s.config.Now().UTC() }

// find returns a schedule, and a copy of it as it is now.
func (s *Service) find(name string) (*entry, entry, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[api.Fold(name)]; e != nil {
		return e, *e, nil
	}
	return nil, entry{}, notFound(name)
}

func notFound(name string) error {
	return api.Errorf(api.CodeNotFound, "there is no schedule %.70q; `stowage schedule list` shows them", name)
}

// all returns a copy of each schedule, in order of name.
func (s *Service) all() []entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []entry
	for _, name := range slices.Sorted(maps.Keys(s.entries)) {
		all = append(all, *s.entries[name])
	}
	return all
}

// Get returns a schedule.
func (s *Service) Get(ctx context.Context, name string) (api.Schedule, error) {
	_, e, err := s.find(name)
	if err != nil {
		return api.Schedule{}, err
	}
	return s.viewFor(e, scope.Of(ctx), s.config.Storage.Volumes(), s.now()), nil
}

// List returns a page of schedules, in order of name.
func (s *Service) List(ctx context.Context, page api.Paging) (api.Page[api.Schedule], error) {
	volumes := s.config.Storage.Volumes()
	return paging.Of(s.all(), page, func(e entry) string { return e.plan.name },
		func(e entry) api.Schedule { return s.viewFor(e, scope.Of(ctx), volumes, s.now()) })
}

// All returns every schedule, in order of name. It reads only memory.
func (s *Service) All() []api.Schedule {
	all := s.all()
	if len(all) == 0 {
		return nil
	}
	views, volumes, now := make([]api.Schedule, len(all)), s.config.Storage.Volumes(), s.now()
	for i, e := range all {
		views[i] = s.view(e, volumes, now)
	}
	return views
}

func (s *Service) view(e entry, volumes []Volume, now time.Time) api.Schedule {
	view := api.Schedule{
		Name: e.plan.name, ScheduleSettings: e.plan.ScheduleSettings, Paused: e.plan.paused,
		CoveredVolumes: len(e.plan.covered(volumes)), Overdue: e.overdue(now), Problem: s.problem(e, now),
		LastRun: e.status.LastRun, LastSuccessAt: e.status.LastSuccessAt, CreatedAt: e.plan.createdAt,
	}
	if !e.plan.paused {
		view.NextRunAt = new(e.nextStart())
	}
	if e.job != nil {
		view.Job = e.job.ID()
	}
	return view
}

// viewFor tells a scoped caller when a schedule runs, what it keeps and how many of the caller's volumes it covers. The
// rest could name the volumes of others.
func (s *Service) viewFor(e entry, caller scope.Scope, volumes []Volume, now time.Time) api.Schedule {
	if !caller.IsSet() {
		return s.view(e, volumes, now)
	}
	own := slices.DeleteFunc(slices.Clone(volumes), func(v Volume) bool { return !caller.Covers(v.Labels) })
	view := s.view(e, own, now)
	view.Volumes, view.Selectors, view.Job, view.LastRun = nil, nil, "", nil
	if view.Problem != "" {
		view.Problem = "its last run failed or is overdue; an administrator can see why"
	}
	return view
}

// problem is [entry.problem], but also foresees the failure of a schedule whose target is gone or read-only.
func (s *Service) problem(e entry, now time.Time) string {
	problem := e.problem(now)
	if problem == "" && e.plan.BackupTo != "" && !e.plan.paused {
		if err := s.config.Backups.CheckTarget(e.plan.BackupTo); err != nil {
			return "it cannot back up: " + err.Error()
		}
	}
	return problem
}

// problem says what needs attention, or returns "". Pausing a schedule acknowledges its failure.
func (e entry) problem(now time.Time) string {
	switch last := e.status.LastRun; {
	case e.overdue(now) && e.job != nil:
		return fmt.Sprintf("the run that was due at %s has not started, because the one before it is still "+
			"running; see `stowage job show %s`", formatTime(e.status.Due), e.job.ID())
	case e.overdue(now):
		return fmt.Sprintf("the run that was due at %s has not started", formatTime(e.status.Due))
	case last != nil && last.Problem != "" && !e.plan.paused:
		return fmt.Sprintf("the run at %s failed: %s", formatTime(last.StartedAt), last.Problem)
	}
	return ""
}

func formatTime(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" }

// Alarms returns the schedules that have failed or are overdue. It reads only memory.
func (s *Service) Alarms() []report.Alarm {
	var alarms []report.Alarm
	for _, e := range s.all() {
		if problem := s.problem(e, s.now()); problem != "" {
			alarms = append(alarms, e.plan.subject().Alarm(api.SeverityError, problem))
		}
	}
	return alarms
}

// Protection is a [protection.Source]. It names the schedules that will take snapshots of a volume.
func (s *Service) Protection(volume protection.Volume) api.Protection {
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []string
	for name, e := range s.entries {
		if !e.plan.paused && e.plan.covers(volume.ID, volume.Name, volume.Labels) {
			names = append(names, name)
		}
	}
	return api.Protection{Schedules: names}
}
