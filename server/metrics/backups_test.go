package metrics

import (
	"context"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/backup"
	"stowage.dev/stowage/test/require"
)

type fakeBackups struct{}

func (fakeBackups) Status(context.Context) ([]api.BackupTarget, []backup.VolumeStatus) {
	return []api.BackupTarget{{Name: "usb", Problem: "damaged", VerifiedAt: new(time.Unix(7, 0))}},
		[]backup.VolumeStatus{{VolumeName: "v0", Target: "usb", Latest: time.Unix(9, 0), Failure: "full"}}
}

func TestAScrapeShowsBackups(t *testing.T) {
	require.Contains(t, scrape(appliance(t, 0, 0)),
		`stowage_backup_last_success_timestamp_seconds{target="usb",volume="v0"} 9`,
		`stowage_backup_failing{target="usb",volume="v0"} 1`, `stowage_backup_target_healthy{target="usb"} 0`,
		`stowage_backup_target_verified_timestamp_seconds{target="usb"} 7`)
}
