package doctor

import (
	"context"
	"errors"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/backup"
	"stowage.dev/stowage/server/restic"
	"stowage.dev/stowage/test/require"
)

type fakeBackups struct {
	noRestic error
	targets  []api.BackupTarget
	volumes  []backup.VolumeStatus
}

func (f fakeBackups) Program(context.Context) (restic.Program, error) {
	return restic.Program{Version: restic.MinVersion}, f.noRestic
}

func (f fakeBackups) Status(context.Context) ([]api.BackupTarget, []backup.VolumeStatus) {
	return f.targets, f.volumes
}

func TestBackupsAreChecked(t *testing.T) {
	verdicts := func(f fakeBackups) (all []api.Verdict) {
		for _, finding := range CheckBackups(t.Context(), f) {
			all = append(all, finding.Verdict)
		}
		return all
	}
	const ok, warning, failure = api.VerdictOK, api.VerdictWarning, api.VerdictFailure
	tooOld := errors.New("too old")
	require.Equal(t, []api.Verdict{ok}, verdicts(fakeBackups{noRestic: tooOld}))
	require.Equal(t, []api.Verdict{failure, ok, warning, failure, failure}, verdicts(fakeBackups{
		noRestic: tooOld, volumes: []backup.VolumeStatus{{Target: "full", Failure: "no space"}},
		targets: []api.BackupTarget{{Name: "new"}, {Name: "unread", Backups: 1}, {Problem: "damaged"}, {Name: "full"}},
	}))
}
