package web

import (
	"fmt"
	"strconv"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/removal"
)

// volumePath uses the ID, so that an old tab can't act on another volume that has taken the name.
func volumePath(volume api.Volume) string { return "/volumes/" + volume.ID }

func (s *Site) volumeOf(v *visit) (api.Volume, error) {
	return s.config.Storage.Volumes.Get(v.ctx, v.PathValue("volume"))
}

// volumeNotice reports the outcome of a call that returned volume. It uses the words of success only if the volume is
// ready and has no problem: a copy can still be running, or have failed, when the call returns.
func volumeNotice(volume api.Volume, success string) notice {
	outcome := success
	switch {
	case volume.State == api.StateCreating:
		outcome = "is being copied"
	case volume.State == api.StateRestoring:
		outcome = "is being restored"
	case volume.Problem != "":
		outcome = "has a problem"
	}
	return noticef("Volume “%s” %s.", volume.Name, outcome).with(volume.Problem)
}

// connectedWarning tells the user of a form that needs an unused volume that a client is using it, or returns "".
func (s *Site) connectedWarning(v *visit, volumeID string) string {
	connections, err := s.config.Storage.Exports.Connections(v.ctx,
		api.ConnectionFilter{Paging: api.Paging{Limit: 1}, Volume: volumeID})
	if err != nil || len(connections.Items) == 0 {
		return ""
	}
	return fmt.Sprintf("The volume is in use by %s. Disconnect its clients first.", connections.Items[0].Address)
}

// describeDeleted tells a volume in the trash from others of its name.
func describeDeleted(volume api.Volume) string {
	return fmt.Sprintf("This is the volume with the ID %s, which was created at %s and holds %s. ", volume.ID,
		exactTime(volume.CreatedAt), api.FormatSize(volume.UsedBytes))
}

func (s *Site) resizeVolume(v *visit) (*form, error) {
	volume, err := s.volumeOf(v)
	hint := "A disk can only grow. Grow the filesystem on it afterwards."
	if volume.Type == api.TypeFile {
		hint = "A file volume can shrink, but not below its used space."
	}
	return (&form{
		Title: "Resize " + volume.Name, Submit: "Resize", Back: volumePath(volume),
		Intro: fmt.Sprintf("Its size is %s, of which %s is used. Clients stay connected.",
			api.FormatSize(volume.SizeBytes), api.FormatSize(volume.UsedBytes)),
		Fields: []*field{sizeField(hint, true)},
		apply: func(f *form) (notice, error) {
			sizeBytes, err := f.size("size_bytes", api.ParseNewSize)
			if err != nil {
				return notice{}, err
			}
			resized, err := s.config.Storage.Volumes.Update(v.ctx, volume.ID, api.UpdateVolume{SizeBytes: &sizeBytes})
			return noticef("Volume “%s” now has %s.", volume.Name, api.FormatSize(resized.SizeBytes)), err
		},
	}).edits(fmt.Sprintf("the size of volume %q", volume.Name), strconv.FormatInt(volume.SizeBytes, 10)), err
}

func (s *Site) rotatePassword(v *visit) (*form, error) {
	volume, err := s.volumeOf(v)
	return (&form{
		Title: "New secrets for " + volume.Name, Submit: "Replace secrets", Back: volumePath(volume),
		Intro: "The old ones stop working, so every client needs the new ones before it next connects.",
		apply: func(*form) (notice, error) {
			_, err := s.config.Storage.Volumes.RotatePassword(v.ctx, volume.ID)
			return noticef("Volume “%s” has new secrets.", volume.Name), err
		},
	}).confirmed(volume.Name), err
}

func (s *Site) deleteVolume(v *visit) (*form, error) {
	volume, err := s.volumeOf(v)
	intro := "The volume moves to the trash. You can undelete it until it expires there or the pool needs the space."
	done, next := noticef("Volume “%s” is in the trash.", volume.Name), "/trash"
	if final := removal.FinalDelete(volume); final != "" {
		intro, done, next = final, noticef("Volume “%s” is deleted, and cannot be undeleted.", volume.Name), "/volumes"
	}
	return (&form{
		Title: "Delete " + volume.Name, Submit: "Delete volume", Back: volumePath(volume),
		Intro: intro + " Its snapshots are kept.", Warning: s.connectedWarning(v, volume.ID),
		apply: func(f *form) (notice, error) {
			if err := s.config.Storage.Volumes.Delete(v.ctx, volume.ID); err != nil {
				return notice{}, err
			}
			f.Back = next
			return done, nil
		},
	}).confirmed(volume.Name), err
}

func (s *Site) deletedVolumeOf(v *visit) (api.Volume, error) {
	id := v.PathValue("volume")
	trash, err := s.config.Storage.Volumes.List(v.ctx, api.VolumeFilter{Deleted: true, Search: id})
	if err != nil {
		return api.Volume{}, err
	}
	for _, volume := range trash.Items {
		if volume.ID == id {
			return volume, nil
		}
	}
	return api.Volume{},
		api.Errorf(api.CodeNotFound, "volume %.63q is not in the trash; it has been undeleted or purged", id)
}

func (s *Site) undeleteVolume(v *visit) (*form, error) {
	volume, err := s.deletedVolumeOf(v)
	return &form{
		Title: "Undelete " + volume.Name, Submit: "Undelete", Back: "/trash",
		Intro: describeDeleted(volume) + "It comes back with its data, its ID and its grants.",
		Fields: []*field{{
			Name: "as", Label: "Name", Kind: textField, Required: true, Values: []string{volume.Name},
			Hint: "Change it if another volume has taken it.",
		}},
		apply: func(f *form) (notice, error) {
			back, err := s.config.Storage.Volumes.Undelete(v.ctx, volume.ID, api.Undelete{As: f.text("as")})
			if err != nil {
				return notice{}, err
			}
			f.Back = volumePath(back)
			return noticef("Volume “%s” is back.", back.Name).with(back.Problem), nil
		},
	}, err
}

func (s *Site) purgeVolume(v *visit) (*form, error) {
	volume, err := s.deletedVolumeOf(v)
	if err != nil {
		return nil, err
	}
	intro := "Its data is deleted permanently. This can’t be undone."
	kept, err := removal.KeptAfterPurge(v.ctx, s.config.Storage.Reader(), volume)
	if kept != "" {
		intro = "The volume can’t be undeleted afterwards. " + kept
	}
	return (&form{
		Title: "Purge " + volume.Name, Intro: describeDeleted(volume) + intro, Submit: "Purge volume", Back: "/trash",
		apply: func(*form) (notice, error) {
			return noticef("Volume “%s” is purged.", volume.Name), s.config.Storage.Volumes.Purge(v.ctx, volume.ID)
		},
	}).confirmed(volume.Name), err
}
