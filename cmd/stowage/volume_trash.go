package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/removal"
)

// removed is the JSON result of a command whose object is gone.
type removed struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name"`
}

func newVolumeDelete() *cobra.Command {
	return withYesFlag(clientCommand(&cobra.Command{
		Use: "delete NAME", Aliases: []string{"rm"}, Short: "Move a volume to the trash; no client may be connected",
		Example: "  stowage volume delete db", ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		volume, err := s.client.Volume(s.ctx, args[0])
		if err != nil {
			return err
		}
		question := "Move volume %q, which holds %s, to the trash?"
		outcome := fmt.Sprintf("While it is in the trash, `stowage volume undelete %s` brings it back.", volume.Name)
		if final := removal.FinalDelete(volume); final != "" {
			s.notef("%s", final)
			question, outcome = "Permanently delete volume %q, which holds %s?", "It cannot be undeleted."
		}
		if err := s.confirm(question, volume.Name, api.FormatSize(volume.UsedBytes)); err != nil {
			return err
		}
		// Delete by ID, because another volume may have taken the name while the prompt waited.
		if err := s.client.DeleteVolume(s.ctx, volume.ID); err != nil {
			return err
		}
		return showLine(s.printer, removed{volume.ID, volume.Name}, "Volume %q is deleted. %s", volume.Name, outcome)
	}))
}

func newVolumeUndelete() *cobra.Command {
	var request api.Undelete
	command := clientCommand(&cobra.Command{
		Use: "undelete NAME", Short: "Restore a volume from the trash",
		Example: `  stowage volume undelete db
  stowage volume undelete db --as db-old`,
		ValidArgsFunction: completeFirst(trashNames),
	}, func(s *session, args []string) error {
		volume, err := s.client.UndeleteVolume(s.ctx, args[0], request)
		if err != nil {
			return err
		}
		return show(s.printer, volume, func() { s.describeVolume(volume, nil) })
	})
	command.Flags().StringVar(&request.As, "as", "", "a new `name`, if the old one has been taken")
	return command
}

func newVolumePurge() *cobra.Command {
	return withYesFlag(clientCommand(&cobra.Command{
		Use: "purge NAME", Short: "Permanently delete a volume that is in the trash",
		Example: "  stowage volume purge db", ValidArgsFunction: completeFirst(trashNames),
	}, func(s *session, args []string) error {
		ref := strings.ToLower(args[0])
		trash, err := s.volumes(api.VolumeFilter{Deleted: true, Search: ref})
		if err != nil {
			return err
		}
		trash = slices.DeleteFunc(trash, func(v api.Volume) bool { return v.Name != ref && v.ID != ref })
		// If no volume or several match, send the name as given, so that the appliance reports the error.
		purged := removed{Name: ref}
		if len(trash) == 1 {
			purged, ref = removed{trash[0].ID, trash[0].Name}, trash[0].ID
			if kept, err := removal.KeptAfterPurge(s.ctx, s.client, trash[0]); err != nil {
				return err
			} else if kept != "" {
				s.notef("%s", kept)
			}
		}
		if err := s.confirm("Permanently delete volume %q from the trash? This cannot be undone.",
			purged.Name); err != nil {
			return err
		}
		if err := s.client.PurgeVolume(s.ctx, ref); err != nil {
			return err
		}
		return showLine(s.printer, purged, "Volume %q is purged.", purged.Name)
	}))
}
