package web_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/require"
)

// stuckRestic stands in for a restic with an empty repository, whose backups never end.
const stuckRestic = `#!/bin/sh
case "$1 $2" in
version*) echo restic 0.18.1 ;;
*" snapshots") echo '[]' ;;
*" backup") touch "$0.runs"; exec sleep 600 ;;
esac
`

func TestARunningJobIsCancelledThroughTheAPIAndFromItsPage(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "restic")
	// A program that was written here could not be run while another test's child still holds it open.
	install := exec.Command("sh", "-c", `cat >"$0" && chmod +x "$0"`, program)
	install.Stdin = strings.NewReader(stuckRestic)
	require.NoError(t, install.Run())
	a := servertest.Start(t, "--restic", program)
	u, ctx := signIn(t, a, a.Token), t.Context()
	must(a.Client.CreateVolume(ctx, api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: 1 << 20}))
	must(a.Client.AddBackupTarget(ctx, api.AddBackupTarget{Name: "usb", Repository: t.TempDir()}))

	for _, cancel := range []func(id string){
		func(id string) { must(a.Client.CancelJob(ctx, id)) },
		func(id string) { u.submit(u.get("/jobs").find(`href="([^"]*/jobs/` + id + `/cancel)"`)) },
	} {
		id := must(a.Client.CreateBackup(ctx, api.CreateBackup{Sources: []string{"db"}, Target: "usb"})).Job.ID
		await.Until(t, "restic runs", func() bool { return os.Remove(program+".runs") == nil })
		cancel(id)
		require.Equal(t, api.JobCancelled, must(a.Client.Job(ctx, id)).State)
	}
}
