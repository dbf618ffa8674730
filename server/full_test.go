package server_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/need"
)

func TestARestartNeedsNoFreeSpace(t *testing.T) {
	dir := t.TempDir()
	need.That(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=48m") == nil, "root, to mount a tmpfs")
	t.Cleanup(func() { must(0, unix.Unmount(dir, unix.MNT_DETACH)) })
	filler := must(os.Create(filepath.Join(dir, "filler")))
	defer filler.Close()
	fill := func() {
		for page := make([]byte, 4096); ; {
			if _, err := filler.Write(page); errors.Is(err, unix.ENOSPC) {
				return
			} else if err != nil {
				t.Fatal(err)
			}
		}
	}
	flags := []string{"--data-dir", filepath.Join(dir, "data")}
	a := servertest.Start(t, flags...)
	must(a.Client.CreateVolume(t.Context(), api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: 1 << 20}))

	// At the first stop there is free space, so SQLite deletes its log. At the later ones there is none.
	for round := range 3 {
		a.Stop()
		fill()
		a.Restart(flags...)
		fill()
		if volume := must(a.Client.Volume(t.Context(), "db")); volume.State != api.StateReady {
			t.Fatalf("round %d: the volume is %s: %s", round, volume.State, volume.Problem)
		}
		if local, err := server.ReadLocal(a.DataDir); err != nil || local.Server != a.URL {
			t.Fatalf("round %d: the commands would call %q, not %s: %v", round, local.Server, a.URL, err)
		}
	}
	must(0, a.Client.DeleteVolume(t.Context(), "db"))
	must(0, a.Client.PurgeVolume(t.Context(), "db"))
}
