package rig

import (
	"os"
	"path/filepath"
	"testing"

	"stowage.dev/stowage/test/fakelustre"
	"stowage.dev/stowage/test/need"
)

// OnLustre returns the options of an appliance to which a stand-in looks like a Lustre mount: it finds the stand-in's
// lfs first, and reads a mount table that has the stand-in in it. The locking argument is flock, localflock or noflock.
// Add a subdirectory of filesystem.Dir as a pool.
func OnLustre(t testing.TB, filesystem *fakelustre.Filesystem, locking string) Options {
	t.Helper()
	need.Program(t, "unshare", "mount")
	return Options{
		Env: []string{"PATH=" + filepath.Dir(Build(t, "test/fakelustre/lfs")) + ":" + os.Getenv("PATH")},
		Wrapper: []string{
			"unshare", "--mount", "sh", "-c", `mount --bind "$0" /proc/$$/mountinfo && exec "$@"`,
			filesystem.MountTable(t, locking),
		},
	}
}
