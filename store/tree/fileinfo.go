package tree

import (
	"crypto/sha256"
	"fmt"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/snapshot"
)

// describe reads the metadata of fd, and returns it in the form that a [snapshot.Change] uses.
func (m *metadata) describe(fd int) (*snapshot.FileInfo, error) {
	if err := m.read(fd); err != nil {
		return nil, err
	}
	info := m.info()
	if typeOf(&m.stat) == Symlink {
		target, err := readlinkAt(fd, "")
		if err != nil {
			return nil, err
		}
		info.Target = []byte(target)
	}
	return info, nil
}

func (m *metadata) info() *snapshot.FileInfo {
	st := &m.stat
	info := &snapshot.FileInfo{
		Mode: uint32(st.Mode), UID: st.Uid, GID: st.Gid, Major: st.Rdev_major, Minor: st.Rdev_minor,
		Atime: snapshot.Timestamp{Sec: st.Atime.Sec, Nsec: st.Atime.Nsec},
		Mtime: snapshot.Timestamp{Sec: st.Mtime.Sec, Nsec: st.Mtime.Nsec},
	}
	for _, attr := range m.xattrs {
		info.Xattrs = append(info.Xattrs, snapshot.Xattr{Name: []byte(attr.name), Value: attr.value})
	}
	return info
}

// metadataOf is the inverse of info. It refuses an extended attribute that no snapshot holds, such as a security label.
func metadataOf(info *snapshot.FileInfo) (*metadata, error) {
	m := &metadata{stat: unix.Statx_t{
		Mode: uint16(info.Mode), Uid: info.UID, Gid: info.GID, Rdev_major: info.Major, Rdev_minor: info.Minor,
		Atime: unix.StatxTimestamp{Sec: info.Atime.Sec, Nsec: info.Atime.Nsec},
		Mtime: unix.StatxTimestamp{Sec: info.Mtime.Sec, Nsec: info.Mtime.Nsec},
	}}
	for _, attr := range info.Xattrs {
		if !isCopied(string(attr.Name)) {
			return nil, fmt.Errorf("%w: no snapshot holds the extended attribute %q", snapshot.ErrInvalid, attr.Name)
		}
		m.xattrs = append(m.xattrs, xattr{string(attr.Name), attr.Value})
	}
	return m, nil
}

// digestOf returns a hash of all but the atime, which a reader changes. It is the version of a directory.
func digestOf(info *snapshot.FileInfo) snapshot.Version {
	digest := sha256.Sum256(fmt.Appendf(nil, "%d %d %d %d %d %d %q %q",
		info.Mode, info.UID, info.GID, info.Mtime, info.Major, info.Minor, info.Target, info.Xattrs))
	return snapshot.Version(digest[:])
}
