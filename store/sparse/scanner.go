package sparse

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// slowSeek is how long a search for data must take before a Scanner prefers reading to searching.
	slowSeek = 10 * time.Millisecond
	// holeReadBytesPerSecond is a low estimate of how fast a hole can be read.
	holeReadBytesPerSecond = 512 << 20
)

// seek is the system call, which tests replace to behave as other filesystems do.
var seek = unix.Seek

// NextData returns the first range of data in [offset, limit). If there is none, start and end are both limit.
// A filesystem that can't find holes reports a whole file as data. NextData moves the descriptor's offset.
func NextData(fd int, offset, limit int64) (start, end int64, err error) {
	start, err = seek(fd, offset, unix.SEEK_DATA)
	if err == nil && start < limit {
		end, err = seek(fd, start, unix.SEEK_HOLE)
	}
	switch {
	case errors.Is(err, unix.ENXIO), err == nil && start >= limit:
		return limit, limit, nil
	case err != nil:
		return 0, 0, os.NewSyscallError("lseek", err)
	}
	// A hole that is punched between the two calls must not yield an empty range, which would stall a loop.
	return start, min(max(end, start+1), limit), nil
}

// Scanner finds the ranges of one file that a copy has to read, with few calls of lseek. On ZFS each such call on a
// file with recent writes waits for the whole pool to sync (openzfs/zfs#13368). The zero value is ready to use.
type Scanner struct{ start, end int64 } // The range that the last search found.

// Next is [NextData], except that the range may include holes. It does not search again within the last range. After
// a slow search it lengthens the range, so that a copy spends about as much time reading holes as looking for them.
func (s *Scanner) Next(fd int, offset, limit int64) (start, end int64, err error) {
	if offset >= limit {
		return limit, limit, nil
	}
	if offset < s.start || offset >= s.end {
		began := time.Now()
		if s.start, s.end, err = NextData(fd, offset, limit); err != nil {
			return 0, 0, err
		}
		if took := time.Since(began); took > slowSeek {
			s.end = max(s.end, s.start+min(limit-s.start, int64(took.Seconds()*holeReadBytesPerSecond)))
		}
	}
	return max(offset, s.start), min(s.end, limit), nil
}
