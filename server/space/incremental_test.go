package space_test

import (
	"os"
	"path/filepath"
	"testing"

	"stowage.dev/stowage/api"
	. "stowage.dev/stowage/server/storage/storagetest"
)

func TestASnapshotNeedsSpaceOnlyForWhatChangedEvenAfterACrash(t *testing.T) {
	t.Parallel()
	a := New(t, MountSmall("default", 100*MiB))
	a.CreateUsing("db", 48*MiB, 34*MiB)
	a.Snapshot("db", "first") // It leaves 9 MiB.
	change := func(value byte) {
		attachment := a.Attach("db")
		Got(attachment.Disk.WriteAt([]byte{value}, 33*MiB))(t) // That band holds 2 MiB.
		attachment.Detach()
		a.Quiesce()
	}
	change('a')
	a.Snapshot("db", "second")
	change('b')
	Must(t, os.Remove(filepath.Join(a.Path("default"), "volumes", a.Await("db").ID, "data", "bands")))
	a.Snapshot("db", "third")
	Equal(t, Got(a.Snapshots.Get(a.Ctx, "db@third"))(t).UsedBytes/MiB, 2)
	a.RequireConsistent()
}

func TestSnapshotsOfEmptyVolumesLeaveThePoolConsistent(t *testing.T) {
	t.Parallel()
	a := New(t, onExt4(32*MiB))
	for _, kind := range []api.VolumeType{api.TypeBlock, api.TypeFile} {
		a.Create(sized(string(kind), kind, MiB))
		a.Snapshot(string(kind), "s")
		a.RequireConsistent()
	}
}
