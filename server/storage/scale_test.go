package storage_test

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/storage"
	. "stowage.dev/stowage/server/storage/storagetest"
	"stowage.dev/stowage/test/await"
)

func createMany(a *Appliance, from, to int) {
	for n := from; n < to; n++ {
		asked := Request(fmt.Sprintf("pvc-%08x", uint32(n)*2654435761),
			[]api.VolumeType{api.TypeBlock, api.TypeFile}[n%2])
		asked.Labels = map[string]string{api.LabelClaimName: fmt.Sprint("data-", n), api.LabelClaimNamespace: "default"}
		asked.SizeBytes = MiB
		Got(a.Volumes.Create(a.Ctx, asked))(a.T)
	}
}

// It counts for the whole process, so it runs alone.
func TestAnIdleVolumeHoldsNoDescriptorAndNoGoroutine(t *testing.T) {
	const volumes, slack = 100, 20
	held := func() int { return len(Got(os.ReadDir("/proc/self/fd"))(t)) + runtime.NumGoroutine() }
	a := New(t)
	before := held()
	createMany(a, 0, volumes)
	for _, v := range a.Volumes.Summaries() {
		a.Put(v.Name, "used once")
	}
	await.Until(t, "all is given back", func() bool { return held() < before+slack })
}

// BenchmarkScale fills a pool in memory, and then moves the appliance to the disk, so that its syncs are real.
func BenchmarkScale(b *testing.B) {
	for _, volumes := range []int{1_000, 10_000} {
		b.Run(fmt.Sprint(volumes), func(b *testing.B) {
			a := New(b, func(a *Appliance) { a.Timing = storage.DefaultTiming })
			Got(a.Pools.Update(a.Ctx, "default", api.UpdatePool{Overcommit: new(float64(pools.MaxOvercommit))}))(b)
			createMany(a, 0, volumes)
			moveTo(a, b.TempDir())
			middle := api.VolumeFilter{Sort: "-size", Paging: api.Paging{Limit: 500}}
			for range volumes / 1000 {
				middle.Cursor = Got(a.Volumes.List(a.Ctx, middle))(b).NextCursor
			}
			middle.Limit = 0
			list := func(filter api.VolumeFilter) func() { return func() { Got(a.Volumes.List(a.Ctx, filter))(b) } }
			made := volumes
			for _, measured := range []struct {
				name string
				call func()
			}{
				{"first-page", list(api.VolumeFilter{})},
				{"middle-page", list(middle)},
				{"search", list(api.VolumeFilter{Search: "data-777"})},
				{"summaries", func() { a.Volumes.Summaries() }},
				{"restart", func() { a.Restart(); a.AwaitPool("default", api.PoolOnline) }},
				{"create", func() { createMany(a, made, made+1); made++ }},
			} {
				b.Run(measured.name, func(b *testing.B) {
					a.Quiesce()
					for b.Loop() {
						measured.call()
					}
				})
			}
		})
	}
}

func moveTo(a *Appliance, dir string) {
	a.Stop()
	Must(a.T, exec.Command("cp", "-a", "--sparse=always", a.Dir+"/.", dir).Run())
	Must(a.T, os.RemoveAll(a.Dir))
	Must(a.T, exec.Command("sync", "--file-system", dir).Run())
	a.Dir = dir
	a.Boot()
	Got(a.Pools.Add(a.Ctx, api.AddPool{Name: "default", Path: a.Path("default")}))(a.T)
	a.AwaitPool("default", api.PoolOnline)
}
