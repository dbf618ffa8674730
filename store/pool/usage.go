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
func (vs *Volumes) Method(m Manifest) Method { return drivers[m.Type].sizeMethod(vs, m) }

// Usage is the space that a volume or a snapshot takes. An image has no inodes.
type Usage = tree.Usage

// Usage returns what a volume takes, without walking or opening it.
func (vs *Volumes) Usage(m Manifest) (Usage, error) {
	if err := vs.guard.Err(); err != nil {
		return Usage{}, err
	}
	switch vs.Method(m) {
	case ByImage:
		return imageUsage(vs.DataPath(m))
	case ByQuota:
		return vs.projects.usage(m)
	}
	s := vs.slots.lock(m.ID)
	defer vs.slots.unlock(m.ID, s)
	if opened := s.opened.Load(); opened != nil {
		return opened.Tree.Usage()
	}
	return tree.SavedUsage(vs.usageRecord(m))
}

// ScanUsage is Usage, but walks a volume that no quota counts, and corrects its count.
func (vs *Volumes) ScanUsage(ctx context.Context, m Manifest) (Usage, error) {
	if method := vs.Method(m); method == ByImage || method == ByQuota {
		return vs.Usage(m)
	}
	opened, err := vs.Acquire(m)
	if err != nil {
		return Usage{}, err
	}
	defer opened.Release()
	ctx, cancel := vs.guard.during(ctx)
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

func (vs *Volumes) usageRecord(m Manifest) Record {
	return vs.dir.record(vs.dir.volumeDir(m.ID), usageName)
}

// saveUsage starts the count of a volume that is closed.
func (vs *Volumes) saveUsage(m Manifest, used Usage) error {
	if method := vs.Method(m); method == ByImage || method == ByQuota {
		return nil
	}
	return tree.SaveUsage(vs.usageRecord(m), used)
}

// invalidateUsage requests a usage scan of a closed volume that no longer has outside writers, because its usage count
// misses what they wrote. The manifest on disk is still the old one.
func (vs *Volumes) invalidateUsage(m Manifest) error {
	if vs.Method(m) != ByCounting {
		return nil
	}
	if old, err := loadManifest[Manifest](vs.dir, vs.dir.volumeDir(m.ID), m.ID); err == nil && !old.OutsideWriters {
		return nil
	}
	return tree.InvalidateUsage(vs.usageRecord(m))
}

// HasData reports whether a block volume's image holds anything but holes.
func (vs *Volumes) HasData(m Manifest) (bool, error) {
	if err := vs.guard.Err(); err != nil {
		return false, err
	}
	image, err := os.Open(vs.DataPath(m))
	if err != nil {
		return false, err
	}
	defer image.Close()
	if !vs.info.Capabilities.SeekHole {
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
