package smb

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/tree"
)

// The names in a [snapshotDir].
const (
	byTimeName  = "by-time" // TIME/data for each snapshot, where Samba's shadow_copy2 finds the Previous Versions.
	byNameName  = "by-name" // NAME for each snapshot. It is mounted on the volume's .snapshots.
	stagingName = "staging" // Only root can search it.
	dataName    = "data"
	probeName   = "probe"

	// versionLayout is how SMB names a previous version: MS-SMB, section 2.2.1.1.1.
	versionLayout = "@GMT-2006.01.02-15.04.05"
)

// snapshotDir is the part of the state directory that holds the mount points of one volume's snapshots.
//
// Samba gets each snapshot as a read-only bind mount in its own mount namespace. Symlinks would need `wide links`,
// which would let a client's own symlink lead out of the share. And shadow_copy2 alone lets a client change the
// owner, the ACL and the extended attributes of a previous version.
//
// The mount points are plain directories in Stowage's namespace, and removing one there detaches what smbd has on it.
type snapshotDir struct {
	path       string
	volumeRoot string
	smbd       *supervisor
}

// update makes the mounts match snapshots, and reports whether they can be reached from the volume's root. It changes
// nothing in the volume unless mayWrite is set.
func (d snapshotDir) update(snapshots []tree.ServedSnapshot, mayWrite bool) (inRoot bool, err error) {
	if len(snapshots) == 0 {
		return false, d.remove(mayWrite)
	}
	byTime, byName := versionNames(snapshots), map[string]string{}
	for _, snapshot := range snapshots {
		byName[snapshot.Name] = snapshot.Path
	}
	err = errors.Join(
		makeDirs(0o711, d.path), makeDirs(0o700, d.join(stagingName), d.staging(), d.join(stagingName, probeName)),
		d.makeMountPoints(byTimeName, byTime, dataName), d.makeMountPoints(byNameName, byName, ""),
	)
	if err != nil {
		return false, err
	}
	var versions bool
	err = d.smbd.inNamespace(func() (err error) {
		if versions, err = d.supportsVersions(); err != nil {
			return err
		}
		for version, source := range byTime {
			if versions {
				err = cmp.Or(err, d.mount(source, d.join(byTimeName, version, dataName)))
			}
		}
		var rootErr error
		inRoot, rootErr = d.mountInRoot(byName, mayWrite)
		return errors.Join(err, rootErr)
	})
	if !versions {
		err = errors.Join(err, os.RemoveAll(d.join(byTimeName)))
	}
	return inRoot, err
}

// supportsVersions reports whether shadow_copy2 is safe to use. Samba 4.17 checks a path's directories in the volume,
// and then lets the kernel open that path in the snapshot, where one of them may be a symlink to anywhere. So the
// kernel has to refuse symlinks there. It runs in smbd's namespace.
func (d snapshotDir) supportsVersions() (bool, error) {
	probe := d.join(stagingName, probeName)
	if err := bindReadOnly(probe, d.staging(), probe); err != nil {
		return false, err
	}
	return !followsSymlinks(probe), unix.Unmount(probe, unix.MNT_DETACH)
}

func (d snapshotDir) join(names ...string) string {
	return filepath.Join(d.path, filepath.Join(names...))
}
func (d snapshotDir) staging() string    { return d.join(stagingName, dataName) }
func (d snapshotDir) mountPoint() string { return filepath.Join(d.volumeRoot, tree.SnapshotsName) }

// versionNames maps the name of each previous version to its snapshot's path. A name counts whole seconds, so a
// snapshot whose second is taken gets the next free one.
func versionNames(snapshots []tree.ServedSnapshot) map[string]string {
	oldestFirst := slices.SortedFunc(slices.Values(snapshots), func(a, b tree.ServedSnapshot) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), bytes.Compare(a.ID[:], b.ID[:]))
	})
	paths := map[string]string{}
	var second int64
	for _, snapshot := range oldestFirst {
		second = max(second+1, snapshot.CreatedAt.Unix())
		paths[time.Unix(second, 0).UTC().Format(versionLayout)] = snapshot.Path
	}
	return paths
}

