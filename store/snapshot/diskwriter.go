package snapshot

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/sparse"
)

// parallelSyncs is how many band files may be waiting for their sync. That lets them share journal commits, and bounds
// the dirty pages that other writers to the filesystem wait behind.
const parallelSyncs = 4

// link is the system call, which tests replace to make it fail.
var link = os.Link

// Usage is the space that a snapshot takes, or will take.
type Usage struct {
	Bytes, Inodes int64
}

// diskWriter builds a directory of bands. Only open is safe for concurrent use.
type diskWriter struct {
	dir       string
	bands     bandList // In any order, until commit.
	syncs     errgroup.Group
	usedBytes atomic.Int64
}

func newDiskWriter(dir string) *diskWriter {
	w := &diskWriter{dir: dir}
	w.syncs.SetLimit(parallelSyncs)
	return w
}

func (w *diskWriter) path(b band) string { return filepath.Join(w.dir, b.fileName()) }

// open opens or creates the file of a band that is being written.
func (w *diskWriter) open(b band) (*os.File, error) {
	return os.OpenFile(w.path(b), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
}

// add lists a band whose data has been written to file, and syncs and closes that in the background.
func (w *diskWriter) add(b band, file *os.File) error {
	if err := file.Truncate(BandBytes); err != nil {
		return errors.Join(err, file.Close())
	}
	w.addComplete(b, file)
	return nil
}

func (w *diskWriter) addComplete(b band, file *os.File) {
	w.bands = append(w.bands, b)
	w.syncs.Go(func() error {
		var stat unix.Stat_t
		err := cmp.Or(file.Sync(), unix.Fstat(int(file.Fd()), &stat), file.Close())
		w.usedBytes.Add(stat.Blocks * unix.S_BLKSIZE)
		return err
	})
}

// share adds a band of another snapshot by a hard link, or by a copy if the filesystem refuses the link.
func (w *diskWriter) share(ctx context.Context, from *Disk, b band) error {
	source := filepath.Join(from.dir, b.fileName())
	var stat unix.Stat_t
	if err := unix.Lstat(source, &stat); err != nil {
		return &os.PathError{Op: "stat", Path: source, Err: err}
	}
	if stat.Size < BandBytes {
		return truncatedError(source)
	}
	switch err := link(source, w.path(b)); {
	case errors.Is(err, unix.EMLINK), errors.Is(err, unix.EXDEV), errors.Is(err, unix.EPERM),
		errors.Is(err, unix.EOPNOTSUPP):
		return w.copy(ctx, from, b, time.Unix(stat.Mtim.Unix()))
	case err != nil:
		return err
	}
	w.bands = append(w.bands, b)
	w.usedBytes.Add(stat.Blocks * unix.S_BLKSIZE)
	return nil
}

// copy keeps the band's mtime, so that a backup program still sees an unchanged file.
func (w *diskWriter) copy(ctx context.Context, from *Disk, b band, mtime time.Time) error {
	file, err := w.open(b)
	if err != nil {
		return err
	}
	err = from.withBand(b, func(content bandContent) error { return sparse.Copy(ctx, file, content.file, nil) })
	if err == nil {
		err = os.Chtimes(file.Name(), time.Time{}, mtime)
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	w.addComplete(b, file)
	return nil
}

// commit completes the directory and syncs it.
func (w *diskWriter) commit(sizeBytes int64) (Usage, error) {
	if err := w.syncs.Wait(); err != nil {
		return Usage{}, err
	}
	w.bands.sort()
	data, err := json.Marshal(descriptor{
		Format: diskFormat, SizeBytes: sizeBytes, BandBytes: BandBytes, Bands: len(w.bands),
	})
	if err != nil {
		return Usage{}, err
	}
	path := filepath.Join(w.dir, descriptorPrefix+NewVersion().String()+descriptorSuffix)
	usage := Usage{Bytes: w.usedBytes.Load(), Inodes: int64(len(w.bands))}
	return usage, durable.WriteFile(path, append(data, '\n'), 0o600)
}
