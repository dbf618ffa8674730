package tree

import (
	"encoding/binary"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/syncgroup"
	"stowage.dev/stowage/store/writeback"
)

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

// syncer makes the system calls that sync, and holds the write verifier.
type syncer struct {
	flush    func(fd int, scope flushScope) error // Tests replace it to observe syncs and to inject errors.
	verifier atomic.Uint64
}

// Verifier returns the write verifier. It does not block.
func (t *Tree) Verifier() Verifier { return t.files.syncer.currentVerifier() }

func (s *syncer) currentVerifier() (v Verifier) {
	binary.BigEndian.PutUint64(v[:], s.verifier.Load())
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
	fs := n.files
	if err := fs.status.checkStopped(); err != nil {
		return err
	}
	if !n.canOpen() {
		return fs.syncFilesystem()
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
		err := fs.syncer.flush(fd, scope)
		n.flushedBytes.Store(written) // After a failure too, these pages are no longer waiting to be written.
		n.reconcile()
		if err != nil {
			// The kernel has dropped the pages, so the next sync will succeed although the data is lost.
			n.failedSyncs.Add(1)
			fs.syncer.verifier.Add(1)
			fs.status.reportFault(fmt.Errorf("sync inode %d: %w", n.ino, err))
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
func (s *syncer) newWritebackQueue() *writeback.Queue {
	return writeback.NewQueue(maxWritebackFiles,
		func(fd int) error { return s.flush(fd, startWriteback) },
		func(fd int) error { return s.flush(fd, awaitWriteback) })
}

// syncFilesystem is the only way to sync a change to a symlink or a special file, which must not be opened.
func (fs *fileSet) syncFilesystem() error {
	fd, err := fs.root.syncDescriptor()
	if err != nil {
		return err
	}
	return fs.status.reportIOError("sync the filesystem", fs.syncer.syncfs(fd))
}

// syncfs makes everything on a filesystem durable, but does not report lost writes of file data: the caller
// must check its own files for those.
//
// The system call reports, once, a failed write-back of any file on the filesystem, however old and whoever
// wrote it. A failure of the filesystem itself persists. Repeating the call therefore tells another file's old error
// from a failure of the filesystem.
func (s *syncer) syncfs(fd int) (err error) {
	const attempts = 3
	for range attempts {
		if err = s.flush(fd, flushFilesystem); err == nil {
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
