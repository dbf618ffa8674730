package web

import (
	"fmt"
	"time"

	"stowage.dev/stowage/api"
)

func snapshotName(snapshot api.Snapshot) string { return snapshot.VolumeName + "@" + snapshot.Name }

// snapshotHome is the page of the snapshot's volume, or the list of snapshots if that is gone.
func (s *Site) snapshotHome(v *visit, snapshot api.Snapshot) string {
	if volume, err := s.config.Storage.Volumes.Get(v.ctx, snapshot.VolumeID); err == nil {
		return volumePath(volume)
	}
	return "/snapshots"
}

// snapshotNotice reports the outcome of taking a snapshot.
func snapshotNotice(snapshot api.Snapshot) notice {
	outcome := "is taken"
	switch snapshot.State {
	case api.StateCreating:
		outcome = "is taken, and is being copied"
	case api.StateFailed:
		outcome = "has failed"
	}
	return noticef("Snapshot “%s” %s.", snapshotName(snapshot), outcome).with(snapshot.Problem, snapshot.Caveat)
}

func (s *Site) createSnapshot(v *visit) (*form, error) {
	volume, err := s.volumeOf(v)
	name := nameField("")
	name.Values = []string{time.Now().UTC().Format("2006-01-02-150405")}
	return &form{
		Title: "Snapshot " + volume.Name, Submit: "Take snapshot", Back: volumePath(volume), Fields: []*field{name},
		Intro: "Clients keep working. The snapshot is stored in the volume's pool, so it is not a backup.",
		apply: func(f *form) (notice, error) {
			snapshot, err := s.config.Storage.Snapshots.Create(v.ctx, api.CreateSnapshot{
				Volume: volume.ID, Name: f.text("name"), MustBeNew: true,
			})
			return snapshotNotice(snapshot), err
		},
	}, err
}

func (s *Site) restoreSnapshot(v *visit) (*form, error) {
	snapshot, err := s.config.Storage.Snapshots.Get(v.ctx, v.PathValue("snapshot"))
	return (&form{
		Title: "Restore " + snapshotName(snapshot), Submit: "Restore", Back: s.snapshotHome(v, snapshot),
		Intro: fmt.Sprintf("Everything written to “%s” since %s is lost. "+
			"To keep it, take a snapshot first, or clone this one instead.",
			snapshot.VolumeName, snapshot.CreatedAt.UTC().Format("2 January 2006, 15:04 UTC")),
		apply: func(*form) (notice, error) {
			volume, err := s.config.Storage.Snapshots.Restore(v.ctx, snapshot.ID)
			return volumeNotice(volume, "is restored"), err
		},
	}).confirmed(snapshot.VolumeName), err
}

func (s *Site) deleteSnapshot(v *visit) (*form, error) {
	snapshot, err := s.config.Storage.Snapshots.Get(v.ctx, v.PathValue("snapshot"))
	return (&form{
		Title: "Delete " + snapshotName(snapshot), Submit: "Delete snapshot", Back: s.snapshotHome(v, snapshot),
		Intro: "Snapshots don’t go to the trash. This can’t be undone.",
		apply: func(*form) (notice, error) {
			return noticef("Snapshot “%s” is deleted.", snapshotName(snapshot)),
				s.config.Storage.Snapshots.Delete(v.ctx, snapshot.ID)
		},
	}).confirmed(snapshot.Name), err
}
