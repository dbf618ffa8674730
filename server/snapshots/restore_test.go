package snapshots_test

import (
	"testing"

	"stowage.dev/stowage/api"
	. "stowage.dev/stowage/server/storage/storagetest"
)

func TestARestoreFaultsTheInitiatorsThatWereCutOffWithoutALogout(t *testing.T) {
	t.Parallel()
	const cutOff, loggedOut = "iqn.2026-12.test:cut-off", "iqn.2026-12.test:logged-out"
	a := New(t)
	a.Create(Request("db", api.TypeBlock))
	a.Snapshot("db", "s")
	disk := a.Attach("db")
	disk.Cache.Login(cutOff, "1").Disconnect()
	disk.Cache.Login(loggedOut, "1").Logout()
	disk.Detach()

	Got(a.Snapshots.Restore(a.Ctx, "db@s"))(t)
	Equal(t, a.Await("db").State, api.StateReady)
	a.AwaitEvent("volume.fault", "restored to a snapshot")
	a.Restart()
	disk = a.Attach("db")
	defer disk.Detach()
	for initiator, faulted := range map[string]bool{cutOff: true, loggedOut: false} {
		session := disk.Cache.Login(initiator, "1")
		Equal(t, []any{initiator, session.Faulted()}, []any{initiator, faulted})
		session.Logout()
	}
}
