package e2e

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/fakelustre"
	"stowage.dev/stowage/test/rig"
)

// startOnLustre starts an appliance whose default pool is on a stand-in for Lustre that enforces quotas.
func startOnLustre(t *testing.T) (*rig.Appliance, *fakelustre.Filesystem) {
	lustre := fakelustre.New(t, rig.TempDir(t), fakelustre.Site{Enforced: true})
	dir := filepath.Join(lustre.Dir, "stowage")
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	a := rig.Start(t, rig.OnLustre(t, lustre, "flock"))
	addDefaultPool(a, "scratch", dir)
	return a, lustre
}

func TestACloneOnLustreHasItsSourcesStripes(t *testing.T) {
	t.Parallel()
	a, lustre := startOnLustre(t)
	a.CLI("volume", "create", "train", "--type", "file", "--size", "16MiB", "--stripe-count", "2",
		"--stripe-size", "1MiB")
	a.CLI("snapshot", "create", "train@s")
	for name, from := range map[string]string{"of-volume": "train", "of-snapshot": "train@s"} {
		a.CLI("volume", "create", name, "--from", from)
		a.Create(api.CreateVolume{Name: name, From: from}) // The request can be repeated.
		data := lustre.Dir + a.Volume(name).Lustre.Path
		layout := rig.Run(t, rig.Build(t, "test/fakelustre/lfs"), "getstripe", "-d", data)
		if shown := a.CLI("volume", "show", name); !strings.Contains(shown, "2 OSTs, 1 MiB each") ||
			!strings.HasPrefix(layout, "stripe_count:  2 stripe_size:   1048576") {
			t.Errorf("the clone has the layout %s and is shown as:\n%s", layout, shown)
		}
	}
	a.CLI("volume", "create", "wider", "--from", "train", "--stripe-count", "-1")
	want := api.Stripes{Count: -1, SizeBytes: 1 << 20}
	if stripes := a.Volume("wider").Stripes; stripes == nil || *stripes != want {
		t.Errorf("a clone with a count of its own has %v", stripes)
	}
	a.CLI("volume", "create", "local", "--from", "train", "--pool", "default")
	if stripes := a.Volume("local").Stripes; stripes != nil {
		t.Errorf("a clone on a local filesystem has %v", stripes)
	}
}

func TestUsageOnLustreFollowsNativeWritesAndLateFreeing(t *testing.T) {
	t.Parallel()
	a, lustre := startOnLustre(t)
	files := a.Create(api.CreateVolume{Name: "files", Type: api.TypeFile, SizeBytes: 32 << 20})
	awaitUsed := func(what string, mib int64) {
		await.Until(t, what, func() bool { return a.Volume("files").UsedBytes>>20 == mib })
	}
	data := bytes.Repeat([]byte{'x'}, 6<<20) // A snapshot would store zeros as holes.
	if err := os.WriteFile(lustre.Dir+files.Lustre.Path+"/native", data, 0o644); err != nil {
		t.Fatal(err)
	}
	awaitUsed("the native write is counted", 6)
	a.CLI("snapshot", "create", "files@s")
	lustre.SetUnfreedBytes(t, 6<<20)
	a.CLI("snapshot", "restore", "files@s", "--yes")
	awaitUsed("the old data is still counted", 12)
	lustre.SetUnfreedBytes(t, 0)
	awaitUsed("the old data is no longer counted", 6)
}
