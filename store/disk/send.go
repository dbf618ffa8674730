package disk

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

var pageBytes = int64(os.Getpagesize())

// Resident reports whether all of a range is in the page cache now. Before Linux 6.5, which added
// cachestat, it always says no.
func (d *Disk) Resident(offset, length int64) bool {
	if length == 0 || d.check(offset, length) != nil {
		return false
	}
	var stat unix.Cachestat_t
	err := unix.Cachestat(uint(d.fd), &unix.CachestatRange{Off: uint64(offset), Len: uint64(length)}, &stat, 0)
	return err == nil && int64(stat.Cache) == (offset+length-1)/pageBytes-offset/pageBytes+1
}

// SendTo lends the pages of a range to a socket, and returns how many bytes it took; a full socket gives
// a bare EAGAIN. It blocks on a range that is not [Disk.Resident]. Until the peer has read the bytes, a
// later write to the range may show in them.
func (d *Disk) SendTo(socket int, offset int64, length int) (int, error) {
	if err := d.check(offset, int64(length)); err != nil {
		return 0, err
	}
	n, err := unix.Sendfile(socket, d.fd, &offset, length)
	switch {
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.ErrUnexpectedEOF
	}
	return n, nil
}
