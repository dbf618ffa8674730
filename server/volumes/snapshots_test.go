package volumes

import (
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
)

func TestSnapshotsAndClonesOutliveTheirSource(t *testing.T) {
	eachType(t, func(t *testing.T, kind api.VolumeType) {
		a := newAppliance(t)
		a.addPool("other")
		db := a.create(request("db", kind))
		attachment := a.attach("db")
		must(t, storeText(attachment.Data, "first"))
		snap := got(a.CreateSnapshot(a.ctx, api.CreateSnapshot{Volume: "db", Name: "Monday"}))(t)
		must(t, storeText(attachment.Data, "later"))
		got(a.CreateVolume(a.ctx, api.CreateVolume{Name: "live", From: "db"}))(t)
		must(t, storeText(attachment.Data, "final"))
		equal(t, a.snapshot("db", "monday").ID, snap.ID)
		refused(t, errOf(a.CreateSnapshot(a.ctx, api.CreateSnapshot{Volume: "db", Name: "monday", MustBeNew: true})), api.CodeAlreadyExists)
		refused(t, errOf(a.RestoreSnapshot(a.ctx, "db@monday")), api.CodeInUse, client)
		refused(t, errOf(a.CreateVolume(a.ctx, api.CreateVolume{Name: "small", From: "db@monday", SizeBytes: mib})), api.CodeOutOfRange)

		attachment.Detach()
		must(t, a.DeleteVolume(a.ctx, "db"))
		refused(t, errOf(a.RestoreSnapshot(a.ctx, "DB@Monday")), api.CodePrecondition, "undelete")
		must(t, a.PurgeVolume(a.ctx, "db"))
		a.restart()
		listed := got(a.Snapshots(a.ctx, api.SnapshotFilter{Volume: db.ID, Name: "monday"}))(t).Items
		equal(t, []any{len(listed), listed[0].VolumeName, listed[0].UsedBytes > 0}, []any{1, "db", true})

		asked := api.CreateVolume{Name: "big", From: db.ID + "@monday", SizeBytes: 8 * mib, Pool: "other"}
		big := a.create(asked)
		equal(t, *big.Source, api.Source{VolumeID: db.ID, SnapshotID: snap.ID})
		must(t, a.DeleteSnapshot(a.ctx, snap.ID))
		refused(t, a.DeleteSnapshot(a.ctx, snap.ID), api.CodeNotFound)
		equal(t, a.create(asked).ID, big.ID)
		equal(t, []string{a.text("big"), a.text("live")}, []string{"first", "later"})
		a.requireTidy()
	})
}

func TestWhileARestoreRuns(t *testing.T) {
	eachType(t, func(t *testing.T, kind api.VolumeType) {
		a := newAppliance(t)
		a.create(request("db", kind))
		a.put("db", "first")
		withSnapshot(a)
		a.snapshot("db", "other")
		got(a.UpdateVolume(a.ctx, "db", api.UpdateVolume{SizeBytes: new(4 * mib)}))(t)
		reached, release := a.stall(a.folder("default"), "copy")
		for range 2 {
			v := got(a.RestoreSnapshot(a.ctx, "db@s"))(t)
			equal(t, []any{v.State, v.Progress != nil}, []any{api.StateRestoring, true})
		}
		<-reached
		equal(t, a.admits("db", client, clientIQN), false)
		refused(t, errOf(a.RestoreSnapshot(a.ctx, "db@other")), api.CodeBusy)
		refused(t, a.DeleteSnapshot(a.ctx, "db@s"), api.CodeBusy)
		refused(t, a.DeleteVolume(a.ctx, "db"), api.CodeBusy)
		refused(t, errOf(a.CreateSnapshot(a.ctx, api.CreateSnapshot{Volume: "db", Name: "t"})), api.CodeBusy)
		got(a.Deny(a.ctx, "db", client))(t)
		release()
		v := a.await("db")
		equal(t, []any{v.State, v.Problem, v.SizeBytes, len(v.Grants), a.text("db")}, []any{api.StateReady, "", 4 * mib, 0, "first"})
		a.requireTidy()
	})
}

func TestAnUnfinishedCloneIsNotServedAndHoldsItsSource(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.addPool("other")
	a.create(request("db", api.TypeBlock))
	a.put("db", "first")
	a.snapshot("db", "s")
	reached, release := a.stall(a.folder("other"), "rename incoming to data")
	asked := api.CreateVolume{Name: "copy", From: "db", Pool: "other", Grants: []api.Grant{{Who: client}}}
	got(a.CreateVolume(a.ctx, asked))(t)
	<-reached
	v := got(a.CreateVolume(a.ctx, asked))(t)
	equal(t, []any{v.State, *v.Progress}, []any{api.StateCreating, api.Progress{DoneBytes: 2 * mib, TotalBytes: 2 * mib}})
	equal(t, a.admits("copy", client, clientIQN), false)
	refused(t, errOf(a.RestoreSnapshot(a.ctx, "db@s")), api.CodeBusy, "being copied")
	must(t, a.DeleteVolume(a.ctx, "db"))
	refused(t, a.PurgeVolume(a.ctx, "db"), api.CodeBusy, "being copied")
	release()
	equal(t, a.await("copy").State, api.StateReady)
	equal(t, a.text("copy"), "first")
}

func TestAFailedCopySaysWhyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.create(request("db", api.TypeFile))
	a.put("db", "first")
	withSnapshot(a)
	a.atStep(func(_, name string) error {
		if name == "rename incoming to data" || name == "rename incoming to restored" {
			return unix.ENOSPC
		}
		return nil
	})
	got(a.CreateVolume(a.ctx, api.CreateVolume{Name: "copy", From: "db@s"}))(t)
	got(a.CreateSnapshot(a.ctx, api.CreateSnapshot{Volume: "db", Name: "t"}))(t)
	a.awaitCopies()
	got(a.RestoreSnapshot(a.ctx, "db@s"))(t)
	a.requireTidy()
	a.restart()

	equal(t, []api.State{a.await("copy").State, got(a.Snapshot(a.ctx, "db@t"))(t).State, a.await("db").State},
		[]api.State{api.StateFailed, api.StateFailed, api.StateReady})
	for _, words := range []string{`volume "copy": no space`, `snapshot "db@t": no space`, "is as it was: no space"} {
		equal(t, a.needsAttention(words), true)
	}
	refused(t, errOf(a.CreateVolume(a.ctx, api.CreateVolume{Name: "x", From: "db@t"})), api.CodePrecondition)
	equal(t, a.text("db"), "later")
	must(t, a.DeleteVolume(a.ctx, "copy"))
	must(t, a.DeleteSnapshot(a.ctx, "db@t"))
	equal(t, a.names(api.VolumeFilter{Deleted: true}), nil)
	a.requireTidy()
}

func TestAPurgedVolumesSnapshotsGoByItsNameWhileThatIsClear(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	purge := func() {
		must(t, a.DeleteVolume(a.ctx, "db"))
		must(t, a.PurgeVolume(a.ctx, "db"))
	}
	a.create(request("db", api.TypeBlock))
	first := a.snapshot("db", "s")
	purge()
	equal(t, got(a.Snapshot(a.ctx, "DB@s"))(t).ID, first.ID)

	a.create(request("db", api.TypeBlock))
	refused(t, a.DeleteSnapshot(a.ctx, "db@s"), api.CodeNotFound, "earlier volume")
	a.snapshot("db", "s")
	purge()
	refused(t, a.DeleteSnapshot(a.ctx, "db@s"), api.CodeNotFound, "several")
}
