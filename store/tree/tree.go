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
	"math/rand/v2"
	"sync"
	"sync/atomic"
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

// Tree is an open file volume.
type Tree struct {
	id           store.ID
	capabilities store.Capabilities
	lease        *store.Lease
	onFault      func(error)
	flush        func(fd int, scope flushScope) error // Tests replace it to observe syncs and to inject errors.

	clock          fileClock
	lazyBlockCount bool
	supportsACLs   bool
	waitForSpace   store.SpaceWaiter

	root     *node
	ancestry ancestryCache
	location rootLocation
	signer   *signer
	index    *index   // Nil if the kernel can open files by handle.
	counter  *counter // Nil if a project quota enforces the limits.

	served snapshotSet

	// These are set in the read-only tree of a served snapshot, which only the volume's tree uses.
	snapshot *ServedSnapshot
	volume   *Tree

	limits         atomic.Pointer[Limits]
	outsideWriters atomic.Bool
	stopped        atomic.Pointer[error]
	verifier       atomic.Uint64

	stopMaintenance context.CancelFunc
	maintenance     sync.WaitGroup

	// Every change holds changeLock for reading, and releases it before its own sync. Whoever holds it for writing
	// therefore sees no half-finished change. Take it before any other lock, and never recursively.
	changeLock sync.RWMutex
	views      []*view

	mu          sync.Mutex // Guards the rest, and each node's refs. No I/O is done under it.
	nodes       map[Handle]*node
	closedDirty []*node // Files closed with unsynced writes, oldest first. Each holds a reference.
}

// Open opens a volume without walking its directory. If the saved usage count may be wrong, a usage scan in the
// background corrects it.
func Open(options Options) (*Tree, error) {
	if len(options.Key) < minKeyBytes {
		return nil, fmt.Errorf("volume %s: the key of its file handles has %d bytes, and needs %d",
			options.ID, len(options.Key), minKeyBytes)
	}
	t := &Tree{
		id:           options.ID,
		capabilities: options.Capabilities,
		lease:        options.Lease,
		onFault:      options.OnFault,
		flush:        flushDescriptor,
		nodes:        map[Handle]*node{},

		clock:          systemClock{},
		lazyBlockCount: options.LazyBlockCount,
		waitForSpace:   options.WaitForSpace,
	}
	t.SetLimits(options.Limits)
	t.outsideWriters.Store(options.OutsideWriters)
	t.verifier.Store(rand.Uint64())
	if err := t.openRoot(options.Directory, options.Key); err != nil {
		return nil, fmt.Errorf("open directory %s: %w", options.Directory, err)
	}
	t.supportsACLs = probeACLs(t.root.fd)
	if options.Count {
		if err := t.startCounting(options.Record); err != nil {
			t.root.release()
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
	_ = t.syncClosedDirty()
	t.saveCount(false)
	t.served.closeIdle(time.Now().Add(-snapshotIdleTime))
}

// Close syncs all written data and saves the usage count. Every other call must have returned first. Afterwards, a
// [File] or [Locker] that is still open can only be closed.
func (t *Tree) Close() error {
	t.stopMaintenance()
	t.maintenance.Wait()
	var failures []error
	if t.checkStopped() == nil {
		t.eachNode(func(n *node) {
			if n.unsynced.Load() {
				failures = append(failures, n.sync(false))
			}
		})
	}
	failures = append(failures, t.syncClosedDirty())
	err := errors.Join(failures...)
	t.saveCount(err == nil)
	t.Stop(errors.New("the volume is closed"))
	t.served.close()
	t.releaseRoot()
	return err
}

// Stop makes every later call fail with an error that wraps EIO and reason. It does not block. The caller must still
// call Close, which then writes nothing.
func (t *Tree) Stop(reason error) {
	err := fmt.Errorf("%w: %w", unix.EIO, reason)
	t.stopped.CompareAndSwap(nil, &err)
}

// checkStopped returns the error that was passed to Stop, or nil if the tree is running.
func (t *Tree) checkStopped() error {
	if err := t.stopped.Load(); err != nil {
		return *err
	}
	if t.volume != nil {
		return t.volume.checkStopped()
	}
	return nil
}

// Root returns the handle of the volume's root directory. It does not block.
func (t *Tree) Root() Handle { return t.root.handle }

// Capabilities returns the features of the volume's filesystem.
func (t *Tree) Capabilities() store.Capabilities { return t.capabilities }

// SetOutsideWriters changes [Options.OutsideWriters]. It does not block.
func (t *Tree) SetOutsideWriters(present bool) {
	if t.outsideWriters.Swap(present) && !present && t.counter != nil {
		t.counter.exact.Store(false) // Other programs may have written since the last usage scan.
	}
}

// runAllocating makes a system call as the caller, and repeats it if a purge of the trash ends a full pool.
func (t *Tree) runAllocating(c Caller, call func() error) error {
	run := func() error { return c.run(call) }
	return t.waitForSpace.Retry(run(), 0, run)
}

func (t *Tree) reportFault(err error) {
	if t.onFault != nil {
		t.onFault(err)
	}
}

// reportIOError returns err. If err is a failure of the disk and not of the request, it also calls OnFault.
func (t *Tree) reportIOError(doing string, err error) error {
	if err != nil && t.checkStopped() == nil && isAny(err, unix.EIO, unix.EROFS, unix.EUCLEAN) {
		t.reportFault(fmt.Errorf("%s: %w", doing, err))
	}
	return err
}
