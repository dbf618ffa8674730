package main

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
)

func newSnapshot() *cobra.Command {
	command := group("snapshot", "Take, list, restore and delete snapshots",
		newSnapshotCreate(), newSnapshotList(), newSnapshotRestore(), newSnapshotDelete())
	command.Aliases = []string{"snapshots"}
	return command
}

func snapshotName(snapshot api.Snapshot) string { return snapshot.VolumeName + "@" + snapshot.Name }

func newSnapshotCreate() *cobra.Command {
	var labels []string
	command := withYesFlag(clientCommand(&cobra.Command{
		Use: "create VOLUME@SNAPSHOT", Short: "Take a snapshot of a volume, which may be in use",
		Example: "  stowage snapshot create db@monday", ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) (err error) {
		request := api.CreateSnapshot{MustBeNew: true}
		var ok bool
		if request.Volume, request.Name, ok = strings.Cut(args[0], "@"); !ok {
			return usagef("%.80q names no snapshot; write VOLUME@SNAPSHOT, like db@monday", args[0])
		}
		if request.Labels, err = parseLabels(labels); err != nil {
			return err
		}
		snapshot, err := s.client.CreateSnapshot(s.ctx, request)
		if api.CodeOf(err) == api.CodeAlreadyExists {
			request.MustBeNew = false
			if snapshot, err = s.client.CreateSnapshot(s.ctx, request); err == nil {
				s.notef("Snapshot %q exists already, so no new one was taken.", snapshotName(snapshot))
			}
		}
		if err != nil {
			return err
		}
		if snapshot, err = await(s, "Copying", snapshot, s.client.WaitForSnapshot); err != nil {
			return err
		}
		if snapshot.Caveat != "" {
			s.notef("Warning: %s", snapshot.Caveat)
		}
		return showLine(s.printer, snapshot, "Snapshot %q holds the volume as it was at %s.", snapshotName(snapshot),
			formatTime(snapshot.CreatedAt))
	}))
	command.Flags().StringArrayVar(&labels, "label", nil, "add the label `KEY=VALUE`; may be repeated")
	command.Flag("yes").Hidden = true // It never asks, but takes the flag as its siblings do.
	return command
}

func newSnapshotList() *cobra.Command {
	return clientCommand(&cobra.Command{
		Use: "list [VOLUME]", Aliases: []string{"ls"}, Short: "List snapshots",
		Example: "  stowage snapshot list db", ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		snapshots, err := client.All(func(paging api.Paging) (api.Page[api.Snapshot], error) {
			return s.client.Snapshots(s.ctx, api.SnapshotFilter{Paging: paging, Volume: cmp.Or(args...)})
		})
		if err != nil {
			return err
		}
		const heading = "SNAPSHOT|ID|POOL|STATE|SIZE|USED|TAKEN|NOTE"
		return showList(s.printer, snapshots, heading, func(snapshot api.Snapshot) []string {
			return []string{
				snapshotName(snapshot), snapshot.ID, snapshot.Pool, formatState(snapshot.State, snapshot.Progress),
				api.FormatSize(snapshot.SizeBytes), api.FormatSize(snapshot.UsedBytes), formatTime(snapshot.CreatedAt),
				cmp.Or(snapshot.Problem, snapshot.Caveat),
			}
		})
	})
}

func newSnapshotRestore() *cobra.Command {
	return withYesFlag(clientCommand(&cobra.Command{
		Use: "restore VOLUME@SNAPSHOT", Short: "Revert a volume to a snapshot; no client may be connected",
		Example: "  stowage snapshot restore db@monday", ValidArgsFunction: completeFirst(snapshotNames),
	}, func(s *session, args []string) error {
		snapshot, err := s.client.Snapshot(s.ctx, args[0])
		if err != nil {
			return err
		}
		taken := formatTime(snapshot.CreatedAt)
		if err := s.confirm("Revert volume %q to %s? Everything written since is lost.", snapshot.VolumeName,
			taken); err != nil {
			return err
		}
		volume, err := s.client.RestoreSnapshot(s.ctx, snapshot.ID)
		if err == nil {
			volume, err = s.waitForVolume(volume, "Restoring")
		}
		if err != nil {
			return err
		}
		return showLine(s.printer, volume, "Volume %q is restored to its state at %s.", volume.Name, taken)
	}))
}

func newSnapshotDelete() *cobra.Command {
	return withYesFlag(clientCommand(&cobra.Command{
		Use: "delete VOLUME@SNAPSHOT", Aliases: []string{"rm"}, Short: "Delete a snapshot permanently",
		Example: "  stowage snapshot delete db@monday", ValidArgsFunction: completeFirst(snapshotNames),
	}, func(s *session, args []string) error {
		snapshot, err := s.client.Snapshot(s.ctx, args[0])
		if err != nil {
			return err
		}
		if err := s.confirm("Delete snapshot %q permanently? This cannot be undone.",
			snapshotName(snapshot)); err != nil {
			return err
		}
		if err := s.client.DeleteSnapshot(s.ctx, snapshot.ID); err != nil {
			return err
		}
		return showLine(s.printer, removed{snapshot.ID, snapshot.Name}, "Snapshot %q is deleted.",
			snapshotName(snapshot))
	}))
}
