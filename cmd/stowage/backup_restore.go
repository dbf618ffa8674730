package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
)

const (
	restorePoolUsage = "the `pool` to restore into (default: one with the old pool's name, or else the default pool)"
	grantsUsage      = "restore the grants too, except those to Kubernetes nodes"
	applianceUsage   = "the `ID` or host name of the appliance that made the backups, if there are several"

	noGrantsNote = " It has no grants, so no client can access it until you run `stowage volume allow`."
)

func newBackupRestore() *cobra.Command {
	var request api.RestoreBackup
	command := clientCommand(&cobra.Command{
		Use: "restore VOLUME|BACKUP_ID", Short: "Restore a backup, or a volume's newest one, as a new volume",
		Example: "  stowage backup restore db --as db-restored", ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		backup, err := s.client.Backup(s.ctx, args[0], request.Target)
		if err != nil {
			return err
		}
		request.Backup, request.Target = backup.ID, backup.Target
		volume, err := s.client.RestoreBackup(s.ctx, request)
		if err == nil {
			volume, err = s.waitForVolume(volume, "Restoring")
		}
		if err != nil {
			return err
		}
		if backup.GroupSize > 1 {
			s.notef("It was backed up together with other volumes. To restore them all, run "+
				"`stowage backup restore-all %s --group %s`.", backup.Target, backup.Group)
		}
		return showLine(s.printer, volume, "Volume %q holds %q as it was at %s.%s", volume.Name, backup.VolumeName,
			formatTime(backup.SnapshotAt), either(len(volume.Grants) == 0, noGrantsNote, ""))
	})
	flags := command.Flags()
	flags.StringVar(&request.As, "as", "", "the new volume's `name` (default: the name in the backup)")
	flags.StringVar(&request.Pool, "pool", "", restorePoolUsage)
	flags.BoolVar(&request.KeepID, "keep-id", false, "keep the volume's ID and secrets, so its PersistentVolume works")
	flags.BoolVar(&request.Grants, "grants", false, grantsUsage)
	completeFlag(command, "pool", complete(poolNames))
	return addBackupTargetFlag(command, &request.Target, "target", "the `target` to restore from (default: any)")
}

func newBackupRestoreAll() *cobra.Command {
	var request api.RestoreAllBackups
	command := clientCommand(&cobra.Command{
		Use: "restore-all TARGET", Short: "Restore the newest backup of each volume, with its name and ID",
		Long: `Restore the newest backup of each volume in a target, with its name, ID and secrets. Volumes that
exist are skipped, so the command is safe to repeat.`,
		Example: `  stowage backup restore-all offsite --grants
  stowage backup restore-all offsite --group 4f1c0a9be2d37c58a6b01e77 --suffix=-monday`,
		ValidArgsFunction: completeFirst(backupTargetNames),
	}, func(s *session, args []string) error {
		plan, err := s.client.RestoreAllBackups(s.ctx, args[0], request)
		if err != nil {
			return err
		}
		for _, note := range plan.Notes {
			s.notef("Note: %s.", note)
		}
		if _, err := s.waitForJob(plan.Job, "Restoring"); err != nil {
			return err
		}
		return showList(s.printer, plan.Backups, "RESTORED|AS OF|BACKUP", func(b api.Backup) []string {
			return []string{b.VolumeName + api.Fold(request.Suffix), formatTime(b.SnapshotAt), b.ID}
		})
	})
	flags := command.Flags()
	flags.StringVar(&request.Appliance, "appliance", "", applianceUsage)
	flags.StringVar(&request.Group, "group", "", "restore the volumes of the backup group with this `ID`")
	flags.StringVar(&request.Suffix, "suffix", "", "restore copies with new IDs, and add this `text` to each name")
	flags.StringVar(&request.Pool, "pool", "", restorePoolUsage)
	flags.BoolVar(&request.Grants, "grants", false, grantsUsage)
	completeFlag(command, "pool", complete(poolNames))
	return command
}

// restoredFile is the result of `backup restore-file`.
type restoredFile struct {
	Path string `json:"path"`
}

func newBackupRestoreFile() *cobra.Command {
	var target, to string
	command := clientCommand(&cobra.Command{
		Use:   "restore-file VOLUME|BACKUP_ID PATH",
		Short: "Fetch one file of a file volume, or a directory as a tar archive",
		Example: `  stowage backup restore-file web reports/2026.ods
  stowage backup restore-file web reports --to reports.tar`,
		ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		if to == "-" {
			return s.client.ReadBackupFile(s.ctx, args[0], target, args[1], s.stdout)
		}
		to = cmp.Or(to, path.Base(args[1]))
		file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return fmt.Errorf("%w; a restore replaces nothing, so name a new file with --to", err)
		}
		err = s.client.ReadBackupFile(s.ctx, args[0], target, args[1], file)
		if err = cmp.Or(err, file.Sync(), file.Close()); err != nil {
			return errors.Join(err, os.Remove(to))
		}
		return showLine(s.printer, restoredFile{to}, "%q is written to %q.", args[1], to)
	})
	command.Flags().StringVar(&to, "to", "",
		"the new `file` to write, or - for standard output (default: PATH's last part)")
	return addBackupTargetFlag(command, &target, "target", "the `target` to restore from (default: any)")
}

func newSettingsRestore() *cobra.Command {
	var request api.RestoreSettings
	command := withYesFlag(clientCommand(&cobra.Command{
		Use: "restore TARGET", Short: "Restore an appliance's settings and CA from a backup, at the next start",
		Long: `Restore an appliance's settings from a backup. They take effect at the next start, which adds the
saved settings that this appliance lacks, and replaces its certificate authority (CA) with the saved one.`,
		Example:           "  stowage backup settings restore offsite",
		ValidArgsFunction: completeFirst(backupTargetNames),
	}, func(s *session, args []string) error {
		if err := s.confirm("Restore the settings in %q? The saved tokens will work here, the saved schedules "+
			"will run, and the saved CA will replace this appliance's.", args[0]); err != nil {
			return err
		}
		saved, err := s.client.RestoreSettings(s.ctx, args[0], request)
		if err != nil {
			return err
		}
		return showLine(s.printer, saved, "The settings of %q as of %s take effect when Stowage is restarted.",
			saved.Host, formatTime(saved.SavedAt))
	}))
	command.Flags().StringVar(&request.Appliance, "appliance", "", applianceUsage)
	command.Flags().StringVar(&request.Group, "group", "",
		"restore the settings that were saved with the backup group of this `ID` (default: the newest settings)")
	return command
}
