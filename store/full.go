package store

import (
	"errors"

	"golang.org/x/sys/unix"
)

// SpaceWaiter blocks while the pool purges deleted volumes for a write of about this many bytes. It reports
// whether it had anything to wait for. It returns within seconds, and may be called with any lock held.
type SpaceWaiter func(bytes int64) (waited bool)

// Retry is called with the error of a write to a volume. If the filesystem was full, Retry waits for space and
// repeats the write, for as long as waiting helps. It returns the last error. A nil SpaceWaiter repeats nothing.
func (wait SpaceWaiter) Retry(err error, bytes int64, write func() error) error {
	// One repeat follows even if there was nothing to wait for, since a purge may have ended just now.
	for again := wait != nil; again && errors.Is(err, unix.ENOSPC); {
		again = wait(bytes)
		err = write()
	}
	return err
}
