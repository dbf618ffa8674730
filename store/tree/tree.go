// Package tree implements a file volume: the filesystem operations that both NFS versions share, the usage count that
// enforces the volume's size, and snapshots.
//
// A call names a file by its [Handle] and runs as a [Caller], whose permissions the kernel checks. A name is always a
// single path component. The package follows no symlink and crosses no mount point. Every change except an unstable
// write is durable when its call returns. The gateway, not this package, enforces read-only grants.
//
// A call fails with a bare [unix.Errno] or with one of this package's errors. A handle that is forged, out of date or
// from another volume gives ESTALE. A symlink gives ELOOP where a directory or a regular file is needed. A full volume
// gives ENOSPC, or EDQUOT if a quota enforces its size.
//
// All calls are safe for concurrent use. They may block on the pool's filesystem unless their comment says otherwise.
package tree

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
)

// These errors cover the failures for which there is no errno.
var (
	ErrBadHandle = errors.New("not a file handle of this server")
	ErrBadName   = errors.New(`a name must not be "." or "..", or contain a slash or a NUL`)
	ErrBadCookie = errors.New("not a position in this directory")
	ErrWrongType = errors.New("not a regular file")
	ErrChanged   = errors.New("the file has changed since the caller saw it")
)

// maintenanceInterval is how often an open tree syncs the files that clients closed without a commit, and saves its
// usage count.
const maintenanceInterval = 10 * time.Second

// Options describes a volume to [Open].
type Options struct {
	ID           store.ID
	Directory    string
	Key          []byte // Signs handles: at least 16 secret bytes, the same for the volume's life.
	Capabilities store.Capabilities
	Limits       Limits
	Lease        *store.Lease // May be nil.

	// Count makes the tree count its usage and enforce Limits itself. Without it, a project quota must do that.
	Count bool
	// Record stores the usage count while the tree is closed. Without one, every Open measures the volume again.
	Record Record
	// OutsideWriters says that other programs also change the directory: Samba, native clients of a shared filesystem,
	// or the users of an adopted directory.
	OutsideWriters bool
	// LazyBlockCount says that st_blocks omits data that has not been flushed yet, as on Lustre and ZFS.
	LazyBlockCount bool
	// WaitForSpace, if set, lets a change that finds the pool full wait until the trash has been purged.
	WaitForSpace store.SpaceWaiter
	// OnFault is called for each failed sync and I/O error. It must not block, and must not call the tree.
	OnFault func(error)
}

// Tree is an open file volume. It has the calls that clients make, and runs the background work. A call resolves its
// handle to a [node] of the volume's own [fileSet] or of a served snapshot's, and then works on that node.
type Tree struct {
	files        *fileSet
	served       snapshotSet
	supportsACLs bool

	stopMaintenance context.CancelFunc
	maintenance     sync.WaitGroup
}

// Open opens a volume without walking its directory. If the saved usage count may be wrong, a usage scan in the
// background corrects it.
func Open(options Options) (*Tree, error) {
	if len(options.Key) < minKeyBytes {
		return nil, fmt.Errorf("volume %s: the key of its file handles has %d bytes, and needs %d",
			options.ID, len(options.Key), minKeyBytes)
	}
	files := newFileSet(options.ID, options.Capabilities, options.OnFault)
	files.lease, files.waitForSpace = options.Lease, options.WaitForSpace
	files.meter.lazyBlockCount = options.LazyBlockCount
	files.status.outsideWriters.Store(options.OutsideWriters)
	t := &Tree{files: files, served: snapshotSet{volume: files}}
	t.SetLimits(options.Limits)
	if err := files.openRoot(options.Directory, options.Key); err != nil {
		return nil, fmt.Errorf("open directory %s: %w", options.Directory, err)
	}
	t.supportsACLs = probeACLs(files.root.fd)
	if options.Count {
		if err := files.meter.startCounting(options.Record); err != nil {
			files.root.release()
			return nil, fmt.Errorf("volume %s: %w", options.ID, err)
		}
	}
	var ctx context.Context
	ctx, t.stopMaintenance = context.WithCancel(context.Background())
	t.maintenance.Go(func() { every(ctx, maintenanceInterval, t.maintain) })
	if options.Count {
		t.maintenance.Go(func() { t.usageScanLoop(ctx) })
	}
	return t, nil
}

func every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			do()
		case <-ctx.Done():
			return
		}
	}
}

// maintain does the periodic background work. It reports failures through OnFault.
func (t *Tree) maintain() {
	_ = t.files.nodes.syncClosedDirty()
	t.files.meter.saveCount(false)
	t.served.closeIdle(time.Now().Add(-snapshotIdleTime))
}

// Close syncs all written data and saves the usage count. Every other call must have returned first. Afterwards, a
// [File] or [Locker] that is still open can only be closed.
func (t *Tree) Close() error {
	t.stopMaintenance()
	t.maintenance.Wait()
	var failures []error
	if t.files.status.checkStopped() == nil {
		t.files.nodes.each(func(n *node) {
			if n.unsynced.Load() {
				failures = append(failures, n.sync(false))
			}
		})
	}
	failures = append(failures, t.files.nodes.syncClosedDirty())
	err := errors.Join(failures...)
	t.files.meter.saveCount(err == nil)
	t.Stop(errors.New("the volume is closed"))
	t.served.close()
	t.files.close()
	return err
}

// Stop makes every later call fail with an error that wraps EIO and reason. It does not block. The caller must still
// call Close, which then writes nothing.
func (t *Tree) Stop(reason error) { t.files.status.stop(fmt.Errorf("%w: %w", unix.EIO, reason)) }

// Root returns the handle of the volume's root directory. It does not block.
func (t *Tree) Root() Handle { return t.files.root.handle }

// Capabilities returns the features of the volume's filesystem.
func (t *Tree) Capabilities() store.Capabilities { return t.files.capabilities }

// SetOutsideWriters changes [Options.OutsideWriters]. It does not block.
func (t *Tree) SetOutsideWriters(present bool) {
	counter := t.files.meter.counter
	if t.files.status.outsideWriters.Swap(present) && !present && counter != nil {
		counter.exact.Store(false) // Other programs may have written since the last usage scan.
	}
}
