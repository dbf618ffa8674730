// Package tree owns a file volume: the filesystem rules that both NFS versions share, the count that
// holds a volume to its size, and its copies.
//
// Calls name a file by [Handle] and act as a [Caller], whose permissions the kernel checks. A name is one
// component, no symlink is followed, and no mount is crossed. Every change but an unstable write is
// durable when its call returns. Read-only grants are the gateway's to enforce.
//
// A failure is a bare [unix.Errno] or one of this package's errors. A handle that is forged, foreign or
// out of date gives ESTALE. Where a directory or a regular file is needed, a symlink gives ELOOP. A full
// volume gives ENOSPC, or EDQUOT from a quota.
//
// All calls are safe for concurrent use, and may block on the pool unless they say otherwise.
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

// The failures that no errno names.
var (
	ErrBadHandle = errors.New("not a file handle of this server")
	ErrBadName   = errors.New(`a name must not be "." or "..", or hold a slash or a NUL`)
	ErrBadCookie = errors.New("not a position in this directory")
	ErrWrongType = errors.New("not a regular file")
	ErrChanged   = errors.New("the file has changed since the caller saw it")
)

// upkeepInterval is how often an open tree syncs what clients left unsynced, and saves its count.
const upkeepInterval = 10 * time.Second

// Options describes a volume to [Open].
type Options struct {
	ID        store.ID
	Folder    string
	Key       []byte // Signs handles: at least 16 secret bytes, the same for the volume's life.
	Abilities store.Abilities
	Limits    Limits
	Lease     *store.Lease // May be nil.

	// Count has the tree hold the volume to its limits. Without it, that is left to a project quota.
	Count bool
	// Record keeps the count while the tree is closed. Without one, every Open measures afresh.
	Record Record
	// Shared says that others change the folder too: Samba, Lustre clients, an adopted folder's users.
	Shared bool
	// LazyBlockCount says that st_blocks omits data that has not been flushed yet, as on Lustre and ZFS.
	LazyBlockCount bool
	// WaitForSpace, if set, lets a change that finds the pool full wait until the trash has been purged.
	WaitForSpace store.SpaceWaiter
	// OnFault hears of each failed sync and I/O error. It must not block, or call the tree.
	OnFault func(error)
}

// Tree is an open file volume.
type Tree struct {
	id        store.ID
	abilities store.Abilities
	lease     *store.Lease
	onFault   func(error)
	flush     func(fd int, scope flushScope) error // Tests watch it, and make it fail.

	lazyBlockCount bool
	waitForSpace   store.SpaceWaiter

	root     *node
	ancestry ancestryCache
	place    place
	signer   *signer
	index    *index   // Nil where the kernel opens handles.
	counter  *counter // Nil where a quota holds the limits.

	limits   atomic.Pointer[Limits]
	shared   atomic.Bool
	stopped  atomic.Pointer[error]
	verifier atomic.Uint64

	stopUpkeep context.CancelFunc
	upkeep     sync.WaitGroup

	// Every change holds gate for reading, though not while it syncs. Holding it for writing is a moment
	// at which no change is half made. Take it before any other lock, and never twice.
	gate  sync.RWMutex
	views []*view

	mu        sync.Mutex // Guards the rest, and each node's refs. No I/O is done under it.
	nodes     map[Handle]*node
	lingering []*node // Closed with unsynced writes, oldest first. Each holds a reference.
}

// Open opens a volume. It never walks the folder: a count that is in doubt is mended in the background.
func Open(options Options) (*Tree, error) {
	if len(options.Key) < minKeyBytes {
		return nil, fmt.Errorf("volume %s: the key of its file handles has %d bytes, and needs %d", options.ID, len(options.Key), minKeyBytes)
	}
	t := &Tree{
		id:        options.ID,
		abilities: options.Abilities,
		lease:     options.Lease,
		onFault:   options.OnFault,
		flush:     flushDescriptor,
		nodes:     map[Handle]*node{},

		lazyBlockCount: options.LazyBlockCount,
		waitForSpace:   options.WaitForSpace,
	}
	t.SetLimits(options.Limits)
	t.shared.Store(options.Shared)
	t.verifier.Store(rand.Uint64())
	if err := t.openRoot(options.Folder, options.Key); err != nil {
		return nil, fmt.Errorf("open folder %s: %w", options.Folder, err)
	}
	if options.Count {
		if err := t.startCounting(options.Record); err != nil {
			t.root.release()
			return nil, fmt.Errorf("volume %s: %w", options.ID, err)
		}
	}
	var ctx context.Context
	ctx, t.stopUpkeep = context.WithCancel(context.Background())
	t.upkeep.Go(func() { every(ctx, upkeepInterval, t.tidy) })
	if options.Count {
		t.upkeep.Go(func() { t.keepMeasured(ctx) })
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

// tidy has nobody to answer: its failures reach OnFault.
func (t *Tree) tidy() {
	_ = t.syncLingering()
	t.saveCount(false)
}

// Close syncs what was written and saves the count. Every other call must have returned. Files and
// lockers that are still open can only be closed.
func (t *Tree) Close() error {
	t.stopUpkeep()
	t.upkeep.Wait()
	var failures []error
	if t.check() == nil {
		t.eachNode(func(n *node) {
			if n.unsynced.Load() {
				failures = append(failures, n.sync(false))
			}
		})
	}
	failures = append(failures, t.syncLingering())
	err := errors.Join(failures...)
	t.saveCount(err == nil)
	t.Stop(errors.New("the volume is closed"))
	t.index.close()
	t.root.release()
	return err
}

// Stop makes every later call fail with an error that wraps EIO and reason. It does not block. The tree
// must still be closed, which then writes nothing.
func (t *Tree) Stop(reason error) {
	err := fmt.Errorf("%w: %w", unix.EIO, reason)
	t.stopped.CompareAndSwap(nil, &err)
}

// check reports whether the tree has been stopped.
func (t *Tree) check() error {
	if err := t.stopped.Load(); err != nil {
		return *err
	}
	return nil
}

// Root returns the handle of the volume's top directory. It does not block.
func (t *Tree) Root() Handle { return t.root.handle }

// Abilities returns what the volume's filesystem can do.
func (t *Tree) Abilities() store.Abilities { return t.abilities }

// SetShared changes [Options.Shared]. It does not block.
func (t *Tree) SetShared(shared bool) {
	if t.shared.Swap(shared) && !shared && t.counter != nil {
		t.counter.exact.Store(false) // The others may have written since the last measurement.
	}
}

// runAllocating makes a system call as the caller, and repeats it if a purge of the trash ends a full pool.
func (t *Tree) runAllocating(c Caller, call func() error) error {
	run := func() error { return c.run(call) }
	return t.waitForSpace.Retry(run(), 0, run)
}

func (t *Tree) fault(err error) {
	if t.onFault != nil {
		t.onFault(err)
	}
}

// watch passes err on, and reports it if it speaks of the disk and not of the request.
func (t *Tree) watch(doing string, err error) error {
	if err != nil && t.check() == nil && isAny(err, unix.EIO, unix.EROFS, unix.EUCLEAN) {
		t.fault(fmt.Errorf("%s: %w", doing, err))
	}
	return err
}
