package api

import (
	"fmt"
	"slices"
	"time"
)

// LabelSchedule, on a volume, names a schedule that covers it. A StorageClass's parameter "schedule" sets it.
const LabelSchedule = "stowage.dev/schedule"

// ScheduleSettings says when a schedule runs, which volumes it covers, and what it keeps.
type ScheduleSettings struct {
	Every    string `json:"every,omitempty" doc:"An interval, such as 15m, 1h or 1d. Give this or cron."`
	Cron     string `json:"cron,omitempty" doc:"Minute, hour, day of month, month and day of week, such as 30 2 * * *."`
	TimeZone string `json:"time_zone,omitempty" doc:"For cron, and for the periods in keep. Default: UTC."`

	Volumes   []string `json:"volumes,omitempty" doc:"Names or IDs. A reply has names."`
	Selectors []string `json:"selectors,omitempty" doc:"Also cover each volume that any of these selectors matches."`
	All       bool     `json:"all,omitempty" doc:"Cover every volume."`
	Together  bool     `json:"together,omitempty" doc:"Snapshot all of its volumes at one instant."`

	Keep       Retention `json:"keep,omitzero" required:"false" doc:"For each volume. Default: the last 24."`
	BackupTo   string    `json:"backup_to,omitempty" doc:"A backup target, to which each new snapshot is copied."`
	BackupKeep Retention `json:"backup_keep,omitzero" required:"false" doc:"For the backups. Default: as keep."`
}

// Schedule takes snapshots at set times, and deletes those of its own that have expired.
type Schedule struct {
	Name string `json:"name"`
	ScheduleSettings

	Paused         bool         `json:"paused"`
	CoveredVolumes int          `json:"covered" doc:"How many volumes it covers now."`
	NextRunAt      *time.Time   `json:"next_run_at,omitempty" doc:"Absent while it is paused."`
	Overdue        bool         `json:"overdue" doc:"A run should have started well before now, and has not."`
	Job            string       `json:"job,omitempty" doc:"The ID of the job of the run in progress."`
	LastRun        *ScheduleRun `json:"last_run,omitempty" doc:"The last run that has ended."`
	LastSuccessAt  *time.Time   `json:"last_success_at,omitempty" doc:"When the last run without a problem started."`
	Problem        string       `json:"problem,omitempty" doc:"What needs attention: a failed or an overdue run."`
	CreatedAt      time.Time    `json:"created_at"`
}

// ScheduleRun is the outcome of one run of a schedule.
type ScheduleRun struct {
	StartedAt time.Time `json:"started_at"`
	EndedAt   time.Time `json:"ended_at"`
	Snapshots int       `json:"snapshots" doc:"How many it took."`
	Backups   int       `json:"backups" doc:"How many it made."`
	Expired   int       `json:"expired" doc:"How many snapshots it deleted."`
	Problem   string    `json:"problem,omitempty" doc:"Absent if the run succeeded."`
}

// CreateSchedule is the request to create a schedule. Repeating it returns the same schedule.
type CreateSchedule struct {
	Name string `json:"name"`
	ScheduleSettings
	Paused    bool `json:"paused,omitempty"`
	MustBeNew bool `json:"must_be_new,omitempty" doc:"Fail if any schedule already has the name."`
}

// UpdateSchedule is the request to change a schedule. Omitted fields keep their values.
type UpdateSchedule struct {
	Every      *string    `json:"every,omitempty" doc:"Replaces a cron line too."`
	Cron       *string    `json:"cron,omitempty" doc:"Replaces an interval too."`
	TimeZone   *string    `json:"time_zone,omitempty"`
	Volumes    *[]string  `json:"volumes,omitempty" doc:"Replaces the named volumes."`
	Selectors  *[]string  `json:"selectors,omitempty" doc:"Replaces the selectors."`
	All        *bool      `json:"all,omitempty"`
	Together   *bool      `json:"together,omitempty"`
	Keep       *Retention `json:"keep,omitempty" doc:"Replaces all counts. It applies from the next run."`
	BackupTo   *string    `json:"backup_to,omitempty" doc:"Empty ends the backups, and leaves those that exist."`
	BackupKeep *Retention `json:"backup_keep,omitempty" doc:"Replaces all counts. Without any, it follows keep."`
	Paused     *bool      `json:"paused,omitempty"`
}

// When describes the times at which the schedule runs, as in "every 1h".
func (s ScheduleSettings) When() string {
	if s.Cron == "" {
		return "every " + s.Every
	}
	return s.Cron + " (" + s.TimeZone + ")"
}

// Coverage describes the volumes that the schedule covers, with one item for each name or selector.
func (s ScheduleSettings) Coverage() []string {
	if s.All {
		return []string{"all volumes"}
	}
	return slices.Concat(s.Volumes, s.Selectors)
}

// Condition sums a schedule up in one word: paused, overdue, running, failed or ready.
func (s Schedule) Condition() string {
	switch {
	case s.Overdue:
		return "overdue"
	case s.Job != "":
		return "running"
	case s.Paused:
		return "paused"
	case s.Problem != "":
		return "failed"
	}
	return "ready"
}

// Summary describes what a run did.
func (r ScheduleRun) Summary() string {
	return fmt.Sprintf("snapshots taken: %d, expired: %d, backed up: %d", r.Snapshots, r.Expired, r.Backups)
}

// AsUpdate returns the request that gives a schedule exactly these settings.
func (s ScheduleSettings) AsUpdate() UpdateSchedule {
	return UpdateSchedule{
		Every: &s.Every, Cron: &s.Cron, TimeZone: &s.TimeZone, All: &s.All, Together: &s.Together,
		Volumes: new(append([]string{}, s.Volumes...)), Selectors: new(append([]string{}, s.Selectors...)),
		Keep: &s.Keep, BackupTo: &s.BackupTo, BackupKeep: &s.BackupKeep,
	}
}
