package backup_test

import (
	"os"
	"testing"

	"stowage.dev/stowage/api"
	. "stowage.dev/stowage/server/storage/storagetest"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/require"
)

func TestARestoredBackupOfAPrivateVolumeIsPrivate(t *testing.T) {
	need.Root(t)
	f := simple(t)
	request := Request("lab", api.TypeFile)
	request.Protocols = []api.Protocol{api.ProtocolSMB}
	f.Create(request)
	f.backUp("lab")
	Got(f.Volumes.Update(f.Ctx, "lab", api.UpdateVolume{SMBUsers: &[]string{"@2000"}}))(t)
	requirePrivate := func(f *fixture) {
		t.Helper()
		twin := f.restore(api.RestoreBackup{Backup: "lab", As: "twin"})
		require.Equal(t, []string{"@2000"}, twin.SMBUsers)
		require.Equal(t, "", Got(f.Volumes.GetWithSecrets(f.Ctx, "twin"))(t).SMB.Password)
		require.Equal(t, 0o770, Got(os.Stat(f.root(twin)))(t).Mode().Perm())
	}
	requirePrivate(f) // The backup is older than the volume's users.
	f.backUp("lab")
	requirePrivate(newFixture(t, f.program, f.repository))
}
