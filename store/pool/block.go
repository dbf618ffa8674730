package pool

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/quota"
	"stowage.dev/stowage/store/writecache"
)

// imageSlackBytes is the least by which a block volume's quota exceeds its size. Lustre refuses writes up to a MiB
// early for each storage target, and the image's length already enforces the size.
const imageSlackBytes = 2 << 30

// blockDriver stores a volume as one sparse raw image.
type blockDriver struct{}

func (blockDriver) contentPath(dataDir string) string    { return filepath.Join(dataDir, imageName) }
func (blockDriver) dataMode() fs.FileMode                { return privateDirMode }
func (blockDriver) validate(Manifest) error              { return nil }
func (blockDriver) usesProject(pool Info) bool           { return pool.Lustre != nil }
func (blockDriver) sizeMethod(*Volumes, Manifest) Method { return ByImage }

// storedSize trusts a longer image, because a resize grows the image before it saves the manifest.
func (blockDriver) storedSize(m Manifest, image fs.FileInfo) int64 {
	return max(m.SizeBytes, image.Size())
}

func (blockDriver) projectLimit(m Manifest) quota.Amount {
	return quota.Amount{Bytes: m.SizeBytes + max(m.SizeBytes/8, imageSlackBytes)}
}

func (blockDriver) initialize(dataDir string, m Manifest) error {
	image, err := createImage(dataDir)
	if err != nil {
		return err
	}
	return errors.Join(growImage(image, m.SizeBytes), image.Close())
}

func (blockDriver) open(o *Opened, m Manifest, capabilities store.Capabilities) (_ openContent, err error) {
	vs := o.volumes()
	o.Reservations = MovableRecord{o, reservationsName}
	o.Cache, err = writecache.Open(disk.Options{
		Path: vs.DataPath(m), Capabilities: capabilities, Lease: vs.guard.lease, WaitForSpace: vs.spaceWaiter(m.ID),
		OnFault: func(err error) { vs.fault(m.ID, err) },
	}, o.cacheOptions(m))
	if err != nil {
		return nil, err
	}
	o.Disk = o.Cache.Disk()
	return o.trackBands(m, openImage{o.Disk, o.Cache}), nil
}

func (blockDriver) resize(vs *Volumes, m Manifest) error {
	opened, err := vs.Acquire(m)
	if err != nil {
		return err
	}
	defer opened.Release()
	if err := vs.guard.step("grow the image"); err != nil {
		return err
	}
	return explainTooLarge(opened.Disk.Grow(m.SizeBytes))
}

func (blockDriver) beginCopy(j *Job, from Source, to *Volumes, dataDir string, m Manifest) error {
	image, err := createImage(dataDir)
	if err != nil {
		return err
	}
	copyData, err := beginImageData(j, from, to, m, image)
	if err != nil {
		return errors.Join(err, image.Close())
	}
	j.fill = func(ctx context.Context) (Usage, error) {
		err := copyData(ctx)
		if err := errors.Join(explainTooLarge(err), image.Close(), durable.SyncDir(dataDir)); err != nil {
			return Usage{}, err
		}
		return imageUsage(image.Name())
	}
	return nil
}

func beginImageData(
	j *Job, from Source, to *Volumes, m Manifest, image *os.File,
) (func(context.Context) error, error) {
	if from.snapshot != nil {
		return beginImageFromSnapshot(j, from, to, m, image)
	}
	opened, err := from.volumes.Acquire(*from.volume)
	if err != nil {
		return nil, err
	}
	live, err := opened.Disk.StartCopy(image)
	if err != nil {
		opened.Release()
		return nil, err
	}
	j.totalBytes = opened.Disk.Size()
	return func(ctx context.Context) error {
		defer opened.Release()
		if err := live.Finish(ctx, j.advance); err != nil {
			return err
		}
		return growImage(image, m.SizeBytes)
	}, nil
}

func createImage(dataDir string) (*os.File, error) {
	return os.OpenFile(filepath.Join(dataDir, imageName), os.O_RDWR|os.O_CREATE|os.O_EXCL, privateMode)
}

// growImage makes an image at least sizeBytes long, and syncs it.
func growImage(image *os.File, sizeBytes int64) error {
	info, err := image.Stat()
	if err == nil && info.Size() < sizeBytes {
		err = image.Truncate(sizeBytes)
	}
	if err != nil {
		return explainTooLarge(err)
	}
	return image.Sync()
}

func explainTooLarge(err error) error {
	if errors.Is(err, unix.EFBIG) {
		return errorf(ErrUnsuitable, "the pool's filesystem can't hold a file of that size; "+
			"ask for less, or on Lustre for more stripes: %w", err)
	}
	return err
}
