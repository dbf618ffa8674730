package backup

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/protection"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store"
)

func (e entry) subject() report.Subject { return volumeSubject(e.VolumeID, e.VolumeName) }

func volumeSubject(id, name string) report.Subject {
	parsed, _ := store.ParseID(id)
	return report.Subject{Title: fmt.Sprintf("volume %q", name), Volume: parsed}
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
	for _, t := range s.targets.all() {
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
	for _, t := range s.targets.all() {
		if at, found := t.state.Load().latest[volume.ID.String()]; found {
			p.Latest = append(p.Latest, api.RecoveryPoint{Method: api.ByBackup, Name: t.name, Time: at})
		}
	}
	return p
}
