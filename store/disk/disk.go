// Package disk owns a block volume's image: reads, writes, flushes, holes, and point-in-time copies while it is in use.
//
// Errors wrap the kernel's errno. A full pool (ENOSPC, EDQUOT) fails only the write that met it. A failed
// sync, whatever its cause, means that earlier writes may be lost, and a later sync won't say so. Every later call
// therefore returns [ErrFailed], unless [Options.OnSyncFailure] keeps track of the failure instead.
package disk

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pagecache"
	"stowage.dev/stowage/store/syncgroup"
)

// The errors of this package that wrap no errno of their own.
var (
	ErrFailed     = errors.New("the disk has failed")
	ErrOutOfRange = errors.New("the range lies outside the disk")
)

// IsFull reports whether err means that the pool is out of space, so that a later write may succeed.
func IsFull(err error) bool {
	return !errors.Is(err, ErrFailed) && (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT))
}

// Options say which image to open, and how.
type Options struct {
	Path         string
	Capabilities store.Capabilities
	Lease        *store.Lease // May be nil.
	// WaitForSpace, if set, lets a write that finds the pool full wait until the trash has been purged.
	WaitForSpace store.SpaceWaiter
	// OnFault, if set, is called for a failed sync, and for the first read or write that fails for a reason other
	// than lack of space. It must not wait for the disk's users.
	OnFault func(error)
	// OnSyncFailure, if set, is called in place of OnFault before a failed sync returns. It must ensure that whoever
	// wrote to the disk learns of the failure, because the disk then goes on working. It must not flush.
	OnSyncFailure func(error)
	// Fdatasync, if set, replaces the system call, so that tests can count syncs and make them fail.
	Fdatasync func(fd int) error
}

// Disk is an open image. Its methods are safe for concurrent use, apart from Close.
type Disk struct {
	options Options
	file    *os.File
	fd      int
	size    atomic.Int64
	failure atomic.Pointer[error]

	capabilities atomic.Pointer[store.Capabilities] // Those of the options, until [Disk.ReplaceImage].

	reportedIOError atomic.Bool           // OnFault has been called for a failed read or write.
	syncFailure     atomic.Pointer[error] // The latest failed sync. It fails the copies that are in progress.

	flushes syncgroup.Group

	// Every change of the image holds gate for reading. HoldWrites locks it to choose a point in time between changes.
	gate      sync.RWMutex
	observers []Observer // Guarded by gate.
}

// Open opens an existing image, whose length is the disk's size.
func Open(options Options) (*Disk, error) {
	file, err := os.OpenFile(options.Path, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", options.Path)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	if options.Fdatasync == nil {
		options.Fdatasync = unix.Fdatasync
	}
	d := &Disk{options: options, file: file, fd: int(file.Fd())}
	d.size.Store(info.Size())
	d.capabilities.Store(&options.Capabilities)
	return d, nil
}

// Close flushes and closes the image. No other call may be in flight, and no [Copy] unfinished.
func (d *Disk) Close() error { return errors.Join(d.Flush(), d.file.Close()) }

// Size returns the disk's size in bytes.
func (d *Disk) Size() int64 { return d.size.Load() }

// Capabilities returns what the image's filesystem can do.
func (d *Disk) Capabilities() store.Capabilities { return *d.capabilities.Load() }

// Err returns nil, or why the disk has failed.
func (d *Disk) Err() error {
	if failure := d.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Stop fails the disk without calling OnFault: no call that starts later touches the image.
func (d *Disk) Stop(reason error) {
	failure := fmt.Errorf("%w: %w", ErrFailed, reason)
	d.failure.CompareAndSwap(nil, &failure)
}

// Grow durably extends the disk to sizeBytes. It never shrinks the disk.
func (d *Disk) Grow(sizeBytes int64) error {
	if err := d.extend(sizeBytes); err != nil {
		return err
	}
	return d.Flush()
}

func (d *Disk) extend(sizeBytes int64) error {
	d.gate.Lock()
	defer d.gate.Unlock()
	if err := d.Err(); err != nil || sizeBytes <= d.Size() {
		return err
	}
	if err := d.options.Lease.Hold(); err != nil {
		return err
	}
	if err := d.file.Truncate(sizeBytes); err != nil {
		return err
	}
	d.size.Store(sizeBytes)
	return nil
}

// Flush makes every write that has returned survive a power cut. Callers that wait together share a sync.
func (d *Disk) Flush() error { return d.flushes.Do(d.sync) }

func (d *Disk) sync() error {
	if err := d.Err(); err != nil {
		return err
	}
	err := d.options.Fdatasync(d.fd)
	if err == nil {
		return d.Err()
	}
	reason := fmt.Errorf("a sync failed, so recent writes may be lost: %w", err)
	if d.options.OnSyncFailure == nil {
		d.Stop(reason)
		d.report(d.Err())
		return d.Err()
	}
	failure := fmt.Errorf("%w: %w", ErrFailed, reason)
	d.syncFailure.Store(&failure)
	// Linux marks the pages that it failed to write as clean. Drop them, so that reads show what the pool holds.
	_ = unix.Fadvise(d.fd, 0, 0, unix.FADV_DONTNEED)
	d.options.OnSyncFailure(err)
	return failure
}

// TagCache labels the image's page cache, for [Disk.CacheTagged] to find after the process has restarted.
func (d *Disk) TagCache() error { return pagecache.Tag(d.fd) }

// CacheTagged reports whether the page cache that [Disk.TagCache] labelled has survived.
func (d *Disk) CacheTagged() bool { return pagecache.Tagged(d.fd) }

// check returns an error if a range lies outside the disk, or the disk has failed.
func (d *Disk) check(offset, length int64) error {
	if offset < 0 || length < 0 || length > d.Size()-offset {
		return ErrOutOfRange
	}
	return d.Err()
}

// fault wraps the error of a read or write. It reports the first one that is not for lack of space to OnFault.
func (d *Disk) fault(operation string, offset int64, err error) error {
	err = fmt.Errorf("%s at byte %d: %w", operation, offset, err)
	if !IsFull(err) && !d.reportedIOError.Swap(true) {
		d.report(err)
	}
	return err
}

func (d *Disk) report(err error) {
	if d.options.OnFault != nil {
		d.options.OnFault(err)
	}
}
