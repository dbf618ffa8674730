package snapshots_test

import (
	"testing"

	"stowage.dev/stowage/api"
	. "stowage.dev/stowage/server/storage/storagetest"
)

func TestASnapshotIsFoundByTheNameThatItIsListedUnder(t *testing.T) {
	t.Parallel()
	a := New(t)
	a.Create(Request("research", api.TypeFile))
	a.Put("research", "first")
	a.Snapshot("research", "n1")
	oldest := a.Snapshot("research", "twice")
	Must(t, a.Volumes.Delete(a.Ctx, "research"))
	Must(t, a.Volumes.Purge(a.Ctx, "research"))
	a.Create(Request("research", api.TypeFile))
	a.Snapshot("research", "n2")
	a.Snapshot("research", "twice")
	Must(t, a.Volumes.Delete(a.Ctx, "research"))
	a.Create(Request("research", api.TypeFile))
	a.Put("research", "third")

	a.Create(api.CreateVolume{Name: "copy", From: "research@n1"})
	Equal(t, a.Text("copy"), "first")
	for _, ref := range []string{"research@n1", "Research@N2"} {
		if ErrOf(a.Snapshots.Restore(a.Ctx, ref)) == nil {
			t.Fatalf("%s was restored over another volume", ref)
		}
		Must(t, a.Snapshots.Delete(a.Ctx, ref))
	}
	Equal(t, a.Text("research"), "third")
	Refused(t, a.Snapshots.Delete(a.Ctx, "research@twice"), api.CodePrecondition, oldest.ID)
	current := a.Snapshot("research", "twice")
	Equal(t, Got(a.Snapshots.Get(a.Ctx, "research@twice"))(t).ID, current.ID)
}
