package tree

import (
	"cmp"
	"encoding/binary"
	"maps"
	"sync"

	"golang.org/x/sys/unix"
)

// index is the inode index, which replaces open_by_handle_at where that call is not available. It maps each inode that
// has been given a handle to one of its names. The entries are only hints: the file that an entry leads to is always
// checked against the handle. A [fileSet] with kernel handles has a nil index, which ignores updates.
type index struct {
	location *rootLocation
	issuer   *issuer
	status   *status

	// Renames hold moves for reading. A rebuild holds it for writing, so that no file can move past its walk.
	moves sync.RWMutex

	mu      sync.Mutex // Guards the rest. No I/O is done under it.
	names   map[uint64]indexEntry
	cursors []cursor // Least recently used first.
	walks   uint32   // The number of rebuilds that have begun.
	filled  bool     // A rebuild has finished, so an inode without an entry no longer exists.
}

type indexEntry struct {
	parent uint64
	name   string
	walks  uint32 // The value of index.walks when the entry was added.
}

func newIndex(location *rootLocation, issuer *issuer, status *status) *index {
	return &index{location: location, issuer: issuer, status: status, names: map[uint64]indexEntry{}}
}

func (x *index) put(ino, parent uint64, name string) {
	if x == nil {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.names[ino] = indexEntry{parent: parent, name: name, walks: x.walks}
}

// forget removes a deleted inode. The caller must still hold the inode open, so that its number has not been reused.
func (x *index) forget(ino uint64) {
	if x == nil {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.names, ino)
}

// blockRebuild prevents rebuilds until the returned function is called.
func (x *index) blockRebuild() (release func()) {
	if x == nil {
		return func() {}
	}
	x.moves.RLock()
	return x.moves.RUnlock
}

// open returns an O_PATH descriptor for a handle, and describes the file in st.
func (x *index) open(h Handle, st *unix.Statx_t) (int, error) {
	fd, err := x.follow(h, st)
	if !isAny(err, unix.ENOENT) {
		return fd, err
	}
	x.moves.Lock()
	defer x.moves.Unlock()
	// Try again first, since a rename or another call's rebuild may have been in progress.
	if fd, err = x.follow(h, st); !isAny(err, unix.ENOENT) {
		return fd, err
	}
	if err := x.rebuild(); err != nil {
		return noFD, err
	}
	if fd, err = x.follow(h, st); isAny(err, unix.ENOENT) {
		return noFD, unix.ESTALE
	}
	return fd, err
}

// follow opens a handle with the index as it is. ENOENT means that a rebuild may still find the file.
func (x *index) follow(h Handle, st *unix.Statx_t) (int, error) {
	ino := binary.BigEndian.Uint64(h.body())
	fd, err := x.openInode(ino)
	if err != nil {
		return noFD, err
	}
	found, err := x.issuer.identify(fd, st)
	switch {
	case err == nil && found == h:
		return fd, nil
	case err == nil && st.Ino == ino:
		err = unix.ESTALE // The inode number now belongs to a newer file.
	case err == nil, isAny(err, errMount, unix.ESTALE):
		err = unix.ENOENT
	}
	closeFD(fd)
	return noFD, err
}

// rebuild walks the whole volume and adds every entry. It then drops the entries that neither the walk nor a concurrent
// call has added.
func (x *index) rebuild() error {
	x.mu.Lock()
	x.walks++
	x.mu.Unlock()

	pending := []uint64{x.location.ino}
	above, last := noFD, "" // The directory just scanned, and the name in it that is on top of pending.
	defer func() { closeFD(above) }()
	for len(pending) > 0 {
		ino := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		var fd int
		var err error
		switch {
		case ino == x.location.ino:
			fd, err = openPathAsServer(x.location.fd, ".")
		case last != "":
			fd, err = openPathAsServer(above, last) // This takes one step at any depth.
		default:
			fd, err = x.openInode(ino)
		}
		closeFD(above)
		above, last = fd, ""
		if err == nil {
			err = x.scan(fd, ino, func(ino uint64, name string) { pending, last = append(pending, ino), name })
		}
		if err != nil && !isAny(err, unix.ENOENT, unix.ESTALE, unix.ENOTDIR, unix.EACCES) {
			return err
		}
	}
	x.prune()
	return nil
}

// scan adds the entries of one directory to the index, and calls subdirectory for each directory among them.
func (x *index) scan(fd int, ino uint64, subdirectory func(ino uint64, name string)) error {
	listing, err := openAsServer(fd, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer closeFD(listing)
	var st unix.Statx_t
	for entry, err := range dirents(listing) {
		if err := cmp.Or(err, x.status.checkStopped()); err != nil {
			return err
		}
		switch err := withOwnersRights(fd, func() error { return statAt(fd, entry.name, &st) }); {
		case isAny(err, unix.ENOENT), err == nil && x.location.onOtherMount(&st):
			continue
		case err != nil:
			return err
		}
		x.put(st.Ino, ino, entry.name)
		if typeOf(&st) == Directory {
			subdirectory(st.Ino, entry.name)
		}
	}
	return nil
}

func (x *index) prune() {
	x.mu.Lock()
	defer x.mu.Unlock()
	maps.DeleteFunc(x.names, func(_ uint64, entry indexEntry) bool { return entry.walks != x.walks })
	x.filled = true
}
