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

// SendTo sends a range to a socket with sendfile, and returns how many bytes the socket took. A full socket gives
// an unwrapped EAGAIN. SendTo blocks on a range that is not [Disk.Resident]. The socket refers to the page cache, so
// a later write to the range may change the bytes until the peer has read them.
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
