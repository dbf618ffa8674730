package volumes

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/await"
)

func (a *appliance) createMany(from, to int) {
	for n := from; n < to; n++ {
		asked := request(fmt.Sprintf("pvc-%08x", uint32(n)*2654435761), []api.VolumeType{api.TypeBlock, api.TypeFile}[n%2])
		asked.Labels = map[string]string{api.LabelClaimName: fmt.Sprint("data-", n), api.LabelClaimNamespace: "default"}
		asked.SizeBytes = mib
		got(a.CreateVolume(a.ctx, asked))(a.t)
	}
}

// It counts for the whole process, so it runs alone.
func TestAnIdleVolumeHoldsNoDescriptorAndNoGoroutine(t *testing.T) {
	const volumes, slack = 100, 20
	held := func() int { return len(got(os.ReadDir("/proc/self/fd"))(t)) + runtime.NumGoroutine() }
	a := newAppliance(t)
	before := held()
	a.createMany(0, volumes)
	for _, v := range a.Summaries() {
		a.put(v.Name, "used once")
	}
	await.Until(t, "all is given back", func() bool { return held() < before+slack })
}

// BenchmarkScale fills a pool in memory, and then moves the appliance to the disk, so that its syncs are real.
func BenchmarkScale(b *testing.B) {
	for _, volumes := range []int{1_000, 10_000} {
		b.Run(fmt.Sprint(volumes), func(b *testing.B) {
			a := newAppliance(b, func(a *appliance) { a.timing = defaultTiming })
			got(a.UpdatePool(a.ctx, "default", api.UpdatePool{Overcommit: new(float64(maxOvercommit))}))(b)
			a.createMany(0, volumes)
			a.moveTo(b.TempDir())
			middle := api.VolumeFilter{Sort: "-size", Paging: api.Paging{Limit: 500}}
			for range volumes / 1000 {
				middle.Cursor = got(a.Volumes(a.ctx, middle))(b).NextCursor
			}
			middle.Limit = 0
			list := func(filter api.VolumeFilter) func() { return func() { got(a.Volumes(a.ctx, filter))(b) } }
			made := volumes
			for _, measured := range []struct {
				name string
				call func()
			}{
				{"first-page", list(api.VolumeFilter{})},
				{"middle-page", list(middle)},
				{"search", list(api.VolumeFilter{Search: "data-777"})},
				{"summaries", func() { a.Summaries() }},
				{"restart", func() { a.restart(); a.awaitPool("default", api.PoolOnline) }},
				{"create", func() { a.createMany(made, made+1); made++ }},
			} {
				b.Run(measured.name, func(b *testing.B) {
					a.quiesce()
					for b.Loop() {
						measured.call()
					}
				})
			}
		})
	}
}

func (a *appliance) moveTo(dir string) {
	a.stop()
	must(a.t, exec.Command("cp", "-a", "--sparse=always", a.dir+"/.", dir).Run())
	must(a.t, os.RemoveAll(a.dir))
	must(a.t, exec.Command("sync", "--file-system", dir).Run())
	a.dir = dir
	a.boot()
	got(a.AddPool(a.ctx, api.AddPool{Name: "default", Path: a.folder("default")}))(a.t)
	a.awaitPool("default", api.PoolOnline)
}