// makeDirs creates directories with a mode that the umask does not narrow.
func makeDirs(mode fs.FileMode, paths ...string) (err error) {
	for _, path := range paths {
		err = errors.Join(err, os.MkdirAll(path, mode), os.Chmod(path, mode))
	}
	return err
}

// makeMountPoints gives the directory parent one entry for each key of wanted, with the subdirectory below if that is
// not empty, and removes its other entries.
func (d snapshotDir) makeMountPoints(parent string, wanted map[string]string, below string) error {
	err := makeDirs(0o755, d.join(parent))
	entries, readErr := os.ReadDir(d.join(parent))
	existing := map[string]bool{}
	for _, entry := range entries {
		if existing[entry.Name()] = true; wanted[entry.Name()] == "" {
			err = errors.Join(err, os.RemoveAll(d.join(parent, entry.Name())))
		}
	}
	for name := range wanted {
		if !existing[name] {
			err = errors.Join(err, makeDirs(0o755, d.join(parent, name), d.join(parent, name, below)))
		}
	}
	return errors.Join(err, readErr)
}

// mount makes target show a snapshot, in place of any other that had its name. It runs in smbd's namespace.
func (d snapshotDir) mount(source, target string) error {
	if sameFile(source, target) {
		return nil
	}
	_ = unix.Unmount(target, unix.MNT_DETACH) // Usually nothing is mounted there.
	if err := bindReadOnly(source, d.staging(), target); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil // The snapshot has just been deleted, and another update follows.
}

// mountInRoot mounts the snapshots by name in the volume's root, unless the volume has a .snapshots of its own. It runs
// in smbd's namespace, and uses descriptors because a client can replace that name with a symlink.
func (d snapshotDir) mountInRoot(byName map[string]string, mayWrite bool) (mounted bool, err error) {
	if !sameFile(d.join(byNameName), d.mountPoint()) {
		if !mayWrite {
			return false, nil
		}
		if err := unix.Mkdir(d.mountPoint(), tree.MountPointMode); err != nil && !errors.Is(err, unix.EEXIST) {
			return false, &fs.PathError{Op: "mkdir", Path: d.mountPoint(), Err: err}
		}
		err := d.withMountPoint(func(fd int) error {
			if !tree.IsMountPoint(fd) {
				return nil
			}
			return bindReadOnly(d.join(byNameName), d.staging(), descriptorPath(fd))
		})
		if err != nil {
			return false, err
		}
	}
	err = d.withMountPoint(func(fd int) (err error) {
		if mounted = sameFile(d.join(byNameName), descriptorPath(fd)+"/."); !mounted {
			return nil
		}
		for name, source := range byName {
			err = cmp.Or(err, d.mount(source, descriptorPath(fd)+"/"+name))
		}
		return err
	})
	return mounted, err
}

// withMountPoint calls do with whatever has the name .snapshots in the volume's root, if anything does.
func (d snapshotDir) withMountPoint(do func(fd int) error) error {
	fd, err := unix.Open(d.mountPoint(), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return &fs.PathError{Op: "open", Path: d.mountPoint(), Err: err}
	}
	defer unix.Close(fd)
	return do(fd)
}

// remove detaches all mounts, so that they don't keep the pool's filesystem busy.
func (d snapshotDir) remove(mayWrite bool) error {
	err := errors.Join(os.RemoveAll(d.join(byTimeName)), d.smbd.inNamespace(func() error {
		if !sameFile(d.join(byNameName), d.mountPoint()) {
			return nil
		}
		return unix.Unmount(d.mountPoint(), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}), os.RemoveAll(d.path))
	if !mayWrite {
		return err
	}
	return errors.Join(err, d.withMountPoint(func(fd int) error {
		if !tree.IsMountPoint(fd) {
			return nil
		}
		return unix.Rmdir(d.mountPoint())
	}))
}
