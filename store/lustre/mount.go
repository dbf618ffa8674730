// Package lustre works with a Lustre client mount. It identifies the mount's servers, manages project quotas and
// stripes through the lfs command, and detects server settings that cause trouble for a gateway.
package lustre

import (
	"path"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Mount is a client's mount of a Lustre filesystem.
type Mount struct {
	MGS    string // The management server in the form that mount takes, including failover servers.
	FSName string
	// SharedLocks is false with the mount option localflock or noflock, where other clients don't see this client's
	// locks.
	SharedLocks bool

	mountPoint string
	root       string // The directory of the filesystem that is mounted at mountPoint.
}

// Recognise returns the Lustre client mount that entry describes, or nil for any other mount. A server's target has the
// same filesystem type, but its source is a device.
func Recognise(entry *mountinfo.Info) *Mount {
	mgs, fileset, found := strings.Cut(entry.Source, ":/")
	if entry.FSType != "lustre" || !found {
		return nil
	}
	// A subdirectory mount shows its directory in the source field, and a bind mount shows it in the root field.
	name, subdir, _ := strings.Cut(fileset, "/")
	return &Mount{
		MGS: mgs, FSName: name,
		SharedLocks: slices.Contains(strings.Split(entry.VFSOptions, ","), "flock"),
		mountPoint:  entry.Mountpoint, root: path.Join("/", subdir, entry.Root),
	}
}

// PathInFilesystem converts a clean path below the mount point into a path from the filesystem's own root.
func (m *Mount) PathInFilesystem(local string) string {
	return path.Join(m.root, strings.TrimPrefix(local, m.mountPoint))
}
