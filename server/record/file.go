package record

import (
	"fmt"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/nodes"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/pool"
)

const (
	minInodes = 64
	maxInodes = 1 << 40

	// The default inode limit follows the size. It is twice what mkfs.ext4 would allow.
	bytesPerInode        = 8 << 10
	minDefaultInodeLimit = 16_384
)

// file is the [Kind] of a file volume: a directory that is served over NFS and SMB.
type file struct{}

func defaultInodeLimit(sizeBytes int64) int64 {
	return max(sizeBytes/bytesPerInode, minDefaultInodeLimit)
}

func (file) Type() api.VolumeType { return api.TypeFile }

func (file) Capabilities() Capabilities { return Capabilities{} }

func (file) Init(r *Volume) {
	r.HandleKey, r.InodeLimit = pool.NewHandleKey(), defaultInodeLimit(r.SizeBytes)
}

func (file) SetInodeLimit(r *Volume, limit int64) error {
	if limit < minInodes || limit > maxInodes {
		return report.Invalid("inode_limit",
			"a volume cannot have a limit of %d inodes; give %d to %d", limit, minInodes, int64(maxInodes))
	}
	r.InodeLimit, r.FixedInodeLimit = limit, true
	return nil
}

func (file) SetCacheMode(r *Volume, _ api.CacheMode) error {
	return report.Invalid("cache",
		"volume %q is a file volume, and only a block volume has a cache mode; leave it out", r.Name)
}

func (file) EnableCHAP(r *Volume) error {
	return report.Invalid("chap", "volume %q is a file volume, and CHAP is for block volumes; leave it out", r.Name)
}

func (file) CheckOwnership(*Volume, string) error { return nil }

func (file) NodeIQN(*Volume, nodes.Identity) (string, error) { return "", nil }

func (file) CheckFormat(r *Volume) error {
	return api.Errorf(api.CodePrecondition, "volume %q is a file volume, and only a block volume is formatted", r.Name)
}

// AdoptedSize defaults to the size of the directory's filesystem, which is then its only limit.
func (file) AdoptedSize(_ string, found pool.Adoptable, requestedBytes int64) (int64, error) {
	if requestedBytes != 0 {
		return requestedBytes, nil
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(found.Path, &stat); err != nil {
		return 0, fmt.Errorf("statfs %q: %w", found.Path, err)
	}
	return min(max(int64(stat.Blocks)*stat.Frsize, api.MinVolumeBytes), api.MaxVolumeBytes), nil
}

// Adopt drops the default inode limit, because the directory may already hold more files than that.
func (file) Adopt(r *Volume, path string) {
	if r.AdoptedPath = path; !r.FixedInodeLimit {
		r.InodeLimit, r.FixedInodeLimit = 0, true
	}
}

func (file) Resized(r, old *Volume, used pool.Usage) {
	if r.FixedInodeLimit {
		return
	}
	if r.InodeLimit = max(defaultInodeLimit(r.SizeBytes), used.Inodes); r.SizeBytes > old.SizeBytes {
		r.InodeLimit = max(r.InodeLimit, old.InodeLimit)
	}
}

func (file) SizeMethod(r *Volume) api.SizeMethod {
	if r.ProjectID != 0 {
		return api.SizeByQuota
	}
	return api.SizeByCounting
}

// MinCloneBytes lets the clone of an adopted directory, which has no inode limit, be as small as its data. Such a
// source has the size of its entire filesystem, and few pools could provision that.
func (file) MinCloneBytes(sizeBytes, usedBytes, inodeLimit int64) int64 {
	if inodeLimit == 0 {
		return min(usedBytes, sizeBytes)
	}
	return sizeBytes
}

func (file) CheckRestore(r *Volume, to *Snapshot) error {
	if r.SizeBytes < min(to.UsedBytes, to.SizeBytes) {
		return api.Errorf(api.CodeOutOfRange, "snapshot %q holds %s, and its volume has since shrunk to %s; resize "+
			"the volume first", to.FullName(), api.FormatSize(to.UsedBytes), api.FormatSize(r.SizeBytes))
	}
	return nil
}

func (file) Restored(*Volume) {}

// Promoted makes every earlier file handle stale, and follows a source that has shrunk as far as the data allows.
func (file) Promoted(r, source *Volume, usedBytes int64) {
	r.HandleKey = pool.NewHandleKey()
	r.SizeBytes = min(r.SizeBytes, max(source.SizeBytes, usedBytes))
}

func (file) checkClient(r *Volume, field string, who api.Who) error {
	if who.IQN != "" {
		return report.Invalid(field,
			"volume %q is a file volume, whose clients have no IQN; give an address or a network", r.Name)
	}
	return nil
}

func (file) importedContent(api.Content, ...api.Content) api.Content { return "" }
