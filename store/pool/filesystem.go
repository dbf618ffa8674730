package pool

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"stowage.dev/stowage/store/lustre"
)

// sharedFilesystems are the network and cluster filesystems, by their type in the mount table.
var sharedFilesystems = []string{
	"lustre", "nfs", "nfs4", "cifs", "smb3", "ceph", "gpfs", "beegfs", "gfs2", "ocfs2", "panfs", "wekafs",
	"virtiofs", "9p",
}

// localLockOptions are the mount options with which a shared filesystem keeps its locks on one host, or has none.
// Lustre is missing because it does so unless an option says otherwise.
var localLockOptions = map[string][]string{
	"nfs":   {"nolock", "local_lock=all", "local_lock=posix"},
	"nfs4":  {"local_lock=all", "local_lock=posix"},
	"cifs":  {"nobrl"},
	"smb3":  {"nobrl"},
	"gfs2":  {"localflocks", "lockproto=lock_nolock"},
	"ocfs2": {"localflocks"},
}

// IsSharedFilesystem reports whether other hosts can mount a type of filesystem. FUSE is assumed to allow it.
func IsSharedFilesystem(kind string) bool {
	return slices.Contains(sharedFilesystems, kind) || strings.HasPrefix(kind, "fuse.")
}

// IsShared reports whether other hosts can mount the pool's filesystem.
func (i Info) IsShared() bool { return IsSharedFilesystem(i.Filesystem) }

// MountOf returns the mount that holds an existing path.
func MountOf(path string) (*mountinfo.Info, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	return findMount("", resolved)
}

// RequireSharedLocks refuses a mount whose options show that other hosts don't see its locks.
func RequireSharedLocks(mount *mountinfo.Info) error {
	const problem = "%s is mounted with %s, so its locks are only local and two hosts could be active at once; %s"
	if found := lustre.Recognise(mount); found != nil && !found.SharedLocks {
		return errorf(ErrUnsuitable, problem, mount.Mountpoint, "localflock or noflock", "mount it with -o flock")
	}
	for option := range strings.SplitSeq(mount.VFSOptions, ",") {
		if slices.Contains(localLockOptions[mount.FSType], option) {
			return errorf(ErrUnsuitable, problem, mount.Mountpoint, option, "mount it without that option")
		}
	}
	return nil
}

// hasLazyBlockCount reports whether st_blocks may omit data that has not been flushed.
func (i Info) hasLazyBlockCount() bool { return i.IsShared() || i.Filesystem == "zfs" }

// HasOutsideWriters reports whether programs other than the gateways may write to a volume, so that its contents
// and usage can change while no client has it open. On a shared filesystem that is true of every file volume,
// since a native client needs no grant. It does no I/O.
func (i Info) HasOutsideWriters(m Manifest) bool {
	return m.OutsideWriters || m.AdoptedPath != "" || m.Type == File && i.IsShared()
}

// locksAreShared reports whether every user of the filesystem sees this machine's locks.
func (i Info) locksAreShared() bool { return i.Lustre == nil || i.Lustre.SharedLocks }

// CheckStripes refuses a Lustre layout that the pool does not support. It does no I/O.
func (i Info) CheckStripes(stripes lustre.Stripes) error {
	if stripes != (lustre.Stripes{}) && i.Lustre == nil {
		return errorf(ErrUnsuitable, "stripes need Lustre, and %s is on %s; leave them out or choose another pool",
			i.Path, i.Filesystem)
	}
	if err := stripes.Validate(); err != nil {
		return errorf(ErrUnsuitable, "%w", err)
	}
	return nil
}

// FitStripes returns the layout that a volume has after a move to this pool. Only Lustre keeps one.
func (i Info) FitStripes(stripes lustre.Stripes) lustre.Stripes {
	if i.Lustre == nil {
		return lustre.Stripes{}
	}
	return stripes
}
