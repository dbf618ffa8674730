package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/protection"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store"
)

func (e entry) subject() report.Subject { return volumeSubject(e.VolumeID, e.VolumeName) }

func volumeSubject(id, name string) report.Subject {
	parsed, _ := store.ParseID(id)
	return report.Subject{Title: fmt.Sprintf("volume %q", name), Volume: parsed}
}

// setRunning records that a job has begun, so that the next start can report it if it never ends.
func (s *Service) setRunning(ctx context.Context, t *target, what activity, volumeIDs []string) {
	s.observe(ctx, t, func(next *state) {
		next.status.Running = &running{Activity: what, VolumeIDs: volumeIDs}
		next.status.NeedsPrune = next.status.NeedsPrune || what == pruning
	})
}

// endActivity records an outcome for a whole target. A cancelled job says nothing about the target.
func (s *Service) endActivity(ctx context.Context, t *target, what activity, err error) {
	failed := err != nil && !errors.Is(err, jobs.ErrCancelled)
	s.observe(ctx, t, func(next *state) {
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
		s.config.Report.Event(ctx, t.subject(), api.SeverityError, kind, err.Error())
	}
}

// reportInterrupted records the job that was running at a crash as failed.
func (s *Service) reportInterrupted(ctx context.Context, t *target) {
	was := t.status().Running
	if was == nil {
		return
	}
	problem := fmt.Sprintf("%s: the appliance stopped during a %s; the complete backups are unharmed, and the "+
		"next run cleans up", t.subject().Title, was.Activity)
	s.observe(ctx, t, func(next *state) {
		next.status.Running, next.status.NeedsPrune = nil, next.status.NeedsPrune || was.Activity == backingUp
		for _, id := range was.VolumeIDs {
			next.status.Failures[id] = problem
		}
	})
	s.config.Report.Event(ctx, t.subject(), api.SeverityError, "backup.interrupted", problem)
}

// VolumeStatus says how the backups of an existing volume to one target are doing.
type VolumeStatus struct {
	VolumeID, VolumeName, Target string
	Latest                       time.Time // The point in time of the newest backup. Zero if there is none.
	Failure                      string    // Why the last attempt failed, if it did.
}

// Status returns all targets, and a status for each volume and target with a backup or a failed attempt. It does no
// I/O.
func (s *Service) Status(ctx context.Context) (targets []api.BackupTarget, volumes []VolumeStatus) {
	for _, t := range s.all() {
		targets = append(targets, t.view())
		now, latest := t.state.Load(), map[string]time.Time{}
		for id := range now.status.Failures {
			latest[id] = time.Time{}
		}
		maps.Copy(latest, now.latest)
		for _, id := range slices.Sorted(maps.Keys(latest)) {
			if volume, err := s.config.Volumes.Find(ctx, id); err == nil && volume.DeletedAt == nil {
				volumes = append(volumes, VolumeStatus{id, volume.Name, t.name, latest[id], now.status.Failures[id]})
			}
		}
	}
	return targets, volumes
}

// Alarms returns an error for each target with a problem, and for each volume whose last backup failed.
func (s *Service) Alarms() (alarms []report.Alarm) {
	targets, volumes := s.Status(context.Background())
	for _, t := range targets {
		if t.Problem != "" {
			alarms = append(alarms, report.Alarm{Severity: api.SeverityError, Message: t.Problem})
		}
	}
	for _, v := range volumes {
		if about := volumeSubject(v.VolumeID, v.VolumeName); v.Failure != "" {
			alarms = append(alarms, about.Alarm(api.SeverityError, "its last backup failed: "+v.Failure))
		}
	}
	return alarms
}

// Protection is a [protection.Source]. It returns a volume's newest backup in each target.
func (s *Service) Protection(volume protection.Volume) (p api.Protection) {
	for _, t := range s.all() {
		if at, found := t.state.Load().latest[volume.ID.String()]; found {
			p.Latest = append(p.Latest, api.RecoveryPoint{Method: api.ByBackup, Name: t.name, Time: at})
		}
	}
	return p
}
