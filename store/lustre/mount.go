// Package lustre knows a Lustre client mount: where it comes from, its project quotas and stripes through
// the lfs program, and the settings of a site that would trip a gateway.
package lustre

import (
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Mount is a client's mount of a Lustre filesystem.
type Mount struct {
	MGS    string // As mount takes it, failover servers included.
	FSName string
	// SharedLocks is false with localflock or noflock, where no other client sees this one's locks.
	SharedLocks bool

	mountPoint string
	root       string // The folder of the filesystem that lies at mountPoint.
}

// Recognise returns nil unless entry is a Lustre client's mount. A server's target has the same type, but
// a device for its source.
func Recognise(entry *mountinfo.Info) *Mount {
	mgs, fileset, found := strings.Cut(entry.Source, ":/")
	if entry.FSType != "lustre" || !found {
		return nil
	}
	// A subdirectory mount shows its folder in the source, and a bind mount in the root.
	name, folder, _ := strings.Cut(fileset, "/")
	return &Mount{
		MGS: mgs, FSName: name,
		SharedLocks: slices.Contains(strings.Split(entry.VFSOptions, ","), "flock"),
		mountPoint:  entry.Mountpoint, root: path.Join("/", folder, entry.Root),
	}
}

// PathInFilesystem turns a clean path below the mount point into one from the filesystem's own root.
func (m *Mount) PathInFilesystem(local string) string {
	return path.Join(m.root, strings.TrimPrefix(local, m.mountPoint))
}
