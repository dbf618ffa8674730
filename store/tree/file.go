package tree

import (
	"math"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/pagecache"
)

// OpenMode says what a file is opened for.
type OpenMode uint8

// The ways to open a file.
const (
	Read  OpenMode = 1 << iota // Permission to execute will do, since a client must read what it runs.
	Write                      // A write clears the setuid and setgid bits, unless root makes it.
	// OwnerOverride admits the file's owner whatever the mode. It is for I/O that names no open file,
	// where the client may have opened the file before the mode changed.
	OwnerOverride
)

// File is an open regular file. It stays usable when its names or its mode change. A call that its mode
// does not allow gives EBADF.
type File struct {
	node *node
	fd   int
	mode OpenMode
}

// Open opens a regular file. The caller must close it.
func (t *Tree) Open(c Caller, h Handle, mode OpenMode) (*File, error) {
	n, err := t.resolveRegular(h)
	if err != nil {
		return nil, err
	}
	defer n.release()
	return n.open(c, mode)
}

func (n *node) open(c Caller, mode OpenMode) (*File, error) {
	flags := unix.O_RDONLY
	switch mode & (Read | Write) {
	case Write:
		flags = unix.O_WRONLY
	case Read | Write:
		flags = unix.O_RDWR
	}
	var fd int
	err := c.run(func() (err error) {
		fd, err = reopen(n.fd, flags)
		return err
	})
	if isAny(err, unix.EACCES) && n.admitsAnyway(c, mode) {
		fd, err = openAsServer(n.fd, flags)
	}
	if err != nil {
		return nil, err
	}
	return n.newFile(fd, mode)
}

func (n *node) admitsAnyway(c Caller, mode OpenMode) bool {
	attr, err := n.attr()
	if err != nil {
		return false
	}
	return mode&OwnerOverride != 0 && attr.UID == c.acting().UID ||
		mode&Write == 0 && n.permissions(c, &attr)&MayExecute != 0
}

// newFile takes over a descriptor.
func (n *node) newFile(fd int, mode OpenMode) (*File, error) {
	keepAtime(fd)
	if mode&Write != 0 {
		var st unix.Statx_t
		err := stat(fd, &st)
		if err == nil {
			err = n.syncThrough(fd)
		}
		if err != nil {
			closeFD(fd)
			return nil, err
		}
		if st.Mode&setIDBits != 0 {
			n.setID.Store(true)
		}
	}
	return &File{node: n.retain(), fd: fd, mode: mode & (Read | Write)}, nil
}

// Close must be called once, after all other calls on the file have returned. What has not been
// committed is synced later.
func (f *File) Close() {
	closeFD(f.fd)
	f.fd = noFD
	if f.mode&Write != 0 && f.node.tree.check() == nil {
		f.node.settle()
		f.node.linger()
	}
	f.node.release()
}

// Handle returns the file's handle.
func (f *File) Handle() Handle { return f.node.handle }

// Attr describes the file.
func (f *File) Attr() (Attr, error) {
	if err := f.node.tree.check(); err != nil {
		return Attr{}, err
	}
	return f.node.attr()
}

// allow checks a call that needs mode for a range.
func (f *File) allow(mode OpenMode, offset, length int64) error {
	switch {
	case f.mode&mode != mode:
		return unix.EBADF
	case offset < 0 || length < 0:
		return unix.EINVAL
	case mode == Write && length > math.MaxInt64-offset:
		return unix.EFBIG
	}
	return f.node.tree.check()
}

// Read fills p from offset, as far as the file goes, and reports whether that reached its end.
// It allocates nothing.
func (f *File) Read(p []byte, offset int64) (n int, eof bool, err error) {
	if err := f.allow(Read, offset, 0); err != nil {
		return 0, false, err
	}
	p = p[:min(int64(len(p)), math.MaxInt64-offset)]
	for n < len(p) {
		got, err := uninterrupted(func() (int, error) { return unix.Pread(f.fd, p[n:], offset+int64(n)) })
		if err != nil {
			return 0, false, f.node.tree.watch("read a file", err)
		}
		if got == 0 {
			return n, true, nil
		}
		n += got
	}
	eof, err = f.endsBy(offset+int64(n), true)
	return n, eof, err
}

