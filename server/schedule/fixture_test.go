package schedule_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/schedule"
	. "stowage.dev/stowage/server/storage/storagetest"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
)

var admin = auth.Caller{Name: "admin", Role: api.RoleAdmin}

// world is a schedule service with a clock, volumes, an inventory and a backup target that live in memory.
type world struct {
	*schedule.Service
	t    *testing.T
	jobs *jobs.Runner

	mu        sync.Mutex // Guards the rest against runs. A test reads and writes them while every run is blocked.
	now       time.Time
	volumes   []schedule.Volume
	snapshots map[string][]api.Snapshot // By the volume's ID.
	rows      map[string]inventory.Schedule
	events    []api.Event
	backups   []time.Time

	takeErr, deleteErr, backupErr error
	failing                       string        // The only volume that takeErr applies to, if not empty.
	gate                          chan struct{} // If not nil, each snapshot in the pool "default" waits for it.
	targetRemoved                 bool
	backupGate                    chan struct{} // If not nil, each backup waits for it.
	copying, mostCopying, taken   int
}

// simulate runs a test that begins on Monday, 4 January 2027, at 00:30 UTC, with the given volumes.
func simulate(t *testing.T, volumes string, test func(t *testing.T, w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{
			t: t, now: time.Date(2027, time.January, 4, 0, 30, 0, 0, time.UTC),
			snapshots: map[string][]api.Snapshot{}, rows: map[string]inventory.Schedule{},
		}
		for _, name := range strings.Fields(volumes) {
			w.addVolume(name, nil)
		}
		w.open()
		defer func() { Must(t, w.Close()) }()
		test(t, w)
	})
}

func (w *world) open() {
	reporter := report.New(w, w.clock)
	w.jobs = jobs.NewRunner(reporter, w.clock, time.Minute)
	w.Service = Got(schedule.Open(schedule.Config{
		Inventory: w, Storage: storageOf{w}, Backups: w, Jobs: w.jobs, Report: reporter, Now: w.clock,
	}))(w.t)
}

func (w *world) restartAfter(downtime time.Duration) {
	Must(w.t, w.Close())
	w.open()
	w.pass(downtime)
}

func (w *world) clock() time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.now
}

// pass moves the clock in one step, and waits until the runs have ended or are blocked.
func (w *world) pass(step time.Duration) {
	w.mu.Lock()
	w.now = w.now.Add(step)
	w.mu.Unlock()
	w.Tick(w.t.Context())
	synctest.Wait()
}

func (w *world) passHours(hours int) {
	for range hours {
		w.pass(time.Hour)
	}
}

func (w *world) addVolume(name string, labels map[string]string) {
	w.volumes = append(w.volumes,
		schedule.Volume{ID: store.NewID(), Name: name, Pool: "default", State: api.StateReady, Labels: labels})
}

// create makes the schedule "s". It runs at each full hour for all volumes, unless settings says otherwise.
func (w *world) create(settings api.ScheduleSettings) {
	if settings.Cron == "" && settings.Every == "" {
		settings.Every = "1h"
	}
	settings.All = len(settings.Volumes)+len(settings.Selectors) == 0
	Got(w.Create(w.t.Context(), admin, api.CreateSchedule{Name: "s", ScheduleSettings: settings}))(w.t)
}

func (w *world) update(request api.UpdateSchedule) {
	Got(w.Update(w.t.Context(), admin, "s", request))(w.t)
}
func (w *world) show() api.Schedule { return Got(w.Get(w.t.Context(), "s"))(w.t) }

func (w *world) snapshotsOf(name string) []api.Snapshot {
	i := slices.IndexFunc(w.volumes, func(v schedule.Volume) bool { return v.Name == name })
	return w.snapshots[w.volumes[i].ID.String()]
}

// requireTimes checks when a volume's snapshots were taken, as day of the month, hour and minute.
func (w *world) requireTimes(volume, want string) {
	w.t.Helper()
	var times []string
	for _, snapshot := range w.snapshotsOf(volume) {
		times = append(times, snapshot.CreatedAt.Format("2T15:04"))
	}
	Equal(w.t, strings.Join(times, " "), want)
}

