package tree

import (
	"cmp"
	"math"

	"golang.org/x/sys/unix"
)

// SnapshotsName is the directory in a volume's root that holds its snapshots. It exists only in memory, and no listing
// shows it. A real file or directory with this name takes precedence.
const SnapshotsName = ".snapshots"

// MountPointMode is the mode of an empty directory named [SnapshotsName] that only stands in for the snapshots: Samba
// needs one to mount them on. The tree does not show it.
const MountPointMode = unix.S_ISVTX

const (
	// snapshotListID is the file ID of SnapshotsName, and its Attr.Filesystem. Every snapshot's tag is smaller.
	snapshotListID      = math.MaxInt64
	firstSnapshotCookie = 3 // NFS reserves the lower ones.
)

// IsMountPoint reports whether an O_PATH descriptor is an empty directory with [MountPointMode]. It may have inherited
// the setgid bit.
func IsMountPoint(fd int) bool {
	var st unix.Statx_t
	if statRealMode(fd, &st) != nil || typeOf(&st) != Directory || modeOf(&st)&^unix.S_ISGID != MountPointMode {
		return false
	}
	listing, err := openAsServer(fd, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer closeFD(listing)
	for range dirents(listing) {
		return false
	}
	return true
}

// isHidden reports whether an entry of the directory n is the mount point of the snapshots. A snapshot may have a
// copy of it.
func (n *node) isHidden(name string) bool {
	if name != SnapshotsName || n != n.files.root {
		return false
	}
	fd, err := openPathAsServer(n.fd, name)
	if err != nil {
		return false
	}
	defer closeFD(fd)
	return IsMountPoint(fd)
}

// isNamedBy reports whether a name in a directory stands for the volume's snapshots.
func (s *snapshotSet) isNamedBy(dir *node, name string) bool {
	return name == SnapshotsName && dir == s.volume.root && !s.lastChange().IsZero() &&
		(isAny(statAt(dir.fd, name, new(unix.Statx_t)), unix.ENOENT) || dir.isHidden(name))
}

// describeList describes [SnapshotsName].
func (s *snapshotSet) describeList() (Handle, Attr) {
	h := RootHandle(s.volume.issuer.volumeID)
	h.bytes[versionAt], h.bytes[kindAt] = snapshotHandleVersion, kindSnapshotList
	changed := s.lastChange()
	return s.volume.issuer.signer.sign(h, nil), Attr{
		Type: Directory, Mode: 0o555, Links: 1, FileID: snapshotListID, Filesystem: snapshotListID,
		Change: uint64(changed.UnixNano()), Atime: changed, Mtime: changed, Ctime: changed,
	}
}

// describe describes the root of a snapshot. It gives ENOENT for one that has been deleted.
func (s *snapshotSet) describe(entry *servedEntry) (Handle, Attr, error) {
	root, err := s.root(entry)
	if isAny(err, unix.ESTALE) {
		return Handle{}, Attr{}, unix.ENOENT
	} else if err != nil {
		return Handle{}, Attr{}, err
	}
	defer root.release()
	attr, err := root.attr()
	return root.handle, attr, err
}

// lookup is Lookup in [SnapshotsName].
func (s *snapshotSet) lookup(dir Handle, name string) (Handle, Attr, error) {
	if err := cmp.Or(s.checkIssued(dir), checkName(name)); err != nil {
		return Handle{}, Attr{}, err
	}
	entry := s.named(name)
	if entry == nil {
		return Handle{}, Attr{}, unix.ENOENT
	}
	return s.describe(entry)
}

// list is ReadDir of [SnapshotsName]. A cookie comes from the snapshot's tag, so it survives any change.
func (s *snapshotSet) list(dir Handle, cookie uint64, detail bool, emit func(*Entry) bool) (eof bool, err error) {
	if err := s.checkIssued(dir); err != nil {
		return false, err
	}
	for _, snapshot := range s.sorted() {
		position := tagOf(snapshot.ID) + firstSnapshotCookie
		if position <= cookie {
			continue
		}
		entry := Entry{Name: snapshot.Name, Cookie: position, FileID: position, Type: Directory}
		if detail {
			if entry.Handle, entry.Attr, entry.Err = s.describe(snapshot); isAny(entry.Err, unix.ENOENT) {
				continue
			}
			entry.FileID = cmp.Or(entry.Attr.FileID, position)
		}
		if !emit(&entry) {
			return false, nil
		}
	}
	return true, nil
}
