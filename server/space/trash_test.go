package space_test

import (
	"testing"

	"stowage.dev/stowage/api"
	. "stowage.dev/stowage/server/storage/storagetest"
)

func TestANewVolumeLeavesTheTrashUntilItsWritesNeedTheBlocks(t *testing.T) {
	EachType(t, func(t *testing.T, kind api.VolumeType) {
		a := New(t, onExt4(48*MiB))
		a.Create(sized("db", kind, 28*MiB))
		write(a, "db", 24*MiB)
		Must(t, a.Volumes.Delete(a.Ctx, "db"))
		a.Create(sized("db", kind, 28*MiB))
		Equal(t, maintain(a), "db")

		// No maintenance runs here, so the write finds the filesystem full, and has to wait for the purge.
		fillAll(a)
		a.AwaitEvent("trash.evicted", `"db"`)
		Equal(t, maintain(a), "")
	})
}

func TestARefusedRequestPurgesNothing(t *testing.T) {
	t.Parallel()
	a := New(t, MountSmall("default", 100*MiB))
	a.CreateUsing("old", 5*MiB, 5*MiB)
	Must(t, a.Volumes.Delete(a.Ctx, "old"))
	a.CreateUsing("db", 40*MiB, 40*MiB)
	a.Snapshot("db", "s")
	write(a, "db", 40*MiB)
	Refused(t, trySnapshot(a, "db", "t"), api.CodeNoSpace)
	Refused(t, ErrOf(a.Snapshots.Restore(a.Ctx, "db@s")), api.CodeNoSpace)
	Refused(t, ErrOf(a.Volumes.Create(a.Ctx, cloneOf("db", "copy"))), api.CodeNoSpace)
	Equal(t, maintain(a), "old")
}

func TestTheTrashStaysIfASnapshotHoldsItsBlocks(t *testing.T) {
	t.Parallel()
	a := New(t, onXFS(300*MiB))
	a.Create(sized("old", api.TypeBlock, 8*MiB))
	fillAll(a)
	a.Snapshot("old", "s")
	Must(t, a.Volumes.Delete(a.Ctx, "old"))
	available := Got(a.Pools.Get(a.Ctx, "default"))(t).Space.AvailableBytes
	Refused(t, tryDisk(a, "new", available+4*MiB), api.CodeNoSpace, "snapshots hold 8 MiB")
	Must(t, tryDisk(a, "new", 100*MiB))
	allocateForeign(a, Got(a.Pools.Get(a.Ctx, "default"))(t).Space.FreeBytes-2*MiB)
	Equal(t, maintain(a), "old")
}

func TestADeleteOnAFullPoolIsKnownBeforehandToBeFinal(t *testing.T) {
	t.Parallel()
	a := New(t, MountSmall("default", 100*MiB))
	a.CreateUsing("db", 10*MiB, 10*MiB)
	a.CreateUsing("other", 10*MiB, 0)
	Equal(t, a.Await("db").DeleteIsFinal, false)
	a.Fill("default")
	maintain(a)
	Equal(t, a.Await("db").DeleteIsFinal, true)
	Must(t, a.Volumes.Delete(a.Ctx, "db"))
	a.AwaitEvent("volume.deleted", "will be purged at once")
	Equal(t, maintain(a), "")
}
