package pool

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/need"
)

// mountExt4 mounts a new filesystem whose image is a file in dir.
func mountExt4(t *testing.T, dir, size string) string {
	need.Root(t)
	need.Program(t, "mkfs.ext4", "mount", "fsfreeze")
	image, mountPoint := filepath.Join(dir, "image"), t.TempDir()
	runProgram(t, "mkfs.ext4", "-q", image, size)
	need.That(t, exec.Command("mount", "-o", "loop", image, mountPoint).Run() == nil,
		"the right to mount a loop device")
	t.Cleanup(func() { runProgram(t, "umount", "--lazy", mountPoint) })
	return mountPoint
}

func freeze(t *testing.T, mountPoint string) (thaw func()) {
	runProgram(t, "fsfreeze", "--freeze", mountPoint)
	thaw = sync.OnceFunc(func() { runProgram(t, "fsfreeze", "--unfreeze", mountPoint) })
	t.Cleanup(thaw)
	return thaw
}

// requireCheckBlocksUntil requires that Check comes to block, and that it succeeds once release has been called.
func requireCheckBlocksUntil(t *testing.T, p *Pool, release func()) {
	checked := make(chan error, 1)
	await.Until(t, "the check blocks", func() bool {
		go func() { checked <- p.Check() }()
		select {
		case err := <-checked:
			must(t, err)
			return false
		case <-time.After(time.Second):
			return true
		}
	})
	release()
	must(t, <-checked)
}

func TestCheckBlocksWhileTheFilesystemIsFrozen(t *testing.T) {
	t.Parallel()
	dir := mountExt4(t, t.TempDir(), "64M")
	p := add(t, Options{Path: dir})
	requireCheckBlocksUntil(t, p, freeze(t, dir))
}

func TestCheckBlocksWhileTheDeviceDoesNotAnswer(t *testing.T) {
	t.Parallel()
	// A loop device stalls on its first write after the filesystem that holds its image has been frozen.
	outer := mountExt4(t, t.TempDir(), "128M")
	p := add(t, Options{Path: mountExt4(t, outer, "64M")})
	file, err := os.Create(p.dir.path("data"))
	must(t, err)
	defer file.Close()
	thaw, synced := freeze(t, outer), make(chan error, 1)
	defer thaw()
	go func() { synced <- file.Sync() }()
	requireCheckBlocksUntil(t, p, thaw)
	must(t, <-synced)
}
