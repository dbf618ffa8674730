package web_test

import (
	"fmt"
	"os"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/need"
)

// BenchmarkPages fetches whole pages over loopback, from an appliance with 10,000 volumes. Its data directory is in
// memory, where they are made in seconds; a page reads what is cached on a disk too.
func BenchmarkPages(b *testing.B) {
	const volumes = 10_000
	dir, err := os.MkdirTemp("/dev/shm", "stowage")
	need.That(b, err == nil, "/dev/shm")
	b.Cleanup(func() { _ = os.RemoveAll(dir) })
	a := servertest.Start(b, "--data-dir", dir)
	must(a.Client.UpdatePool(b.Context(), "default", api.UpdatePool{Overcommit: new(100.0)}))
	for n := range volumes {
		must(a.Client.CreateVolume(b.Context(), api.CreateVolume{
			Name: fmt.Sprintf("pvc-%08x", uint32(n)*2654435761),
			Type: []api.VolumeType{api.TypeBlock, api.TypeFile}[n%2], SizeBytes: 1 << 20,
			Labels: map[string]string{api.LabelClaimName: fmt.Sprint("data-", n), api.LabelClaimNamespace: "shop"},
		}))
	}
	for _, measured := range []struct{ name, path, shows string }{
		{"overview", "/", "10000 volumes"},
		{"list", "/volumes", "Next page"},
		{"sorted", "/volumes?sort=-created", "Next page"},
		{"search", "/volumes?search=data-7777", "shop/data-7777"},
	} {
		b.Run(measured.name, func(b *testing.B) {
			u := signIn(b, a, a.Token)
			u.get(measured.path).has(measured.shows)
			for b.Loop() {
				u.get(measured.path)
			}
		})
	}
}
