package tree

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/syncgroup"
	"stowage.dev/stowage/store/writeback"
)

// maxClosedDirty limits the files that a tree keeps open only because they have unsynced writes.
const maxClosedDirty = 64

// maxWritebackFiles limits the finished files of a copy that stay open while the kernel writes them back.
const maxWritebackFiles = 32

// Verifier changes whenever unstable writes may have been lost: when the tree is opened, and when a sync
// fails. A client that sees it change sends those writes again.
type Verifier [8]byte

// syncState is the part of a node that tracks its syncs.
type syncState struct {
	syncs        syncgroup.Group
	unsynced     atomic.Bool // The file has been written since its last sync began.
	wantMetadata atomic.Bool // The next sync must be an fsync.
	failedSyncs  atomic.Uint64

	syncMu sync.Mutex // Guards syncFD.
	syncFD int        // All syncs use this descriptor, so that the kernel reports each lost write once.
}

// Verifier returns the write verifier. It does not block.
func (t *Tree) Verifier() (v Verifier) {
	binary.BigEndian.PutUint64(v[:], t.verifier.Load())
	return v
}

// Commit syncs a file. An earlier write is durable if it returned the same verifier as Commit does.
func (t *Tree) Commit(h Handle) (Verifier, error) {
	n, err := asRegular(t.resolve(h))
	if err != nil {
		return Verifier{}, err
	}
	defer n.release()
	err = n.sync(false)
	n.dropClosedDirty()
	return t.Verifier(), err
}

func (n *node) canOpen() bool { return n.kind == Regular || n.kind == Directory }

// sync returns once a sync that began after the call has ended. Concurrent callers share one sync.
func (n *node) sync(metadata bool) error {
	t := n.tree
	if err := t.checkStopped(); err != nil {
		return err
	}
	if !n.canOpen() {
		return t.syncFilesystem()
	}
	fd, err := n.syncDescriptor()
	if err != nil {
		return err
	}
	if metadata {
		n.wantMetadata.Store(true)
	}
	return n.syncs.Do(func() error {
		n.unsynced.Store(false)
		scope := flushData
		if n.wantMetadata.Swap(false) {
			scope = flushFile
		}
		written := n.writtenBytes.Load()
		err := t.flush(fd, scope)
		n.flushedBytes.Store(written) // After a failure too, these pages are no longer waiting to be written.
		n.reconcile()
		if err != nil {
			// The kernel has dropped the pages, so the next sync will succeed although the data is lost.
			n.failedSyncs.Add(1)
			t.verifier.Add(1)
			t.reportFault(fmt.Errorf("sync inode %d: %w", n.ino, err))
			return err
		}
		return nil
	})
}

// syncSince is sync for a change that began when failedSyncs had the value failures. It also fails if another call's
// sync has failed since, because the kernel reports a lost write only once.
func (n *node) syncSince(failures uint64, metadata bool) error {
	err := n.sync(metadata)
	if err == nil && n.failedSyncs.Load() != failures {
		return unix.EIO
	}
	return err
}

// flushScope picks the system call that syncs.
type flushScope uint8

const (
	flushData flushScope = iota
	flushFile
	flushFilesystem
	startWriteback // Starts to write a file's dirty pages, and does not wait.
	awaitWriteback // Waits for those writes and reports their errors. It makes nothing durable.
)

var flushCalls = [...]func(fd int) error{
	flushData:       unix.Fdatasync,
	flushFile:       unix.Fsync,
	flushFilesystem: unix.Syncfs,
	startWriteback:  writeback.Start,
	awaitWriteback:  writeback.Wait,
}

func flushDescriptor(fd int, scope flushScope) error {
	_, err := retryEINTR(func() (int, error) { return 0, flushCalls[scope](fd) })
	return err
}

// newWritebackQueue returns a queue for the finished files of a copy.
func (t *Tree) newWritebackQueue() *writeback.Queue {
	return writeback.NewQueue(maxWritebackFiles,
		func(fd int) error { return t.flush(fd, startWriteback) },
		func(fd int) error { return t.flush(fd, awaitWriteback) })
}

// syncFilesystem is the only way to sync a change to a symlink or a special file, which must not be opened.
func (t *Tree) syncFilesystem() error {
	fd, err := t.root.syncDescriptor()
	if err != nil {
		return err
	}
	return t.reportIOError("sync the filesystem", t.syncfs(fd))
}

// syncfs makes everything on a filesystem durable, but does not report lost writes of file data: the caller
// must check its own files for those.
//
// The system call reports, once, a failed write-back of any file on the filesystem, however old and whoever
// wrote it. A failure of the filesystem itself persists. Repeating the call therefore tells another file's old error
// from a failure of the filesystem.
func (t *Tree) syncfs(fd int) (err error) {
	const attempts = 3
	for range attempts {
		if err = t.flush(fd, flushFilesystem); err == nil {
			break
		}
	}
	return err
}

// syncDescriptor returns a descriptor that can be synced. It stays open as long as the node exists.
func (n *node) syncDescriptor() (fd int, err error) {
	n.syncMu.Lock()
	defer n.syncMu.Unlock()
	if n.syncFD == noFD {
		n.syncFD, err = openAsServer(n.fd, unix.O_RDONLY)
	}
	return n.syncFD, err
}

// setSyncDescriptor keeps a duplicate of fd for syncs. It must precede the first write, because a descriptor that is
// opened later may never report that the write was lost.
func (n *node) setSyncDescriptor(fd int) (err error) {
	n.syncMu.Lock()
	defer n.syncMu.Unlock()
	if n.syncFD == noFD {
		n.syncFD, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	}
	return err
}

// keepUntilSynced keeps a file open until its writes are synced. The kernel forgets a failed write-back when it evicts
// the inode, and a client's commit would then wrongly succeed.
func (n *node) keepUntilSynced() {
	if !n.unsynced.Load() {
		return
	}
	t := n.tree
	var oldest *node
	t.mu.Lock()
	if !n.unlinked.Load() && !slices.Contains(t.closedDirty, n) {
		n.refs++
		t.closedDirty = append(t.closedDirty, n)
	}
	if len(t.closedDirty) > maxClosedDirty {
		oldest = t.closedDirty[0]
		t.closedDirty = slices.Delete(t.closedDirty, 0, 1)
	}
	t.mu.Unlock()
	if oldest != nil {
		_ = oldest.syncAndRelease() // A failure changes the verifier, which tells that file's writer.
	}
}

// dropClosedDirty undoes keepUntilSynced for a file that has been synced or deleted.
func (n *node) dropClosedDirty() {
	t := n.tree
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.Index(t.closedDirty, n); i >= 0 && (n.unlinked.Load() || !n.unsynced.Load()) {
		t.closedDirty = slices.Delete(t.closedDirty, i, i+1)
		n.refs-- // This is never the last reference, since the caller holds one.
	}
}

func (n *node) syncAndRelease() error {
	defer n.release()
	if !n.unsynced.Load() {
		return nil
	}
	return n.sync(false)
}

func (t *Tree) syncClosedDirty() error {
	t.mu.Lock()
	nodes := t.closedDirty
	t.closedDirty = nil
	t.mu.Unlock()
	var failures []error
	for _, n := range nodes {
		failures = append(failures, n.syncAndRelease())
	}
	return errors.Join(failures...)
}