// ReadCached is Read for data that is in memory. It does not block: if it would have to, or if anything
// is amiss, it reports false and the caller must use Read.
func (f *File) ReadCached(p []byte, offset int64) (n int, eof, ok bool) {
	if !f.node.tree.abilities.NoWaitRead || f.allow(Read, offset, 0) != nil {
		return 0, false, false
	}
	n, ok = pagecache.Read(f.fd, p, offset)
	if !ok {
		return 0, false, false
	}
	// A short read ends either with the file or with what is cached.
	full := n == len(p)
	eof, err := f.endsBy(offset+int64(n), full)
	return n, eof, err == nil && (full || eof)
}

// endsBy reports whether the file has no data from end on. After a read that was filled, the size last
// seen will do to say no.
func (f *File) endsBy(end int64, filled bool) (bool, error) {
	if filled && end < f.node.sizeFloor.Load() {
		return false, nil
	}
	var st unix.Statx_t
	if err := statRoom(f.fd, &st); err != nil {
		return false, err
	}
	f.node.sizeFloor.Store(int64(st.Size))
	return end >= int64(st.Size), nil
}

// Stability says how much of a write must be durable when it returns. The values are those of both NFS
// versions.
type Stability uint8

// The stabilities.
const (
	Unstable Stability = iota // Nothing, until a commit returns the same verifier as the write.
	DataSync                  // The data, and what is needed to find it.
	FileSync                  // The times too.
)

// Write writes p at offset. It is short only if the disk filled up part of the way. It allocates nothing.
func (f *File) Write(c Caller, p []byte, offset int64, stable Stability) (n int, v Verifier, err error) {
	// Both are read first, so that a sync which fails from here on outdates the write.
	v, failures := f.node.tree.Verifier(), f.node.failedSyncs.Load()
	err = f.changeData(c, offset, int64(len(p)), true, func() error {
		for n < len(p) {
			wrote, err := uninterrupted(func() (int, error) { return unix.Pwrite(f.fd, p[n:], offset+int64(n)) })
			if err != nil {
				return err
			}
			n += wrote
		}
		return nil
	})
	if n > 0 && isAny(err, unix.ENOSPC, unix.EDQUOT, unix.EFBIG) {
		err = nil
	}
	if err == nil && stable != Unstable {
		err = f.node.syncSince(failures, stable == FileSync)
	}
	if err != nil {
		return 0, v, err
	}
	return n, v, nil
}

// changeData makes a call that replaces a range of the file, and may fill holes there if grows is set.
func (f *File) changeData(c Caller, offset, length int64, grows bool, call func() error) error {
	if err := f.allow(Write, offset, length); err != nil || length == 0 {
		return err
	}
	n, t := f.node, f.node.tree
	t.gate.RLock()
	defer t.gate.RUnlock()
	if err := n.beforeChange(offset, offset+length); err != nil {
		return err
	}
	var reserved int64
	if grows {
		var err error
		if reserved, err = f.reserve(offset, length); err != nil {
			return err
		}
	}
	// Opening the file was the check of permissions, so the thread need not become the caller. It only
	// sheds the two privileges that change what a write does, and only where they would.
	var shed uint32
	if t.abilities.ProjectQuota {
		shed |= capPassQuotas
	}
	if c.UID != 0 && n.mayBeSetID() {
		shed |= capKeepSetID
	}
	run := func() error { return withoutCaps(shed, call) }
	var growthBytes int64
	if grows {
		growthBytes = length
	}
	err := t.waitForSpace.Retry(run(), growthBytes, run)
	if !n.unsynced.Load() {
		n.unsynced.Store(true)
	}
	n.noteChange()
	n.spend(reserved)
	return t.watch("write a file", err)
}

// mayBeSetID asks the filesystem only where another program could have changed the mode.
func (n *node) mayBeSetID() bool {
	var st unix.Statx_t
	return n.setID.Load() || n.tree.shared.Load() && (statFields(n.fd, unix.STATX_MODE, &st) != nil || st.Mode&setIDBits != 0)
}
