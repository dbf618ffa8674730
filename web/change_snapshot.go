package web

import (
	"fmt"
	"strings"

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

func snapshotNameField() *field {
	name := nameField("before-upgrade")
	name.Required, name.Hint = false, "Letters, digits, hyphens and underscores. The default is the time in UTC."
	return name
}

func (s *Site) createSnapshotGroup(v *visit) (*form, error) {
	volumes := &field{
		Name: "volume", Label: "Volumes", Kind: linesField, Required: true, Hint: "One name on each line.",
	}
	return &form{
		Title: "Snapshot several volumes", Submit: "Take snapshots", Back: "/snapshots",
		Fields: []*field{volumes, snapshotNameField()},
		Intro:  "All volumes are captured at the same instant, as a database and its log need, or none is.",
		apply: func(f *form) (notice, error) {
			var request api.CreateSnapshots
			for volume := range strings.FieldsSeq(strings.ReplaceAll(f.text("volume"), ",", " ")) {
				request.Snapshots = append(request.Snapshots,
					api.CreateSnapshot{Volume: volume, Name: f.text("name"), MustBeNew: true})
			}
			group, err := s.config.Storage.Snapshots.CreateGroup(v.ctx, request)
			done := noticef("Snapshots taken at one instant: %d.", group.Size)
			for _, snapshot := range group.Snapshots {
				done = done.with(snapshot.Problem, snapshot.Caveat)
			}
			return done, err
		},
	}, nil
}

func (s *Site) holdSnapshot(v *visit) (*form, error) {
	snapshot, err := s.config.Storage.Snapshots.Get(v.ctx, v.PathValue("snapshot"))
	return &form{
		Title: "Hold " + snapshotName(snapshot), Submit: "Hold", Back: s.snapshotHome(v, snapshot),
		Intro: "Neither a user nor retention can delete the snapshot until it is released.",
		apply: func(*form) (notice, error) {
			_, err := s.config.Storage.Snapshots.Hold(v.ctx, snapshot.ID)
			return noticef("Snapshot “%s” is held.", snapshotName(snapshot)), err
		},
	}, err
}

func (s *Site) releaseSnapshot(v *visit) (*form, error) {
	snapshot, err := s.config.Storage.Snapshots.Get(v.ctx, v.PathValue("snapshot"))
	return &form{
		Title: "Release " + snapshotName(snapshot), Submit: "Release", Back: s.snapshotHome(v, snapshot),
		Intro: "The snapshot can be deleted again. If a schedule took it, the next run may delete it.",
		apply: func(*form) (notice, error) {
			_, err := s.config.Storage.Snapshots.Release(v.ctx, snapshot.ID)
			return noticef("Snapshot “%s” is released.", snapshotName(snapshot)), err
		},
	}, err
}

func (s *Site) createSnapshot(v *visit) (*form, error) {
	volume, err := s.volumeOf(v)
	return &form{
		Title: "Snapshot " + volume.Name, Submit: "Take snapshot", Back: volumePath(volume),
		Fields: []*field{snapshotNameField()},
		Intro:  "Clients keep working. The snapshot is stored in the volume's pool, so it is not a backup.",
		apply: func(f *form) (notice, error) {
			snapshot, err := s.config.Storage.Snapshots.Create(v.ctx, api.CreateSnapshot{
				Volume: volume.ID, Name: f.text("name"), MustBeNew: true,
			})
			return s.untilCopied(v, snapshotNotice(snapshot), volume.ID, snapshot.State), err
		},
	}, err
}

func (s *Site) restoreSnapshot(v *visit) (*form, error) {
	snapshot, err := s.config.Storage.Snapshots.Get(v.ctx, v.PathValue("snapshot"))
	if err != nil {
		return nil, err
	}
	title, back := "Restore "+snapshotName(snapshot), s.snapshotHome(v, snapshot)
	if err := s.config.Storage.Snapshots.CheckRestore(v.ctx, snapshot.ID); err != nil {
		return refusedForm(title, back, err), nil
	}
	return (&form{
		Title: title, Submit: "Restore", Back: back, Warning: s.connectedWarning(v, snapshot.VolumeID),
		Intro: fmt.Sprintf("Everything written to “%s” since %s is lost. "+
			"To keep it, take a snapshot first, or clone this one instead.",
			snapshot.VolumeName, snapshot.CreatedAt.UTC().Format("2 January 2006, 15:04 UTC")),
		apply: func(*form) (notice, error) {
			volume, err := s.config.Storage.Snapshots.Restore(v.ctx, snapshot.ID)
			return s.untilCopied(v, volumeNotice(volume, "is restored"), volume.ID, volume.State), err
		},
	}).confirmed(snapshot.VolumeName), err
}

func (s *Site) deleteSnapshot(v *visit) (*form, error) {
	snapshot, err := s.config.Storage.Snapshots.Get(v.ctx, v.PathValue("snapshot"))
	if snapshot.Held {
		return refusedForm("Delete "+snapshotName(snapshot), s.snapshotHome(v, snapshot),
			api.Errorf(api.CodePrecondition, "the snapshot is held against deletion; release it first")), nil
	}
	return (&form{
		Title: "Delete " + snapshotName(snapshot), Submit: "Delete snapshot", Back: s.snapshotHome(v, snapshot),
		Intro: "This frees " + api.FormatSize(snapshot.UsedBytes) + ". Snapshots don’t go to the trash, so it can’t " +
			"be undone.",
		apply: func(*form) (notice, error) {
			return noticef("Snapshot “%s” is deleted.", snapshotName(snapshot)),
				s.config.Storage.Snapshots.Delete(v.ctx, snapshot.ID)
		},
	}).confirmed(snapshot.Name), err
}
