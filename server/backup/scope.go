package backup

import (
	"context"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/scope"
)

// inScope keeps the backups that the caller sees. A backup belongs to its volume's scope. If this appliance does not
// have the volume, the labels that it had at the time of the backup decide.
func (s *Service) inScope(ctx context.Context, backups []entry) []entry {
	caller := scope.Of(ctx)
	if !caller.IsSet() {
		return backups
	}
	unscoped, volumes := scope.With(ctx, scope.Scope{}), map[string]api.Volume{}
	return slices.DeleteFunc(backups, func(e entry) bool {
		volume, known := volumes[e.VolumeID]
		if !known {
			volume, _ = s.config.Volumes.Find(unscoped, e.VolumeID)
			volumes[e.VolumeID] = volume
		}
		if volume.ID == "" {
			return !caller.Covers(e.Labels)
		}
		return !caller.Covers(volume.Labels)
	})
}

// viewFor returns how a caller sees a target. A scoped one learns only what it needs to choose one.
func viewFor(caller scope.Scope) func(*target) api.BackupTarget {
	return func(t *target) api.BackupTarget {
		view := t.view()
		if !caller.IsSet() {
			return view
		}
		return api.BackupTarget{
			Name: view.Name, BackupTargetSettings: view.BackupTargetSettings, Damaged: view.Damaged,
			ListedAt: view.ListedAt, CreatedAt: view.CreatedAt,
		}
	}
}
