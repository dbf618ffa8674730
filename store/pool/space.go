package pool

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// dynamicInodeBytes is the size of an inode on XFS and ZFS, and about that of an empty file on btrfs.
const dynamicInodeBytes = 512

// Space is the state of a pool's filesystem.
type Space struct {
	TotalBytes, UsedBytes   int64
	FreeBytes               int64 // Without the blocks that are set aside for root.
	TotalInodes, FreeInodes int64 // Both are zero if the number of inodes is not limited.
	BytesPerInode           int64 // The free space that a new inode takes. Zero if inodes are allocated in advance.
}

// Space reads the filesystem's current figures.
func (p *Pool) Space() (Space, error) {
	if err := p.Err(); err != nil {
		return Space{}, err
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(p.dir.path(volumesName), &stat); err != nil {
		return Space{}, fmt.Errorf("statfs %s: %w", p.info.Path, err)
	}
	space := Space{
		TotalBytes:  int64(stat.Blocks) * stat.Frsize,
		UsedBytes:   int64(stat.Blocks-stat.Bfree) * stat.Frsize,
		FreeBytes:   int64(stat.Bavail) * stat.Frsize,
		TotalInodes: int64(stat.Files),
		FreeInodes:  int64(stat.Ffree),
	}
	switch p.info.Filesystem {
	case "xfs", "btrfs", "zfs":
		space.BytesPerInode = dynamicInodeBytes
	}
	return space, nil
}

// CanReflinkFrom reports whether a copy from another pool, or from this one, will share blocks with its source.
func (p *Pool) CanReflinkFrom(source *Pool) bool {
	sameFilesystem := p.info.mount.Major == source.info.mount.Major && p.info.mount.Minor == source.info.mount.Minor
	return p.info.Capabilities.Reflink && sameFilesystem
}

func (p *Pool) refillReserve() {
	p.dir.reserve.Refill(func() (bytes, inodes int64, err error) {
		space, err := p.Space()
		return space.FreeBytes, space.FreeInodes, err
	})
}
