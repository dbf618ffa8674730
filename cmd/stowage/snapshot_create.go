package main

import (
	"strings"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
)

func newSnapshotCreate() *cobra.Command {
	var labels []string
	command := withYesFlag(clientCommand(&cobra.Command{
		Use: "create VOLUME[@SNAPSHOT]...", Short: "Take snapshots of volumes at one instant; they may be in use",
		Long: "Take snapshots of volumes, which may be in use. The default name is the time in UTC.\n" +
			"Several volumes are snapshotted at the same instant, and either all succeed or none does.\n" +
			"With -o json, several snapshots are printed as an array.",
		Example: `  stowage snapshot create db@monday
  stowage snapshot create db db-log`,
		ValidArgsFunction: complete(volumeNames),
	}, func(s *session, args []string) error {
		requests, err := parseSnapshotRequests(args, labels)
		if err != nil {
			return err
		}
		snapshots, err := s.takeSnapshots(requests, true)
		if api.CodeOf(err) == api.CodeAlreadyExists {
			if snapshots, err = s.takeSnapshots(requests, false); err == nil {
				s.notef("Snapshot %q exists already, so no new one was taken.", snapshotName(snapshots[0]))
			}
		}
		for i := 0; i < len(snapshots) && err == nil; i++ {
			snapshots[i], err = await(s, "Copying", snapshots[i], s.client.WaitForSnapshot)
			if err == nil && snapshots[i].Caveat != "" {
				s.notef("Warning: %s", snapshots[i].Caveat)
			}
		}
		if err != nil {
			return err
		}
		asText := func() {
			for _, snapshot := range snapshots {
				s.linef("Snapshot %q holds the volume as it was at %s.",
					snapshotName(snapshot), formatTime(snapshot.CreatedAt))
			}
		}
		if len(snapshots) == 1 {
			return show(s.printer, snapshots[0], asText)
		}
		return show(s.printer, snapshots, asText)
	}))
	command.Flags().StringArrayVar(&labels, "label", nil, "add the label `KEY=VALUE`; may be repeated")
	command.Flag("yes").Hidden = true // It never asks, but takes the flag as its siblings do.
	return command
}

func parseSnapshotRequests(args, typedLabels []string) (requests []api.CreateSnapshot, err error) {
	labels, err := parseLabels(typedLabels)
	if err != nil {
		return nil, err
	}
	for _, arg := range args {
		volume, name, named := strings.Cut(arg, "@")
		if named && name == "" { // A script's variable may have been empty.
			return nil, usagef("%.80q names no snapshot; write db@monday, or just db to name it by the time", arg)
		}
		requests = append(requests, api.CreateSnapshot{Volume: volume, Name: name, Labels: labels})
	}
	return requests, nil
}

// takeSnapshots takes one snapshot, or several as a group.
func (s *session) takeSnapshots(requests []api.CreateSnapshot, mustBeNew bool) ([]api.Snapshot, error) {
	for i := range requests {
		requests[i].MustBeNew = mustBeNew
	}
	if len(requests) == 1 {
		snapshot, err := s.client.CreateSnapshot(s.ctx, requests[0])
		return []api.Snapshot{snapshot}, err
	}
	group, err := s.client.CreateSnapshotGroup(s.ctx, api.CreateSnapshots{Snapshots: requests})
	return group.Snapshots, err
}
