package tree

import (
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// shortRouteSteps is the depth down to which the index opens a file by descending from the root.
	shortRouteSteps = 16
	// maxCursors is how many deep directories the index keeps open, and so how many clients can walk
	// different deep branches at once without descending from the root again.
	maxCursors = 4
)

// cursor is an open directory that was used recently and lies deep in the volume. Starting from a cursor, a
// client that walks a deep tree costs a few system calls for each step, whatever the depth.
type cursor struct {
	ino uint64
	fd  int // O_PATH.
}

// route leads from an open directory to a file.
type route struct {
	start cursor   // The route owns the descriptor.
	names []string // The last is the file's own. Those before it may be "..".
	dir   uint64   // The inode number of the directory that holds the last name.
}

// openInode returns an O_PATH descriptor of whatever has the name that the index knows for an inode.
func (x *index) openInode(ino uint64) (int, error) {
	r, err := x.route(ino, true)
	if err != nil {
		return noFD, err
	}
	fd, err := x.openRoute(r)
	if err == nil || r.start.ino == x.location.ino {
		return fd, err
	}
	// Another program may have moved or deleted the cursor's directory.
	x.dropCursors(func(c cursor) bool { return c.ino == r.start.ino })
	if r, err = x.route(ino, false); err != nil {
		return noFD, err
	}
	return x.openRoute(r)
}

// route finds a short way to an inode, from the root or from a cursor. It climbs the index from the inode and
// from every cursor in step until two paths meet, so its cost follows the length of the route.
func (x *index) route(ino uint64, useCursors bool) (route, error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	entry, known := x.names[ino]
	if !known && x.filled {
		return route{}, unix.ESTALE
	}
	var cursors []cursor
	if useCursors {
		cursors = x.cursors
	}
	search := newRouteSearch(cursors)
	r := route{dir: entry.parent}
	for ; known && len(r.names) < len(x.names); entry, known = x.names[entry.parent] { // Stale entries can loop.
		r.names = append(r.names, entry.name)
		if entry.parent == x.location.ino {
			return r.from(cursor{x.location.ino, x.location.fd}, 0)
		}
		if meeting, found := search.step(x.names, entry.parent, len(r.names)); found {
			r.names = r.names[:meeting.down]
			return r.from(cursors[meeting.cursor], meeting.up)
		}
	}
	return route{}, unix.ENOENT
}

// from completes a route whose names are still in reverse order. It first climbs up levels from start.
func (r route) from(start cursor, up int) (route, error) {
	r.names = append(r.names, slices.Repeat([]string{".."}, up)...)
	slices.Reverse(r.names)
	fd, err := unix.FcntlInt(uintptr(start.fd), unix.F_DUPFD_CLOEXEC, 0)
	r.start = cursor{start.ino, fd}
	return r, err
}

// routeSearch looks for a common ancestor of a file and one of the cursors.
type routeSearch struct {
	heads     []uint64 // How far the climb from each cursor has come.
	ancestors map[uint64]meeting
}

// meeting describes a directory: it is up levels above a cursor, and down levels above the file. A distance is
// known once the climb from that side has reached the directory.
type meeting struct {
	cursor, up, down int
	aboveCursor      bool
}

func newRouteSearch(cursors []cursor) routeSearch {
	if len(cursors) == 0 {
		return routeSearch{}
	}
	s := routeSearch{ancestors: map[uint64]meeting{}}
	for _, c := range cursors {
		s.heads = append(s.heads, c.ino)
	}
	return s
}

// step records the file's ancestor at a distance of down, and climbs one level from each cursor.
func (s *routeSearch) step(names map[uint64]indexEntry, ancestor uint64, down int) (m meeting, found bool) {
	if len(s.heads) == 0 {
		return meeting{}, false
	}
	m = s.ancestors[ancestor]
	if m.down = down; m.aboveCursor {
		return m, true
	}
	s.ancestors[ancestor] = m
	for i, head := range s.heads {
		if m = s.ancestors[head]; !m.aboveCursor {
			m.cursor, m.up, m.aboveCursor = i, down-1, true
			if m.down > 0 {
				return m, true
			}
			s.ancestors[head] = m
		}
		if entry, known := names[head]; known {
			s.heads[i] = entry.parent
		}
	}
	return meeting{}, false
}

// openRoute follows a route and closes its start. It never returns a file outside the volume.
func (x *index) openRoute(r route) (int, error) {
	dirFD, last := r.start.fd, len(r.names)-1
	defer func() { closeFD(dirFD) }()
	for _, name := range r.names[:last] {
		next, err := openStep(dirFD, name)
		if err != nil {
			return noFD, err
		}
		closeFD(dirFD)
		dirFD = next
	}
	fromCursor := r.start.ino != x.location.ino
	if fromCursor {
		// Unlike a descent from the root, this route can end anywhere if directories have been moved.
		var st unix.Statx_t
		if stat(dirFD, &st) != nil || st.Ino != r.dir || x.location.confineDirectory(dirFD) != nil {
			return noFD, unix.ENOENT
		}
	}
	fd, err := openStep(dirFD, r.names[last])
	if err != nil {
		return noFD, err
	}
	if short := len(r.names) <= shortRouteSteps; fromCursor || !short {
		// After a short route the cursor moves along. After a long one, its old place may be another client's.
		x.dropCursors(func(c cursor) bool { return c.ino == r.dir || short && c.ino == r.start.ino })
		x.addCursor(cursor{r.dir, dirFD})
		dirFD = noFD
	}
	return fd, nil
}

// openStep opens one name of a route. A file in place of a directory means that the index is out of date.
func openStep(dirFD int, name string) (int, error) {
	fd, err := openPathAsServer(dirFD, name)
	if isAny(err, unix.ENOTDIR) {
		return noFD, unix.ENOENT
	}
	return fd, err
}

// addCursor takes ownership of a cursor, and closes the oldest one if there are too many.
func (x *index) addCursor(c cursor) {
	oldest := noFD
	x.mu.Lock()
	if x.cursors = append(x.cursors, c); len(x.cursors) > maxCursors {
		oldest, x.cursors = x.cursors[0].fd, x.cursors[1:]
	}
	x.mu.Unlock()
	closeFD(oldest)
}

// dropCursors closes the cursors that match.
func (x *index) dropCursors(match func(cursor) bool) {
	var dropped []int
	x.mu.Lock()
	x.cursors = slices.DeleteFunc(x.cursors, func(c cursor) bool {
		if match(c) {
			dropped = append(dropped, c.fd)
		}
		return match(c)
	})
	x.mu.Unlock()
	for _, fd := range dropped {
		closeFD(fd)
	}
}

// close releases the index's descriptors. It accepts nil.
func (x *index) close() {
	if x != nil {
		x.dropCursors(func(cursor) bool { return true })
	}
}
