package web

import (
	"fmt"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/exports"
	"stowage.dev/stowage/server/removal"
	"stowage.dev/stowage/server/storage"
	"stowage.dev/stowage/server/volumes"
)

// trashHandler serves the trash, and the forms that delete, undelete and purge a volume.
type trashHandler struct {
	volumes *volumes.Service
	exports *exports.Publisher
	reader  storage.Reader
}

func (h *trashHandler) routes() routes {
	return routes{
		pages: []page{
			{"/trash", auth.Read, h.trashList},
		},
		changes: []change{
			{"/volumes/{volume}/delete", auth.DeleteVolume, h.deleteVolume},
			{"/trash/{volume}/undelete", auth.UndeleteVolume, h.undeleteVolume},
			{"/trash/{volume}/purge", auth.PurgeVolume, h.purgeVolume},
		},
	}
}

// describeDeleted tells a volume in the trash from others of its name.
func describeDeleted(volume api.Volume) string {
	return fmt.Sprintf("This is the volume with the ID %s, which was created at %s and holds %s. ", volume.ID,
		exactTime(volume.CreatedAt), api.FormatSize(volume.UsedBytes))
}

func (h *trashHandler) trashList(v *visit) error {
	data, err := listVolumes(v, h.volumes, true)
	return show(v, "trash", "Trash", data, err)
}

func (h *trashHandler) deleteVolume(v *visit) (*form, error) {
	volume, err := h.volumes.Get(v.ctx, v.PathValue("volume"))
	intro := "The volume moves to the trash. You can undelete it until it expires there or the pool needs the space."
	done, next := noticef("Volume “%s” is in the trash.", volume.Name), "/trash"
	if final := removal.FinalDelete(volume); final != "" {
		intro, done, next = final, noticef("Volume “%s” is deleted, and cannot be undeleted.", volume.Name), "/volumes"
	}
	return (&form{
		Title: "Delete " + volume.Name, Submit: "Delete volume", Back: volumePath(volume),
		Intro: intro + " Its snapshots are kept.", Warning: connectedWarning(v, h.exports, volume.ID),
		apply: func(f *form) (notice, error) {
			if err := h.volumes.Delete(v.ctx, volume.ID); err != nil {
				return notice{}, err
			}
			f.Back = next
			return done, nil
		},
	}).confirmed(volume.Name), err
}

func (h *trashHandler) deletedVolumeOf(v *visit) (api.Volume, error) {
	id := v.PathValue("volume")
	trash, err := h.volumes.List(v.ctx, api.VolumeFilter{Deleted: true, Search: id})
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

func (h *trashHandler) undeleteVolume(v *visit) (*form, error) {
	volume, err := h.deletedVolumeOf(v)
	return &form{
		Title: "Undelete " + volume.Name, Submit: "Undelete", Back: "/trash",
		Intro: describeDeleted(volume) + "It comes back with its data, its ID and its grants.",
		Fields: []*field{{
			Name: "as", Label: "Name", Kind: textField, Required: true, Values: []string{volume.Name},
			Hint: "Change it if another volume has taken it.",
		}},
		apply: func(f *form) (notice, error) {
			back, err := h.volumes.Undelete(v.ctx, volume.ID, api.Undelete{As: f.text("as")})
			if err != nil {
				return notice{}, err
			}
			f.Back = volumePath(back)
			return noticef("Volume “%s” is back.", back.Name).with(back.Problem), nil
		},
	}, err
}

func (h *trashHandler) purgeVolume(v *visit) (*form, error) {
	volume, err := h.deletedVolumeOf(v)
	if err != nil {
		return nil, err
	}
	intro := "Its data is deleted permanently. This can’t be undone."
	kept, err := removal.KeptAfterPurge(v.ctx, h.reader, volume)
	if kept != "" {
		intro = "The volume can’t be undeleted afterwards. " + kept
	}
	return (&form{
		Title: "Purge " + volume.Name, Intro: describeDeleted(volume) + intro, Submit: "Purge volume", Back: "/trash",
		apply: func(*form) (notice, error) {
			return noticef("Volume “%s” is purged.", volume.Name), h.volumes.Purge(v.ctx, volume.ID)
		},
	}).confirmed(volume.Name), err
}
