package tree

import (
	"math"

	"golang.org/x/sys/unix"
)

// Lock is a locked range of bytes. A Length of 0, or one that passes the largest offset, extends to the end of the file
// however large that grows.
type Lock struct {
	Offset, Length uint64
	Exclusive      bool
}

// Locker holds the byte-range locks of one owner on one file. They are OFD locks on the real file, so Samba and native
// Lustre clients see them. They merge and split as POSIX locks do. No call waits for a lock.
type Locker struct {
	node *node
	fd   int
}

// NewLocker returns a lock owner that holds no locks yet. The caller must close it. It checks no permissions, because
// the gateway knows in which mode its client has opened the file.
func (t *Tree) NewLocker(h Handle) (*Locker, error) {
	n, err := asRegular(t.resolveToRead(h))
	if err != nil {
		return nil, err
	}
	flags := unix.O_RDWR
	if h.inSnapshots() {
		flags = unix.O_RDONLY
	}
	fd, err := openAsServer(n.fd, flags)
	if isAny(err, unix.EROFS, unix.EPERM, unix.EACCES, unix.ETXTBSY) {
		fd, err = openAsServer(n.fd, unix.O_RDONLY) // Enough for shared locks.
	}
	if err != nil {
		n.release()
		return nil, err
	}
	return &Locker{node: n, fd: fd}, nil
}

// Close drops all of the owner's locks. It must be called once, after all other calls have returned.
func (l *Locker) Close() {
	// Unlock explicitly: a child process between fork and exec shares the descriptor, and would keep the locks.
	_ = l.Unlock(0, 0)
	closeFD(l.fd)
	l.fd = noFD
	l.node.release()
}

// Lock takes a lock, or returns another owner's conflicting lock.
func (l *Locker) Lock(lock Lock) (conflict *Lock, err error) {
	// The conflicting lock can be released before Test finds it, so try both a few times.
	const attempts = 8
	for range attempts {
		if err := l.call(unix.F_OFD_SETLK, lock.flock()); !isAny(err, unix.EAGAIN, unix.EACCES) {
			return nil, err
		}
		if conflict, err := l.Test(lock); conflict != nil || err != nil {
			return conflict, err
		}
	}
	return &lock, nil
}

// Test returns another owner's lock that conflicts with this one, or nil.
func (l *Locker) Test(lock Lock) (conflict *Lock, err error) {
	flock := lock.flock()
	if err := l.call(unix.F_OFD_GETLK, flock); err != nil || flock.Type == unix.F_UNLCK {
		return nil, err
	}
	return &Lock{Offset: uint64(flock.Start), Length: uint64(flock.Len), Exclusive: flock.Type == unix.F_WRLCK}, nil
}

// Unlock drops whatever the owner holds in a range.
func (l *Locker) Unlock(offset, length uint64) error {
	flock := Lock{Offset: offset, Length: length}.flock()
	flock.Type = unix.F_UNLCK
	return l.call(unix.F_OFD_SETLK, flock)
}

func (l *Locker) call(command int, flock *unix.Flock_t) error {
	if err := l.node.files.status.checkStopped(); err != nil {
		return err
	}
	_, err := retryEINTR(func() (int, error) { return 0, unix.FcntlFlock(uintptr(l.fd), command, flock) })
	return err
}

// flock converts a lock for fcntl. All offsets beyond the kernel's largest are mapped to that one.
func (lock Lock) flock() *unix.Flock_t {
	flock := &unix.Flock_t{Type: unix.F_RDLCK, Start: int64(min(lock.Offset, math.MaxInt64))}
	if lock.Exclusive {
		flock.Type = unix.F_WRLCK
	}
	if lock.Length <= uint64(math.MaxInt64-flock.Start) {
		flock.Len = int64(lock.Length)
	}
	return flock
}