func (w *world) countEvents(kind string) int {
	return len(slices.DeleteFunc(slices.Clone(w.events), func(e api.Event) bool { return e.Kind != kind }))
}

func (w *world) Record(_ context.Context, event api.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, event)
}

func (w *world) Schedules() ([]inventory.Schedule, error) {
	return slices.Collect(maps.Values(w.rows)), nil
}

func (w *world) SaveSchedule(row inventory.Schedule) error {
	w.rows[row.Name] = row
	return nil
}

func (w *world) DeleteSchedule(name string) error {
	delete(w.rows, name)
	return nil
}

func (w *world) CheckTarget(target string) error {
	if target != "offsite" || w.targetRemoved {
		return api.Errorf(api.CodeNotFound, "there is no such target")
	}
	return nil
}

func (w *world) BackUpScheduled(_ context.Context, _, _ string, ids []string, expired func([]time.Time) []bool) error {
	if w.backupGate != nil {
		<-w.backupGate
	}
	if w.backupErr != nil {
		return w.backupErr
	}
	own := w.snapshots[strings.Split(ids[0], "@")[0]]
	all := append(w.backups, own[slices.IndexFunc(own, func(s api.Snapshot) bool { return s.ID == ids[0] })].CreatedAt)
	w.backups = nil
	for i, isExpired := range expired(all) {
		if !isExpired {
			w.backups = append(w.backups, all[i])
		}
	}
	return nil
}

type storageOf struct{ *world }

func (w storageOf) Volumes() []schedule.Volume                        { return slices.Clone(w.volumes) }
func (storageOf) CheckSpace(context.Context, []schedule.Volume) error { return nil }

// Take leaves failed snapshots behind when it fails, as the appliance does.
func (w storageOf) Take(ctx context.Context, requests []api.CreateSnapshot) (ids []string, err error) {
	volume := w.volumes[slices.IndexFunc(w.volumes, func(v schedule.Volume) bool {
		id, _ := store.ParseID(requests[0].Volume)
		return v.ID == id
	})]
	w.mu.Lock()
	w.copying++
	w.mostCopying = max(w.mostCopying, w.copying)
	gate := w.gate
	w.mu.Unlock()
	if gate != nil && volume.Pool == "default" {
		select {
		case <-gate:
		case <-ctx.Done():
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.copying--
	if err = ctx.Err(); w.failing == "" || w.failing == volume.Name {
		err = errors.Join(err, w.takeErr)
	}
	for _, r := range requests {
		snapshot := api.Snapshot{
			ID: r.Volume + "@" + r.Name, Name: r.Name, Owner: r.Owner, State: api.StateReady, CreatedAt: w.now,
		}
		if slices.ContainsFunc(w.snapshots[r.Volume], func(s api.Snapshot) bool { return s.Name == r.Name }) {
			return nil, api.Errorf(api.CodeAlreadyExists, "it exists already")
		}
		if len(requests) > 1 {
			snapshot.Group = r.Name
		}
		if w.taken++; err != nil {
			snapshot.State = api.StateFailed
		}
		w.snapshots[r.Volume], ids = append(w.snapshots[r.Volume], snapshot), append(ids, snapshot.ID)
	}
	return ids, err
}

func (w storageOf) Snapshots(_ context.Context, volume store.ID, owner string) ([]api.Snapshot, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	isOthers := func(s api.Snapshot) bool { return s.Owner != owner }
	return slices.DeleteFunc(slices.Clone(w.snapshots[volume.String()]), isOthers), nil
}

func (w storageOf) Delete(_ context.Context, id string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if volume, _, _ := strings.Cut(id, "@"); w.deleteErr == nil {
		w.snapshots[volume] = slices.DeleteFunc(w.snapshots[volume], func(s api.Snapshot) bool { return s.ID == id })
	}
	return w.deleteErr
}
