package smb

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/need"
)

func newRemountingRig(t *testing.T) *rig {
	need.Root(t)
	r := newRig(t)
	need.That(t, r.smbd.guard == guardRemount, "root outside a container, to make a mount namespace")
	return r
}

func mountTmpfs(t *testing.T, dir string, flags uintptr) {
	t.Helper()
	must(t, os.MkdirAll(dir, 0o755))
	must(t, unix.Mount("tmpfs", dir, "tmpfs", flags, "size=1m"))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
}

func makeNullDevice(t *testing.T, path string) {
	t.Helper()
	must(t, unix.Mknod(path, unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3))))
}

// The pool is also mounted after smbd has started, so smbd must come to see it.
func TestADeviceNodeCannotBeOpenedWheneverItAppears(t *testing.T) {
	r := newRemountingRig(t)
	mountTmpfs(t, r.store.Dir, 0)
	a := r.add("a")
	mountTmpfs(t, filepath.Join(a.Path, "nested mount"), 0)
	r.works(here, "a", "mkdir first")
	for _, name := range []string{"null", "nested mount/null"} {
		makeNullDevice(t, filepath.Join(a.Path, name))
		r.fails("ACCESS_DENIED", here, "a", `get "`+name+`" -`)
		if _, err := os.ReadFile(filepath.Join(a.Path, name)); err != nil {
			t.Errorf("the host's own mount was changed: %v", err)
		}
	}
	r.works(here, "a", "mkdir second")
	if !exists(filepath.Join(a.Path, "second")) || r.faults.Load() != 0 {
		t.Errorf("smbd wrote elsewhere, or reported %d faults", r.faults.Load())
	}
}

func TestWithoutANamespaceOnlyANodevMountIsShared(t *testing.T) {
	r := newRemountingRig(t)
	must(t, r.dir.writeHook(guardRequire))
	pools := r.store.Dir
	for name, flags := range map[string]uintptr{"plain": 0, "nodev": unix.MS_NODEV} {
		r.store.Dir = filepath.Join(pools, name)
		mountTmpfs(t, r.store.Dir, flags)
		r.add(name)
	}
	r.works(here, "nodev", "ls")
	r.fails("ACCESS_DENIED", here, "plain", "ls")
	await(t, "the log names the remedy", func() bool { return strings.Contains(r.log.String(), "plain with nodev") })
}
