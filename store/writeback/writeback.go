// Package writeback detects lost writes in the files of a copy, without a sync of each file.
//
// Once a file is closed, the kernel may evict its inode and forget that a write failed, so that a later fsync succeeds.
// A syncfs is no substitute, because its error may concern any file on the filesystem. So each file stays open until
// its own write-back has ended, and reports its own error. Nothing here makes a file durable: the copy must still sync.
package writeback

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Start starts to write a file's dirty pages, and does not wait.
func Start(fd int) error { return unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE) }

// Wait waits until a file's dirty pages have been written, and reports the errors of those writes.
func Wait(fd int) error { return unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE_AND_WAIT) }

// Queue keeps files open while the kernel writes them back. Several are in flight at once, so that a copy of small
// files does not wait for the disk after each one. Its methods are safe for concurrent use, and any error from them
// must fail the copy.
type Queue struct {
	maxFiles    int
	start, wait func(fd int) error

	mu    sync.Mutex // Guards files. No I/O is done under it.
	files []*os.File // Oldest first.
}

// NewQueue returns a queue that keeps at most maxFiles open. The functions are [Start] and [Wait], or wrap them.
func NewQueue(maxFiles int, start, wait func(fd int) error) *Queue {
	return &Queue{maxFiles: maxFiles, start: start, wait: wait}
}

// Add takes ownership of a file, and starts its write-back. The error may be that of a file that was added earlier.
func (q *Queue) Add(file *os.File) error {
	err := q.start(int(file.Fd()))
	q.mu.Lock()
	q.files = append(q.files, file)
	q.mu.Unlock()
	return errors.Join(err, q.drainTo(q.maxFiles))
}

// Drain waits for all files, and closes them.
func (q *Queue) Drain() error { return q.drainTo(0) }

// drainTo waits for the oldest files and closes them, until at most keep files are left. After a failure it only closes
// the others.
func (q *Queue) drainTo(keep int) (err error) {
	q.mu.Lock()
	excess := max(len(q.files)-keep, 0)
	oldest := q.files[:excess]
	q.files = q.files[excess:]
	q.mu.Unlock()
	for _, file := range oldest {
		if err == nil {
			err = q.wait(int(file.Fd()))
		}
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("write a copied file to disk: %w", err)
	}
	return nil
}
