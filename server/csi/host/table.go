package host

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Mount is a line of mountinfo.
type Mount struct{ *mountinfo.Info }

// Table is a namespace's mount table. Reading it accesses no mount, so it works while a server is unreachable.
type Table []Mount

// Mounts returns the namespace's table.
func (n Namespace) Mounts() (table Table, err error) {
	err = n.Do(func() error {
		infos, err := mountinfo.GetMounts(nil)
		for _, info := range infos {
			table = append(table, Mount{info})
		}
		return err
	})
	return table, err
}

// At returns the topmost mount on path. It resolves symlinks in the parent directories, because the kubelet's
// directory is often a symlink. It never stats path itself, which could hang.
func (t Table) At(path string) (Mount, bool) {
	path = filepath.Clean(path)
	if parent, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		path = filepath.Join(parent, filepath.Base(path))
	}
	for _, mount := range slices.Backward(t) {
		if mount.Mountpoint == path {
			return mount, true
		}
	}
	return Mount{}, false
}

// BindsOf returns the other mount points that expose the same files as mount. It leaves out the copies of mount that
// mount propagation created.
func (t Table) BindsOf(mount Mount) []string {
	var paths []string
	for _, other := range t {
		if other.SameSource(mount) && t.placeOf(other) != t.placeOf(mount) {
			paths = append(paths, other.Mountpoint)
		}
	}
	return paths
}

// place identifies a mount point by its parent filesystem and its path within that filesystem.
type place struct {
	major, minor int
	path         string
}

func (t Table) placeOf(mount Mount) place {
	index := slices.IndexFunc(t, func(parent Mount) bool { return parent.ID == mount.Parent })
	if index < 0 {
		return place{path: mount.Mountpoint}
	}
	parent := t[index]
	path := filepath.Join(parent.Root, strings.TrimPrefix(mount.Mountpoint, parent.Mountpoint))
	return place{parent.Major, parent.Minor, path}
}

// SameSource reports whether two mounts expose the same directory or file of the same filesystem.
func (m Mount) SameSource(other Mount) bool {
	return m.Major == other.Major && m.Minor == other.Minor && m.Root == other.Root && m.Source == other.Source
}

// ReadOnly reports whether the mount was made read-only.
func (m Mount) ReadOnly() bool { return slices.Contains(strings.Split(m.Options, ","), "ro") }

// FilesystemReadOnly reports whether the filesystem itself is read-only, for every mount of it.
func (m Mount) FilesystemReadOnly() bool { return m.HasFilesystemOption("ro", "emergency_ro") }

// HasFilesystemOption reports whether the mounted filesystem has any of the options.
func (m Mount) HasFilesystemOption(options ...string) bool {
	return slices.ContainsFunc(strings.Split(m.VFSOptions, ","), func(option string) bool {
		return slices.Contains(options, option)
	})
}

// Device returns the number of the mounted block device. raw is true for a bind mount of the device file itself, and
// false for a filesystem on the device. For other mounts, the number belongs to no disk.
func (m Mount) Device() (number uint64, raw bool) {
	var stat unix.Stat_t
	// Stat only in-memory filesystems, because any other could hang.
	if (m.FSType == "devtmpfs" || m.FSType == "tmpfs") && unix.Stat(m.Mountpoint, &stat) == nil &&
		stat.Mode&unix.S_IFMT == unix.S_IFBLK {
		return stat.Rdev, true
	}
	return unix.Mkdev(uint32(m.Major), uint32(m.Minor)), false
}
