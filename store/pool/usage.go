package pool

import (
	"context"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/sparse"
	"stowage.dev/stowage/store/tree"
)

// Method says how a volume's size is enforced. The values are those of the REST API.
type Method string

// The methods.
const (
	ByImage    Method = "image"
	ByQuota    Method = "project-quota"
	ByCounting Method = "counted"
	ByMeasure  Method = "measured"
)

// Method returns how a volume's size is enforced. It does no I/O.
func (p *Pool) Method(m Manifest) Method { return drivers[m.Type].sizeMethod(p, m) }

// Usage is the space that a volume or a snapshot takes. An image has no inodes.
type Usage = tree.Usage

// Usage returns what a volume takes, without walking or opening it.
func (p *Pool) Usage(m Manifest) (Usage, error) {
	if err := p.Err(); err != nil {
		return Usage{}, err
	}
	switch p.Method(m) {
	case ByImage:
		return imageUsage(p.DataPath(m))
	case ByQuota:
		return p.projectUsage(m)
	}
	s := p.lock(m.ID)
	defer p.unlockSlot(m.ID, s)
	if opened := s.opened.Load(); opened != nil {
		return opened.Tree.Usage()
	}
	return tree.SavedUsage(p.usageRecord(m))
}

// ScanUsage is Usage, but walks a volume that no quota counts, and corrects its count.
func (p *Pool) ScanUsage(ctx context.Context, m Manifest) (Usage, error) {
	if method := p.Method(m); method == ByImage || method == ByQuota {
		return p.Usage(m)
	}
	opened, err := p.Acquire(m)
	if err != nil {
		return Usage{}, err
	}
	defer opened.Release()
	ctx, cancel := p.during(ctx)
	defer cancel()
	return opened.Tree.ScanUsage(ctx)
}

func imageUsage(path string) (Usage, error) {
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		return Usage{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return Usage{Bytes: stat.Blocks * unix.S_BLKSIZE}, nil
}

func (p *Pool) projectUsage(m Manifest) (Usage, error) {
	// On Lustre, statfs avoids the cost of running lfs. It reports the project's figures if the project's limit is
	// smaller than the filesystem, but it never reports usage above that limit.
	var stat unix.Statfs_t
	if p.info.Lustre != nil && unix.Statfs(p.DataPath(m), &stat) == nil && stat.Bfree > 0 &&
		int64(stat.Blocks) == m.SizeBytes/stat.Frsize && int64(stat.Files) == m.InodeLimit {
		return Usage{Bytes: int64(stat.Blocks-stat.Bfree) * stat.Frsize, Inodes: int64(stat.Files - stat.Ffree)}, nil
	}
	project, err := p.projects.Project(m.ProjectID)
	if err == nil && project.Used.Inodes == 0 { // It lacks even the volume's directory.
		err = p.checkTag(m)
	}
	return Usage{Bytes: project.Used.Bytes, Inodes: project.Used.Inodes}, err
}

func (p *Pool) usageRecord(m Manifest) Record { return p.record(p.volumeDir(m.ID), usageName) }

// saveUsage starts the count of a volume that is closed.
func (p *Pool) saveUsage(m Manifest, used Usage) error {
	if method := p.Method(m); method == ByImage || method == ByQuota {
		return nil
	}
	return tree.SaveUsage(p.usageRecord(m), used)
}

// invalidateUsage requests a usage scan of a closed volume that no longer has outside writers, because its usage count
// misses what they wrote. The manifest on disk is still the old one.
func (p *Pool) invalidateUsage(m Manifest) error {
	if p.Method(m) != ByCounting {
		return nil
	}
	if old, err := loadManifest[Manifest](p, p.volumeDir(m.ID), m.ID); err == nil && !old.OutsideWriters {
		return nil
	}
	return tree.InvalidateUsage(p.usageRecord(m))
}

// HasData reports whether a block volume's image holds anything but holes.
func (p *Pool) HasData(m Manifest) (bool, error) {
	if err := p.Err(); err != nil {
		return false, err
	}
	image, err := os.Open(p.DataPath(m))
	if err != nil {
		return false, err
	}
	defer image.Close()
	if !p.info.Capabilities.SeekHole {
		// The count of blocks lags until the data is flushed.
		if err := image.Sync(); err != nil {
			return false, err
		}
		used, err := imageUsage(image.Name())
		return used.Bytes > 0, err
	}
	start, end, err := sparse.NextData(int(image.Fd()), 0, m.SizeBytes)
	return start < end, err
}
