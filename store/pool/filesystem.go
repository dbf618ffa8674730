package pool

import (
	"slices"
	"strings"
)

// sharedFilesystems are the network and cluster filesystems, by their type in the mount table.
var sharedFilesystems = []string{
	"lustre", "nfs", "nfs4", "cifs", "smb3", "ceph", "gpfs", "beegfs", "gfs2", "ocfs2", "panfs", "wekafs",
	"virtiofs", "9p",
}

// IsShared reports whether other hosts can mount the pool's filesystem. A FUSE filesystem is assumed to allow it.
func (i Info) IsShared() bool {
	return slices.Contains(sharedFilesystems, i.Filesystem) || strings.HasPrefix(i.Filesystem, "fuse.")
}

// hasLazyBlockCount reports whether st_blocks may omit data that has not been flushed.
func (i Info) hasLazyBlockCount() bool { return i.IsShared() || i.Filesystem == "zfs" }

// HasOutsideWriters reports whether programs other than the gateways may write to a volume, so that its contents
// and usage can change while no client has it open. On a shared filesystem that is true of every file volume,
// since a native client needs no grant. It does no I/O.
func (p *Pool) HasOutsideWriters(m Manifest) bool {
	return m.OutsideWriters || m.AdoptedPath != "" || m.Type == File && p.info.IsShared()
}
