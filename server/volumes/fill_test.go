package volumes_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/record"
	. "stowage.dev/stowage/server/storage/storagetest"
	"stowage.dev/stowage/server/volumes"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
	"stowage.dev/stowage/store/snapshot"
)

func TestAVolumeIsFilledAllOrNothing(t *testing.T) {
	EachType(t, func(t *testing.T, kind api.VolumeType) {
		a := New(t)
		a.Create(Request("db", kind))
		a.Put("db", "first")
		WithSnapshot(a)
		id := store.NewID()
		// Start sends the whole snapshot, and then lets end decide.
		start := func(end func(context.Context) error) (api.Volume, *jobs.Job, error) {
			return a.Volumes.CreateFilled(a.Ctx, volumes.Fill{
				Request: Request("copy", kind), ID: id, Kind: "import", Source: "the test's snapshot",
				Adjust: func(r *record.Volume) error {
					r.Labels = map[string]string{"kept": "yes"}
					return nil
				},
				Write: pool.ToSink(func(ctx context.Context, sink snapshot.Sink, _ pool.Progress) error {
					opened, err := a.Snapshots.Open(ctx, "db@s")
					if err != nil {
						return err
					}
					defer opened.Close()
					return errors.Join(snapshot.Send(ctx, opened.Point, nil, sink, nil), end(ctx))
				}),
			})
		}
		requireFailed := func(words string) {
			t.Helper()
			a.Quiesce()
			Equal(t, []any{a.Await("copy").State, a.NeedsAttention(words)}, []any{api.StateFailed, true})
			a.RequireConsistent()
		}

		_, _, err := start(func(context.Context) error { return errors.New("a checksum differs") })
		Must(t, err)
		requireFailed("a checksum differs")

		sent := make(chan struct{})
		stall := func(ctx context.Context) error {
			sent <- struct{}{}
			<-ctx.Done()
			return nil
		}
		v, job, err := start(stall)
		Must(t, err)
		<-sent
		Equal(t, []any{v.State, a.Admits("copy", Client, ClientIQN)}, []any{api.StateCreating, false})
		Refused(t, a.Snapshots.Delete(a.Ctx, "db@s"), api.CodeBusy)
		Equal(t, Got(a.Jobs.Cancel(a.Ctx, job.ID()))(t).State, api.JobCancelled)
		requireFailed("cancelled")

		_, _, err = start(stall)
		Must(t, err)
		<-sent
		a.Restart()
		requireFailed("the appliance stopped")

		succeed := func(context.Context) error { return nil }
		_, job, err = start(succeed)
		Must(t, err)
		Must(t, job.Wait(a.Ctx))
		v = a.Await("copy")
		Equal(t, []any{v.ID, v.Labels["kept"], v.Source == nil, v.Content != api.ContentBlank, a.Text("copy")},
			[]any{id.String(), "yes", true, true, "first"})
		_, _, err = start(succeed)
		Refused(t, err, api.CodeAlreadyExists, "choose another name")
		Must(t, a.Volumes.Delete(a.Ctx, "copy"))
		_, _, err = start(succeed)
		Refused(t, err, api.CodeAlreadyExists, "purge")
		Must(t, a.Snapshots.Delete(a.Ctx, "db@s"))
		a.RequireConsistent()

		a.LoseInventory()
		_, _, err = start(succeed)
		Refused(t, err, api.CodeAlreadyExists, "stowage recover")
	})
}

func TestAFileVolumeIsFilledThroughItsDirectory(t *testing.T) {
	t.Parallel()
	a := New(t)
	fill := volumes.Fill{
		Request: Request("web", api.TypeFile), Kind: "import", Source: "an archive",
		Write: pool.ToDirectory(func(_ context.Context, dir string, _ pool.Progress) error {
			return os.WriteFile(filepath.Join(dir, "index"), make([]byte, MiB), 0o644)
		}),
	}
	_, job, err := a.Volumes.CreateFilled(a.Ctx, fill)
	Must(t, err)
	Must(t, job.Wait(a.Ctx))
	v := a.Await("web")
	Equal(t, Got(os.Stat(filepath.Join(a.Path("default"), "volumes", v.ID, "data", "index")))(t).Size(), MiB)
	Equal(t, v.UsedBytes >= MiB, true)

	fill.Request.Name, fill.Request.SizeBytes = "huge", api.MaxVolumeBytes
	_, _, err = a.Volumes.CreateFilled(a.Ctx, fill)
	Refused(t, err, api.CodeNoSpace)
	a.RequireConsistent()
}
