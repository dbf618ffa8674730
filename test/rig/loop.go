package rig

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/need"
)

// LoopFS is a filesystem on a loop device of the host, whose power can be cut.
type LoopFS struct {
	Dir string

	t     testing.TB
	image string
}

// MountXFS makes and mounts an XFS with reflinks, of at least 300 MiB, until the test ends. Call it before
// Start, so that the appliance has ended by then.
func MountXFS(t testing.TB, sizeBytes int64) *LoopFS {
	t.Helper()
	return mountLoop(t, sizeBytes, "mkfs.xfs", "-m", "reflink=1")
}

// MountXFSWithoutReflinks is MountXFS for a filesystem on which snapshots are copies.
func MountXFSWithoutReflinks(t testing.TB, sizeBytes int64) *LoopFS {
	t.Helper()
	return mountLoop(t, sizeBytes, "mkfs.xfs", "-m", "reflink=0")
}

// MountExt4 is MountXFS for an ext4 with blocks of 4 KiB.
func MountExt4(t testing.TB, sizeBytes int64) *LoopFS {
	t.Helper()
	return mountLoop(t, sizeBytes, "mkfs.ext4", "-b", "4096")
}

func mountLoop(t testing.TB, sizeBytes int64, mkfs string, flags ...string) *LoopFS {
	t.Helper()
	NeedLab(t)
	need.Program(t, mkfs)
	dir := TempDir(t)
	x := &LoopFS{Dir: filepath.Join(dir, "mount"), t: t, image: filepath.Join(dir, "image")}
	Run(t, "truncate", "--size", strconv.FormatInt(sizeBytes, 10), x.image)
	Run(t, mkfs, append(flags, "-q", x.image)...)
	x.Mount()
	t.Cleanup(func() { _, _ = Try("umount", "--lazy", x.Dir) })
	return x
}

// Mount mounts the filesystem again after Unmount.
func (x *LoopFS) Mount() {
	x.t.Helper()
	Run(x.t, "mount", "--mkdir", "-o", "loop", x.image, x.Dir)
}

// Unmount needs every user of the filesystem to have ended.
func (x *LoopFS) Unmount() {
	x.t.Helper()
	Eventually(x.t, x.Dir+" is unmounted", func() bool {
		_, err := Try("umount", x.Dir)
		return err == nil
	})
}

// CutPower shuts the filesystem down without flushing it. After Unmount and Mount, unsynced data is gone.
func (x *LoopFS) CutPower() {
	x.t.Helper()
	// This is `xfs_io -x -c shutdown`, without the wait for a program to start. Ext4 has the same ioctl.
	const goingDown, noLogFlush = 0x8004587d, 2
	dir, err := os.Open(x.Dir)
	if err == nil {
		err = errors.Join(unix.IoctlSetPointerInt(int(dir.Fd()), goingDown, noLogFlush), dir.Close())
	}
	if err != nil && !errors.Is(err, unix.EIO) { // It has stopped already.
		x.t.Fatal(err)
	}
}
