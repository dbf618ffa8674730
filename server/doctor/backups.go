package doctor

import (
	"context"
	"fmt"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/backup"
	"stowage.dev/stowage/server/restic"
)

// Backups is what the checks of backups read.
type Backups interface {
	Program(context.Context) (restic.Program, error)
	Status(context.Context) ([]api.BackupTarget, []backup.VolumeStatus)
}

// CheckBackups checks restic's version, and reports what is known of each target. It contacts no target.
func CheckBackups(ctx context.Context, backups Backups) []api.Finding {
	targets, volumes := backups.Status(ctx)
	c := check{"backup-program", "restic"}
	program, err := backups.Program(ctx)
	finding := c.pass("version %s is installed", program.Version)
	if err != nil && len(targets) > 0 {
		finding = c.fail("apt install restic", "%v", err)
	} else if err != nil {
		finding = c.pass("no backup target needs it yet; %v", err)
	}
	findings := []api.Finding{finding}
	for _, target := range targets {
		var failures []string
		for _, volume := range volumes {
			if volume.Target == target.Name && volume.Failure != "" {
				failures = append(failures, fmt.Sprintf("volume %q: %s", volume.VolumeName, volume.Failure))
			}
		}
		switch c := (check{"backup-target", target.Name}); {
		case target.Problem != "":
			finding = c.fail("remove that cause, then stowage backup verify "+target.Name, "%s", target.Problem)
		case len(failures) > 0:
			finding = c.fail("remove that cause, then stowage backup create VOLUME --to "+target.Name,
				"the last backup failed for %s", examples(failures))
		case target.Backups > 0 && target.VerifiedAt == nil && target.VerifyEverySeconds == 0 && !target.ReadOnly:
			finding = c.warn("stowage backup target set "+target.Name+" --verify-every 7d",
				"its backups have never been read back")
		default:
			finding = c.pass("nothing has failed; the number of its backups is %d", target.Backups)
		}
		findings = append(findings, finding)
	}
	return findings
}
