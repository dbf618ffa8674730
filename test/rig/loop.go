package rig

import (
	"path/filepath"
	"strconv"
	"testing"

	"stowage.dev/stowage/test/need"
)

// XFS is a filesystem with reflinks on a loop device of the host, whose power can be cut.
type XFS struct {
	Dir string

	t     testing.TB
	image string
}

// MountXFS makes and mounts an XFS of at least 300 MiB until the test ends. Call it before Start, so that
// the appliance has ended by then.
func MountXFS(t testing.TB, sizeBytes int64) *XFS {
	t.Helper()
	NeedLab(t)
	need.Program(t, "mkfs.xfs", "xfs_io")
	dir := TempDir(t)
	x := &XFS{Dir: filepath.Join(dir, "xfs"), t: t, image: filepath.Join(dir, "image")}
	Run(t, "truncate", "--size", strconv.FormatInt(sizeBytes, 10), x.image)
	Run(t, "mkfs.xfs", "-q", "-m", "reflink=1", x.image)
	x.Mount()
	t.Cleanup(func() { _, _ = Try("umount", "--lazy", x.Dir) })
	return x
}

// Mount mounts the filesystem again after Unmount.
func (x *XFS) Mount() {
	x.t.Helper()
	Run(x.t, "mount", "--mkdir", "-o", "loop", x.image, x.Dir)
}

// Unmount needs every user of the filesystem to have ended.
func (x *XFS) Unmount() {
	x.t.Helper()
	Eventually(x.t, x.Dir+" is unmounted", func() bool {
		_, err := Try("umount", x.Dir)
		return err == nil
	})
}

// CutPower stops the filesystem where it stands: after Unmount and Mount, what was not synced is gone.
func (x *XFS) CutPower() {
	x.t.Helper()
	Run(x.t, "xfs_io", "-x", "-c", "shutdown", x.Dir)
}
