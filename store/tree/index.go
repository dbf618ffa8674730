package tree

import (
	"cmp"
	"encoding/binary"
	"maps"
	"sync"

	"golang.org/x/sys/unix"
)

// index stands in for open_by_handle_at: it knows a name for each inode that has been given a handle.
// Its entries are only hints, since what they lead to is checked against the handle. A nil index, as a
// tree with kernel handles has, ignores what it is told.
type index struct {
	tree *Tree

	// Renames hold moves for reading. A walk holds it for writing, so that nothing slips past it.
	moves sync.RWMutex

	mu      sync.Mutex // Guards the rest. No I/O is done under it.
	names   map[uint64]indexEntry
	cursors []cursor // Least recently used first.
	walks   uint32   // Walks begun.
	filled  bool     // A walk has finished, so an inode without an entry is gone.
}

type indexEntry struct {
	parent uint64
	name   string
	walks  uint32 // When it was put.
}

func newIndex(t *Tree) *index { return &index{tree: t, names: map[uint64]indexEntry{}} }

func (x *index) put(ino, parent uint64, name string) {
	if x == nil {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.names[ino] = indexEntry{parent: parent, name: name, walks: x.walks}
}

// forget must be called while the deleted inode is held open, so that its number is not yet reused.
func (x *index) forget(ino uint64) {
	if x == nil {
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.names, ino)
}

// holdWalks keeps walks off until the function that it returns is called.
func (x *index) holdWalks() (release func()) {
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
	// A rename may have been under way, or another call's walk.
	if fd, err = x.follow(h, st); !isAny(err, unix.ENOENT) {
		return fd, err
	}
	if err := x.refill(); err != nil {
		return noFD, err
	}
	if fd, err = x.follow(h, st); isAny(err, unix.ENOENT) {
		return noFD, unix.ESTALE
	}
	return fd, err
}

// follow opens a handle by the index as it stands. ENOENT means that a walk may yet find the file.
func (x *index) follow(h Handle, st *unix.Statx_t) (int, error) {
	ino := binary.BigEndian.Uint64(h.body())
	fd, err := x.openInode(ino)
	if err != nil {
		return noFD, err
	}
	found, err := x.tree.identify(fd, st)
	switch {
	case err == nil && found == h:
		return fd, nil
	case err == nil && st.Ino == ino:
		err = unix.ESTALE // A newer file has its number.
	case err == nil, isAny(err, errMount, unix.ESTALE):
		err = unix.ENOENT
	}
	closeFD(fd)
	return noFD, err
}

// refill walks the volume, and drops the entries that neither it nor a call beside it has put.
func (x *index) refill() error {
	x.mu.Lock()
	x.walks++
	x.mu.Unlock()

	pending := []uint64{x.tree.root.ino}
	above, last := noFD, "" // The directory just scanned, and its subdirectory that is on top of pending.
	defer func() { closeFD(above) }()
	for len(pending) > 0 {
		ino := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		var fd int
		var err error
		switch {
		case ino == x.tree.root.ino:
			fd, err = openPathAsServer(x.tree.root.fd, ".")
		case last != "":
			fd, err = openPathAsServer(above, last) // One step, however deep it lies.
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

// scan puts the entries of one directory.
func (x *index) scan(fd int, ino uint64, subdirectory func(ino uint64, name string)) error {
	listing, err := openAsServer(fd, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer closeFD(listing)
	var st unix.Statx_t
	for entry, err := range dirents(listing) {
		if err := cmp.Or(err, x.tree.check()); err != nil {
			return err
		}
		switch err := withOwnersRights(fd, func() error { return statAt(fd, entry.name, &st) }); {
		case isAny(err, unix.ENOENT), err == nil && x.tree.elsewhere(&st):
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
