package tree

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"iter"
	"math"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// direntBufferBytes is small, because the entries that don't fit in one page of a listing are read again for the next.
const direntBufferBytes = 8 << 10

var direntBuffers = sync.Pool{New: func() any { return new([direntBufferBytes]byte) }}

// Entry is a name in a directory.
type Entry struct {
	Name   string
	Cookie uint64 // Resumes the listing after this entry.
	FileID uint64
	Type   Type // Zero only if Err is set.

	// These are set only in a listing with detail.
	Handle Handle
	Attr   Attr
	Err    error // Why there is no Handle and no Attr.
}

// ReadDir calls emit for each entry of a directory except "." and "..", until emit returns false to say that the entry
// did not fit. It starts after cookie, or at the beginning if that is 0. emit must not retain the entry.
//
// Cookies are the filesystem's own offsets. They stay valid across changes and restarts, and need no verifier.
func (t *Tree) ReadDir(c Caller, dir Handle, cookie uint64, detail bool, emit func(*Entry) bool) (eof bool, err error) {
	if dir.isSnapshotList() {
		return t.served.list(dir, cookie, detail, emit)
	}
	n, err := asDirectory(t.resolveToRead(dir))
	if err != nil {
		return false, err
	}
	defer n.release()
	var listing int
	var searchErr error
	err = c.run(func() (err error) {
		if detail {
			searchErr = statAt(n.fd, ".", new(unix.Statx_t))
		}
		listing, err = reopen(n.fd, unix.O_RDONLY|unix.O_DIRECTORY)
		return err
	})
	if err != nil {
		return false, err
	}
	defer closeFD(listing)
	if dir.inSnapshots() {
		keepAtime(listing)
	}
	if cookie > math.MaxInt64 {
		return false, ErrBadCookie
	}

	key := pageKey{t.files, dir, cookie, detail}
	var cached, fresh *page
	if searchErr == nil {
		cached, fresh = listingCache.find(key, n)
	}
	if cached != nil {
		if took := cached.replay(emit); !took || cached.eof {
			return took, nil
		}
		cookie = cached.entries[len(cached.entries)-1].Cookie
	}
	eof, err = n.list(listing, cookie, detail, searchErr, func(entry *Entry) bool {
		fresh = fresh.add(entry)
		return emit(entry)
	})
	// A snapshot that is being deleted may have lost entries, and must not pass for complete.
	if err = cmp.Or(err, n.files.status.checkStopped()); err == nil && fresh != nil {
		fresh.eof = eof
		listingCache.put(key, fresh)
	}
	return eof, err
}

// list is ReadDir without the cache. fd is the directory n, opened for reading.
func (n *node) list(fd int, cookie uint64, detail bool, searchErr error, emit func(*Entry) bool) (eof bool, err error) {
	if _, err := unix.Seek(fd, int64(cookie), io.SeekStart); err != nil {
		return false, ErrBadCookie
	}
	var entry Entry
	for found, err := range dirents(fd) {
		if err != nil {
			return false, n.files.status.reportIOError("list a directory", err)
		}
		if n.isHidden(found.name) {
			continue
		}
		entry = Entry{Name: found.name, Cookie: found.next, FileID: found.ino, Type: found.kind, Err: searchErr}
		if (detail || found.kind == 0) && entry.Err == nil {
			if n.addDetail(&entry); isAny(entry.Err, unix.ENOENT) {
				continue
			}
		}
		if !emit(&entry) {
			return false, nil
		}
	}
	return true, nil
}

func (n *node) addDetail(entry *Entry) {
	var fd int
	if fd, entry.Err = openPath(n.fd, entry.Name); entry.Err != nil {
		return
	}
	if entry.Handle, entry.Attr, entry.Err = n.describeChild(entry.Name, fd); entry.Err == nil {
		entry.FileID, entry.Type = entry.Attr.FileID, entry.Attr.Type
	}
}

type dirent struct {
	name      string
	ino, next uint64
	kind      Type // Zero if the filesystem does not store types in its directories.
}

// dirents reads an open directory from its offset on, and leaves out "." and "..".
func dirents(fd int) iter.Seq2[dirent, error] {
	const (
		nextAt   = unsafe.Offsetof(unix.Dirent{}.Off)
		lengthAt = unsafe.Offsetof(unix.Dirent{}.Reclen)
		typeAt   = unsafe.Offsetof(unix.Dirent{}.Type)
		nameAt   = unsafe.Offsetof(unix.Dirent{}.Name)

		formatShift = 12 // From d_type to st_mode.
	)
	return func(yield func(dirent, error) bool) {
		buffer := direntBuffers.Get().(*[direntBufferBytes]byte)
		defer direntBuffers.Put(buffer)
		for {
			n, err := retryEINTR(func() (int, error) { return unix.Getdents(fd, buffer[:]) })
			if n == 0 || isAny(err, unix.ENOENT) { // A directory that has been removed is empty.
				return
			}
			if err != nil {
				yield(dirent{}, err)
				return
			}
			for rest := buffer[:n]; len(rest) > 0; {
				record := rest[:binary.NativeEndian.Uint16(rest[lengthAt:])]
				rest = rest[len(record):]
				name, _, _ := bytes.Cut(record[nameAt:], []byte{0})
				kind := Type(max(0, slices.Index(formatOfType[:], uint32(record[typeAt])<<formatShift)))
				found := dirent{
					name: string(name), kind: kind,
					ino: binary.NativeEndian.Uint64(record), next: binary.NativeEndian.Uint64(record[nextAt:]),
				}
				if found.name != "." && found.name != ".." && !yield(found, nil) {
					return
				}
			}
		}
	}
}
