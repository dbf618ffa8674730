package disk

import (
	"io"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/pagecache"
)

// Resident reports whether all of a range is known to be in the page cache now.
func (d *Disk) Resident(offset, length int64) bool {
	return d.check(offset, length) == nil && pagecache.Holds(d.fd, offset, length)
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
