package snapshots_test

import (
	"context"
	"testing"

	"stowage.dev/stowage/api"
	. "stowage.dev/stowage/server/storage/storagetest"
)

func TestACancelledRestoreLeavesTheVolumeAsItWas(t *testing.T) {
	EachType(t, func(t *testing.T, kind api.VolumeType) {
		a := New(t)
		a.Create(Request("db", kind))
		a.Put("db", "first")
		WithSnapshot(a)
		reached, release := a.Stall(a.Path("default"), "copy")
		Got(a.Snapshots.Restore(a.Ctx, "db@s"))(t)
		<-reached
		job := Got(a.ListJobs(a.Ctx, api.JobFilter{Volume: "db", Active: true}))(t).Items[0]
		Equal(t, job.Description, `restore volume "db" to snapshot "db@s"`)

		impatient, stopWaiting := context.WithCancel(a.Ctx)
		stopWaiting()
		Refused(t, ErrOf(a.Jobs.Cancel(impatient, job.ID)), api.CodeBusy, "being stopped")
		release()
		Equal(t, Got(a.Jobs.Cancel(a.Ctx, job.ID))(t).State, api.JobCancelled)
		Equal(t, []any{a.Await("db").State, a.Text("db")}, []any{api.StateReady, "later"})
		Equal(t, a.EventsOf("volume.failed"), nil)
		a.RequireConsistent()
	})
}
