package pool

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/disk"
)

const (
	// The reserve is a file and some empty files, which hold back blocks and inodes so that a full pool can still
	// write a manifest. It is spent in small parts, since a client may take each part before the manifest does.
	reserveBytes      = 4 << 20
	reserveSliceBytes = 256 << 10
	reserveInodes     = 16
	reserveInodesName = reserveName + "-inodes"
	// The reserve is refilled only when this many times its size is free.
	refillFactor = 4

	// dynamicInodeBytes is the size of an inode on XFS and ZFS, and about that of an empty file on btrfs.
	dynamicInodeBytes = 512
)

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
	if err := unix.Statfs(p.path(volumesName), &stat); err != nil {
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
	sameFilesystem := p.mount.Major == source.mount.Major && p.mount.Minor == source.mount.Minor
	return p.info.Capabilities.Reflink && sameFilesystem
}

// withReserve makes a small change. While that finds the pool full, it spends some of the reserve and tries again.
func (p *Pool) withReserve(change func() error) error {
	for {
		if err := change(); !disk.IsFull(err) || !p.spendReserve() {
			return err
		}
	}
}

// spendReserve frees some blocks and an inode, since ENOSPC does not say which of the two ran out. It reports
// whether there was anything left to free.
func (p *Pool) spendReserve() bool {
	p.reserveMu.Lock()
	defer p.reserveMu.Unlock()
	path := p.path(reserveName)
	info, err := os.Lstat(path)
	spent := err == nil && info.Size() > 0 && os.Truncate(path, max(0, info.Size()-reserveSliceBytes)) == nil
	for n := reserveInodes - 1; n >= 0; n-- {
		if os.Remove(p.reserveInodePath(n)) == nil {
			return true
		}
	}
	return spent
}

func (p *Pool) reserveInodePath(n int) string { return p.path(reserveInodesName, strconv.Itoa(n)) }

// refillReserve ignores failures: the pool works without a reserve, and the next Check tries again.
func (p *Pool) refillReserve() {
	p.reserveMu.Lock()
	defer p.reserveMu.Unlock()
	info, err := os.Lstat(p.path(reserveName))
	hasBytes := err == nil && info.Size() >= reserveBytes
	hasInodes, _ := exists(p.reserveInodePath(reserveInodes - 1)) // The last is spent first and made last.
	if hasBytes && hasInodes {
		return
	}
	space, err := p.Space()
	if err != nil {
		return
	}
	if !hasBytes && space.FreeBytes >= refillFactor*reserveBytes {
		p.refillReserveBytes()
	}
	if !hasInodes && space.FreeInodes >= refillFactor*reserveInodes {
		p.refillReserveInodes()
	}
}

func (p *Pool) refillReserveBytes() {
	file, err := os.OpenFile(p.path(reserveName), os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, privateMode)
	if err != nil {
		return
	}
	defer file.Close()
	if unix.Fallocate(int(file.Fd()), 0, 0, reserveBytes) != nil {
		// The data is random, because a filesystem without fallocate may well compress.
		_, _ = io.CopyN(file, rand.Reader, reserveBytes)
	}
}

func (p *Pool) refillReserveInodes() {
	_ = os.Mkdir(p.path(reserveInodesName), privateDirMode)
	for n := range reserveInodes {
		file, err := os.OpenFile(p.reserveInodePath(n), os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW, privateMode)
		if err != nil {
			return
		}
		_ = file.Close()
	}
}
