package tree

import (
	"errors"
	"fmt"
	"os"
	"sync"
)

// maxWritebackFiles limits the finished files of a copy that stay open while the kernel writes them back.
const maxWritebackFiles = 32

// writebackQueue detects lost writes in the files of a copy.
//
// The copy ends with a syncfs, but that call's error may concern any file on the filesystem. So each file
// stays open until its own write-back has ended, and reports its own error. Several files are in flight at
// once, so that a copy of small files does not wait for the disk after each one.
type writebackQueue struct {
	tree *Tree

	mu    sync.Mutex // Guards files. No I/O is done under it.
	files []*os.File // Oldest first.
}

// add takes ownership of a file that will not be written again, and starts its write-back. The error may be
// that of a file that was added earlier.
func (q *writebackQueue) add(file *os.File) error {
	err := q.tree.flush(int(file.Fd()), startWriteback)
	q.mu.Lock()
	q.files = append(q.files, file)
	q.mu.Unlock()
	return errors.Join(err, q.drainTo(maxWritebackFiles))
}

// drainTo waits for the oldest files and closes them, until at most keep files are left.
func (q *writebackQueue) drainTo(keep int) (err error) {
	q.mu.Lock()
	excess := max(len(q.files)-keep, 0)
	oldest := q.files[:excess]
	q.files = q.files[excess:]
	q.mu.Unlock()
	for _, file := range oldest {
		if err == nil {
			err = q.tree.flush(int(file.Fd()), awaitWriteback)
		}
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("write a copied file to disk: %w", err)
	}
	return nil
}
