package web

import (
	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/recipe"
)

type snapshotData struct {
	api.Snapshot
	Home       string
	HasSecrets bool
	Recipes    []recipe.Recipe
	Members    api.Page[api.Snapshot] // The snapshot's group, or the snapshot alone.
}

func (s *Site) snapshotPage(v *visit) error {
	storage := s.config.Storage
	snapshot, err := storage.Snapshots.Get(v.ctx, v.PathValue("snapshot"))
	if err != nil {
		return err
	}
	data := snapshotData{Snapshot: snapshot, Home: s.snapshotHome(v, snapshot)}
	data.Members.Items = []api.Snapshot{snapshot}
	if snapshot.Group != "" {
		group, err := storage.Snapshots.Group(v.ctx, snapshot.Group)
		if err != nil {
			return err
		}
		data.Members.Items = group.Snapshots
	}
	if snapshot.ISCSITarget != "" {
		read := storage.Volumes.Get
		if v.FormValue("secrets") != "" {
			if err := v.caller.Check(auth.ReadSecrets); err != nil {
				return err
			}
			read = storage.Volumes.GetWithSecrets
		}
		volume, err := read(v.ctx, snapshot.VolumeID)
		if err != nil {
			return err
		}
		data.Recipes, data.HasSecrets = recipe.ForSnapshot(volume, snapshot), volume.ISCSI.CHAP != nil
	}
	return show(v, "snapshot", snapshotName(snapshot), data, nil)
}
