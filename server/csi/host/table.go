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

// Table is a namespace's mounts. Reading it touches none of them, so it works with their server gone.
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

// At returns the topmost mount on path. It resolves symlinks in the folders above path, as a
// kubelet's folder often is one, and never looks at path itself.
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

// BindsOf returns the other places that show what mount shows. A copy of mount that propagation
// made is no other place.
func (t Table) BindsOf(mount Mount) []string {
	var paths []string
	for _, other := range t {
		if other.Shows(mount) && t.placeOf(other) != t.placeOf(mount) {
			paths = append(paths, other.Mountpoint)
		}
	}
	return paths
}

// place is a mount point, by the filesystem that holds it.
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
	return place{parent.Major, parent.Minor, filepath.Join(parent.Root, strings.TrimPrefix(mount.Mountpoint, parent.Mountpoint))}
}

// Shows reports whether two mounts show the same files.
func (m Mount) Shows(other Mount) bool {
	return m.Major == other.Major && m.Minor == other.Minor && m.Root == other.Root && m.Source == other.Source
}

// ReadOnly reports whether the mount was made read-only.
func (m Mount) ReadOnly() bool { return slices.Contains(strings.Split(m.Options, ","), "ro") }

// FilesystemReadOnly reports whether the filesystem takes no writes, through any mount.
func (m Mount) FilesystemReadOnly() bool { return m.HasFilesystemOption("ro", "emergency_ro") }

// HasFilesystemOption reports whether the mounted filesystem has any of the options.
func (m Mount) HasFilesystemOption(options ...string) bool {
	return slices.ContainsFunc(strings.Split(m.VFSOptions, ","), func(option string) bool {
		return slices.Contains(options, option)
	})
}

// Device returns the number of the block device that is mounted, and whether it is the device's
// own file that is mounted instead of a filesystem on it. Other mounts give a number that no disk has.
func (m Mount) Device() (number uint64, raw bool) {
	var stat unix.Stat_t
	// Only a filesystem in memory is safe to stat.
	if (m.FSType == "devtmpfs" || m.FSType == "tmpfs") && unix.Stat(m.Mountpoint, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFBLK {
		return stat.Rdev, true
	}
	return unix.Mkdev(uint32(m.Major), uint32(m.Minor)), false
}
