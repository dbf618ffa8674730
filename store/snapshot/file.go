package snapshot

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The entries of a file volume are listed depth first, and sorted by the bytes of their names within each directory.
// A key is the entry's depth, a slash, and its name with URL escapes. The root is "0/", and /etc/my file is
// "2/my%20file", somewhere after "1/etc". Full paths would make an index grow with the square of the tree's depth.
//
// The changes of a file volume come in the same order. They begin with a Put of the root, and have a Put of every
// directory above a change. A Put of a directory keeps the entries in it. A Remove takes all that is below its entry.

// The limits on a change. All but the last are the kernel's.
const (
	maxNameBytes       = 255
	maxTargetBytes     = unix.PathMax - 1
	maxXattrValueBytes = 64 << 10
	maxXattrsBytes     = 16 << 20 // The names and values of one file.
)

// ErrInvalid means that a change or an index is malformed, or does not fit what came before it.
var ErrInvalid = errors.New("the changes are invalid")

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// FileInfo is what a Put stores of a file or a directory, besides its data.
type FileInfo struct {
	Mode   uint32    `json:"mode"` // The type and the permissions, as in st_mode.
	UID    uint32    `json:"uid"`
	GID    uint32    `json:"gid"`
	Atime  Timestamp `json:"atime"`
	Mtime  Timestamp `json:"mtime"`
	Major  uint32    `json:"major,omitempty"` // The device number of a device node.
	Minor  uint32    `json:"minor,omitempty"`
	Target []byte    `json:"target,omitempty"` // The target of a symlink.
	Xattrs []Xattr   `json:"xattrs,omitempty"` // POSIX ACLs are among them.

	// Links counts the names of a file that has several. They all have the same version, and if one of them is among
	// the changes, they all are. The first carries the data, and the others have HardLink set.
	Links    int  `json:"links,omitempty"`
	HardLink bool `json:"hard_link,omitempty"`
}

// Timestamp is a file's time. A time.Time has no JSON form for years beyond 9999.
type Timestamp struct {
	Sec  int64  `json:"sec"`
	Nsec uint32 `json:"nsec,omitempty"`
}

// Xattr is an extended attribute. Its name need not be UTF-8.
type Xattr struct {
	Name  []byte `json:"name"`
	Value []byte `json:"value"`
}

// IsDir reports whether the file is a directory.
func (f *FileInfo) IsDir() bool { return f.Mode&unix.S_IFMT == unix.S_IFDIR }

// HasData reports whether a Put of the file needs [Change.Data].
func (f *FileInfo) HasData() bool { return f.Mode&unix.S_IFMT == unix.S_IFREG && !f.HardLink }

func (f *FileInfo) validate() error {
	format := f.Mode & unix.S_IFMT
	switch format {
	case unix.S_IFREG, unix.S_IFDIR, unix.S_IFLNK, unix.S_IFIFO, unix.S_IFSOCK, unix.S_IFBLK, unix.S_IFCHR:
	default:
		return fmt.Errorf("the mode %#o has no known type", f.Mode)
	}
	switch {
	case f.Mode > math.MaxUint16:
		return fmt.Errorf("%#o is not a mode", f.Mode)
	case f.UID == math.MaxUint32 || f.GID == math.MaxUint32:
		return errors.New("the owner is -1")
	case f.Atime.Nsec >= 1e9 || f.Mtime.Nsec >= 1e9:
		return errors.New("a time has too many nanoseconds")
	case f.Links < 0 || f.Links == 1 || f.Links > 0 && f.IsDir() || f.HardLink && f.Links == 0:
		return fmt.Errorf("it can't have %d links", f.Links)
	case (format == unix.S_IFLNK) != (len(f.Target) > 0) || len(f.Target) > maxTargetBytes ||
		bytes.IndexByte(f.Target, 0) >= 0:
		return fmt.Errorf("it can't have the symlink target %.40q", f.Target)
	}
	total := 0
	for _, attr := range f.Xattrs {
		total += len(attr.Name) + len(attr.Value)
		if len(attr.Name) == 0 || len(attr.Name) > maxNameBytes || len(attr.Value) > maxXattrValueBytes ||
			total > maxXattrsBytes {
			return fmt.Errorf("the extended attribute %.40q is too large, or has no name", attr.Name)
		}
	}
	return nil
}

// FileKey returns the key of the entry with this name, at this depth below the root.
func FileKey(depth int, name string) string { return strconv.Itoa(depth) + "/" + url.PathEscape(name) }

// ParseFileKey undoes [FileKey]. The name is one path component, or empty for the root.
func ParseFileKey(key string) (depth int, name string, err error) {
	number, escaped, _ := strings.Cut(key, "/")
	depth, _ = strconv.Atoi(number)
	name, _ = url.PathUnescape(escaped)
	if !isValidName(depth, name) || FileKey(depth, name) != key {
		return 0, "", invalidf("%.60q is not the key of a file", key)
	}
	return depth, name, nil
}

func isValidName(depth int, name string) bool {
	if depth <= 0 {
		return depth == 0 && name == ""
	}
	return name != "" && name != "." && name != ".." && len(name) <= maxNameBytes && !strings.ContainsAny(name, "/\x00")
}

// position is the path of the last entry of a listing, as a name for each depth.
type position []string

// advance moves to the next entry, and fails if that is out of order.
func (p *position) advance(depth int, name string) error {
	if depth > len(*p) || depth < len(*p) && name <= (*p)[depth] {
		return invalidf("%.60q at depth %d is out of order", name, depth)
	}
	*p = append((*p)[:depth], name)
	return nil
}
