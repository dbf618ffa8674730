package main

import (
	"strconv"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/recipe"
)

func newSnapshotShow() *cobra.Command {
	command := clientCommand(&cobra.Command{
		Use: "show VOLUME@SNAPSHOT", Short: "Describe a snapshot, and print how clients can read it",
		Example: "  stowage snapshot show db@monday", ValidArgsFunction: completeFirst(snapshotNames),
	}, func(s *session, args []string) error {
		snapshot, err := s.client.Snapshot(s.ctx, args[0])
		if err != nil {
			return err
		}
		var volume api.Volume
		if snapshot.ISCSITarget != "" {
			get := s.client.Volume
			if s.wantsSecrets() {
				get = s.client.VolumeWithSecrets
			}
			if volume, err = get(s.ctx, snapshot.VolumeID); err != nil {
				return err
			}
		}
		return show(s.printer, snapshot, func() {
			s.describeSnapshot(snapshot)
			s.printRecipes(recipe.ForSnapshot(volume, snapshot))
		})
	})
	addSecretsFlag(command)
	return command
}

func (s *session) describeSnapshot(snapshot api.Snapshot) {
	var f fields
	f.add("Name", snapshotName(snapshot))
	f.add("ID", snapshot.ID)
	f.add("Type", string(snapshot.Type))
	f.add("Pool", snapshot.Pool)
	f.add("State", formatState(snapshot.State, snapshot.Progress))
	f.add("Problem", snapshot.Problem)
	f.add("Warning", snapshot.Caveat)
	if files := snapshot.UnstableFiles; files != nil {
		f.add("Kept changing", mapSlice(files.Paths, strconv.Quote)...)
	}
	f.add("Size", api.FormatSize(snapshot.SizeBytes)+", with "+api.FormatSize(snapshot.DataBytes)+" of data")
	f.add("Deleting frees", api.FormatSize(snapshot.UsedBytes))
	f.add("Taken", formatTime(snapshot.CreatedAt))
	f.add("Target", snapshot.ISCSITarget)
	f.add("Owner", snapshot.Owner)
	f.add("Held", either(snapshot.Held, "yes, until `stowage snapshot release "+snapshotName(snapshot)+"`", ""))
	f.add("Labels", formatLabels(snapshot.Labels)...)
	if snapshot.Group != "" {
		f.add("Group", snapshot.Group)
		group, err := s.client.SnapshotGroup(s.ctx, snapshot.Group)
		if err != nil {
			s.notef("The rest of its group is not shown: %v", err)
		}
		f.add("Same instant", mapSlice(group.Snapshots, snapshotName)...)
	}
	s.columns(f)
}
