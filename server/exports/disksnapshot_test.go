package exports_test

import (
	"bytes"
	"fmt"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
	. "stowage.dev/stowage/server/storage/storagetest"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/initiator"
)

func TestADenyCutsOffTheSessionOfASnapshot(t *testing.T) {
	t.Parallel()
	a, ctx := servertest.Start(t), t.Context()
	const client = "127.0.0.1"
	volume := Got(a.Client.CreateVolume(ctx,
		api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: MiB, Grants: []api.Grant{{Who: client}}}))(t)
	logIn := func(target string) (*initiator.Session, error) {
		address := fmt.Sprintf("%s:%d", client, volume.ISCSI.Port)
		session, err := initiator.Login(initiator.Config{Address: address, Target: target, ISID: 1})
		if err == nil {
			t.Cleanup(func() { _ = session.Close() })
		}
		return session, err
	}
	first, later := bytes.Repeat([]byte("a"), 4096), bytes.Repeat([]byte("b"), 4096)
	live := Got(logIn(volume.ISCSI.Target))(t)
	Got(live.Run(initiator.Write(0, first)))(t)
	snapshot := Got(a.Client.CreateSnapshot(ctx, api.CreateSnapshot{Volume: "db"}))(t)
	snapshot = Got(a.Client.WaitForSnapshot(ctx, snapshot, nil))(t)
	old := Got(logIn(snapshot.ISCSITarget))(t)
	Got(live.Run(initiator.Write(0, later)))(t) // The new session has not replaced this one.
	Equal(t, ErrOf(old.Run(initiator.Write(0, later))) != nil, true)
	Equal(t, Got(old.Run(initiator.Read(0, 8)))(t), first)
	for _, suffix := range []string{":", ":x", ":" + volume.ID, ":000000000000000000000000"} {
		Equal(t, ErrOf(logIn(volume.ISCSI.Target+suffix)) != nil, true)
	}
	Refused(t, a.Client.DeleteSnapshot(ctx, snapshot.ID), api.CodeBusy, "attached")

	Got(a.Client.Deny(ctx, "db", client))(t)
	Equal(t, ErrOf(old.Run(initiator.Read(0, 8))) != nil, true)
	await.Until(t, "the snapshot is deleted", func() bool { return a.Client.DeleteSnapshot(ctx, snapshot.ID) == nil })
}
