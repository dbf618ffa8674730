package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
)

func newBackup() *cobra.Command {
	command := group("backup", "Back up volumes to restic repositories, and restore them",
		newBackupTarget(), newBackupCreate(), newBackupList(), newBackupRestore(), newBackupRestoreAll(),
		newBackupRestoreFile(), newBackupVerify(), newBackupDelete(),
		group("settings", "Back up and restore the appliance's own settings", newSettingsSave(), newSettingsRestore()))
	command.Aliases = []string{"backups"}
	return command
}

func addBackupTargetFlag(command *cobra.Command, target *string, name, usage string) *cobra.Command {
	command.Flags().StringVar(target, name, "", usage)
	completeFlag(command, name, complete(backupTargetNames))
	return command
}

func (s *session) backups(filter api.BackupFilter) ([]api.Backup, error) {
	return client.All(func(paging api.Paging) (api.Page[api.Backup], error) {
		filter.Paging = paging
		return s.client.Backups(s.ctx, filter)
	})
}

func (s *session) showBackups(backups []api.Backup) error {
	const heading = "ID|VOLUME|TARGET|AS OF|TYPE|SIZE|ADDED|SCHEDULE|HOST|GROUP"
	return showList(s.printer, backups, heading, func(b api.Backup) []string {
		return []string{
			b.ID, b.VolumeName, b.Target, formatTime(b.SnapshotAt), string(b.Type), api.FormatSize(b.SizeBytes),
			api.FormatSize(b.AddedBytes), b.Schedule, b.Host, either(b.GroupSize > 1, b.Group, ""),
		}
	})
}

// backUp runs a backup, and waits for it.
func (s *session) backUp(sources []string, target string) (started api.StartedBackup, err error) {
	if target == "" {
		return started, usagef("--to is missing; `stowage backup target list` shows the targets")
	}
	if started, err = s.client.CreateBackup(s.ctx, api.CreateBackup{Sources: sources, Target: target}); err == nil {
		started.Job, err = s.waitForJob(started.Job, "Backing up")
	}
	return started, err
}

func newBackupCreate() *cobra.Command {
	var target string
	return addBackupTargetFlag(clientCommand(&cobra.Command{
		Use: "create VOLUME[@SNAPSHOT]...", Short: "Back up volumes, which may be in use",
		Long: `Back up volumes, which may be in use. Several volumes are snapshotted at the same instant, and form a
backup group. If you name a snapshot of a snapshot group, the group's other snapshots are backed up too.

Stowage keeps the latest snapshot that it took of each volume, so that the next backup reads only what has changed.
With -o json, one backup is an object, and a group is an array.`,
		Example: "  stowage backup create db --to offsite", ValidArgsFunction: complete(sourceNames),
	}, func(s *session, args []string) error {
		started, err := s.backUp(args, target)
		if err != nil {
			return err
		}
		backups, err := s.backups(api.BackupFilter{Target: target, Group: started.Group})
		if err != nil {
			return err
		}
		for _, made := range backups {
			if made.Caveat != "" {
				s.notef("Warning: volume %q: %s", made.VolumeName, made.Caveat)
			}
		}
		if len(backups) != 1 {
			return s.showBackups(backups)
		}
		made := backups[0]
		return showLine(s.printer, made, "Backup %s in %q holds volume %q as it was at %s. It added %s.",
			made.ID, made.Target, made.VolumeName, formatTime(made.SnapshotAt), api.FormatSize(made.AddedBytes))
	}), &target, "to", "the `target` to back up to")
}

func newBackupList() *cobra.Command {
	var filter api.BackupFilter
	command := clientCommand(&cobra.Command{
		Use: "list [VOLUME]", Aliases: []string{"ls"}, Short: "List backups, the newest first",
		Example: "  stowage backup list db", ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		filter.Volume = cmp.Or(args...)
		backups, err := s.backups(filter)
		if err != nil {
			return err
		}
		return s.showBackups(backups)
	})
	command.Flags().BoolVar(&filter.Refresh, "refresh", false,
		"reread the repositories, to see other appliances' changes")
	command.Flags().StringVar(&filter.Group, "group", "", "list only the backup group with this `ID`")
	return addBackupTargetFlag(command, &filter.Target, "target", "list only this `target`")
}

func newBackupVerify() *cobra.Command {
	var request api.VerifyBackups
	command := clientCommand(&cobra.Command{
		Use: "verify TARGET", Short: "Read back all data in a target",
		Example: "  stowage backup verify offsite", ValidArgsFunction: completeFirst(backupTargetNames),
	}, func(s *session, args []string) error {
		job, err := s.client.VerifyBackups(s.ctx, args[0], request)
		if err == nil {
			_, err = s.waitForJob(job, "Verifying")
		}
		if err != nil {
			return err
		}
		target, err := s.client.BackupTarget(s.ctx, args[0])
		if err != nil {
			return err
		}
		return showLine(s.printer, target, "All data in backup target %q is intact.", target.Name)
	})
	command.Flags().BoolVar(&request.Repair, "repair", false, "remove damaged data, so that backups store it again")
	return command
}

func newBackupDelete() *cobra.Command {
	var target string
	return addBackupTargetFlag(withYesFlag(clientCommand(&cobra.Command{
		Use: "delete BACKUP_ID", Aliases: []string{"rm"}, Short: "Delete a backup permanently",
		Example: "  stowage backup delete 4f1c0a9be2d37c58a6b01e77",
	}, func(s *session, args []string) error {
		backup, err := s.client.Backup(s.ctx, args[0], target)
		if err != nil {
			return err
		} else if backup.ID != api.Fold(args[0]) {
			return usagef("%q is a volume; give the ID of one of its backups, from `stowage backup list`", args[0])
		}
		what := fmt.Sprintf("backup of volume %q as of %s", backup.VolumeName, formatTime(backup.SnapshotAt))
		if err := s.confirm("Delete the %s from %q? This cannot be undone.", what, backup.Target); err != nil {
			return err
		}
		job, err := s.client.DeleteBackup(s.ctx, backup.ID, backup.Target)
		if err == nil {
			_, err = s.waitForJob(job, "Deleting")
		}
		if err != nil {
			return err
		}
		return showLine(s.printer, removed{backup.ID, backup.VolumeName}, "The %s is deleted.", what)
	})), &target, "target", "the `target` that holds it (default: any)")
}

func newSettingsSave() *cobra.Command {
	var target string
	return addBackupTargetFlag(clientCommand(&cobra.Command{
		Use: "save", Short: "Back up the settings now; each volume backup includes them too",
		Example: "  stowage backup settings save --to offsite",
	}, func(s *session, _ []string) error {
		started, err := s.backUp(nil, target)
		if err != nil {
			return err
		}
		return showLine(s.printer, started, "The appliance's settings are backed up to %q.", target)
	}), &target, "to", "the `target` to back up to")
}
