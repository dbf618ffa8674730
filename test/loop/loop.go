// Package loop mounts small filesystems on loop devices, for the tests of a single package. A test that lacks
// root or the tools is skipped.
package loop

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/need"
)

// MountXFS mounts a new XFS with reflinks on dir until the test ends. The size must be at least 300 MiB.
func MountXFS(t testing.TB, dir string, sizeBytes int64) {
	t.Helper()
	mount(t, dir, sizeBytes, "mkfs.xfs", "-q", "-m", "reflink=1")
}

// MountExt4 mounts a new ext4 on dir until the test ends. Whatever its size, it has the layout of a large one:
// blocks of 4 KiB, and an inode for every 16 KiB. No blocks are set aside for root.
func MountExt4(t testing.TB, dir string, sizeBytes int64) {
	t.Helper()
	mount(t, dir, sizeBytes, "mkfs.ext4", "-q", "-b", "4096", "-i", "16384", "-m", "0")
}

// MountCoarseExt4 mounts a new ext4 whose timestamps count whole seconds, as Lustre's do.
func MountCoarseExt4(t testing.TB, dir string, sizeBytes int64) {
	t.Helper()
	mount(t, dir, sizeBytes, "mkfs.ext4", "-q", "-b", "4096", "-I", "128")
}

func mount(t testing.TB, dir string, sizeBytes int64, mkfs string, options ...string) {
	t.Helper()
	need.Root(t)
	need.Program(t, mkfs, "mount")
	image := filepath.Join(t.TempDir(), "image")
	if err := os.WriteFile(image, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(image, sizeBytes); err != nil {
		t.Fatal(err)
	}
	if output, err := exec.Command(mkfs, append(options, image)...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", mkfs, err, output)
	}
	need.That(t, exec.Command("mount", "-o", "loop", image, dir).Run() == nil, "a loop device")
	t.Cleanup(func() {
		if err := unix.Unmount(dir, unix.MNT_DETACH); err != nil {
			t.Error(err)
		}
	})
}
