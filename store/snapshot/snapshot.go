// Package snapshot stores points in time of both types of volume, and reports what changed between two of them.
//
// A stored snapshot is a [Point]. It consists of entries: the allocated bands of a disk, or the files and directories
// of a file volume. Each entry has a [Version], and two entries with the same key and version have the same content,
// whichever volume, pool or appliance they are in. Any two points can therefore be compared by their indexes alone,
// even if all the snapshots between them are gone. No snapshot depends on another: they share unchanged entries
// through hard links, so deleting one is removing its directory.
//
// Whatever copies a snapshot reads its changes since some base, and writes them to a [Sink]. See [Send].
package snapshot

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"iter"
)

// The errors for a stored snapshot that can't be read.
var (
	ErrDamaged = errors.New("the snapshot is damaged")
	ErrNewer   = errors.New("the snapshot has a newer format")
)

// Point is a complete, stored snapshot. It never changes, and its methods are safe for concurrent use. The snapshot
// must not be deleted while it is read. If it is, reads fail; they never return other data.
type Point interface {
	// Dir returns the directory that holds the snapshot's data as ordinary files.
	Dir() string
	// Index lists the snapshot's entries, in an order that is the same for all points of one type.
	Index(ctx context.Context) Index
	// Changes lists what turns a copy of base into a copy of this point. The base is the index of any point of the same
	// type, older or newer, or nil for an empty volume.
	Changes(ctx context.Context, base Index) iter.Seq2[Change, error]
}

// Index lists the entries of a point. It ends after the first error.
type Index = iter.Seq2[Entry, error]

// Entry identifies the content of a band or a file.
type Entry struct {
	Key     string  `json:"key"` // A band's number, or a file's [FileKey].
	Version Version `json:"version"`
}

// Version identifies one state of an entry. It is not a counter, because counters collide after a restore.
type Version [16]byte

// NewVersion returns a random version.
func NewVersion() Version {
	var v Version
	rand.Read(v[:])
	return v
}

func (v Version) String() string { return hex.EncodeToString(v[:]) }

// MarshalText writes the version as hex.
func (v Version) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, v[:]), nil }

// UnmarshalText reads what MarshalText wrote.
func (v *Version) UnmarshalText(text []byte) error {
	decoded, err := hex.AppendDecode(nil, text)
	if err != nil || len(decoded) != len(v) {
		return fmt.Errorf("%.40q is not a version of 32 hex digits", text)
	}
	*v = Version(decoded)
	return nil
}

// Op is the kind of a [Change].
type Op string

// The kinds of change.
const (
	Resize Op = "resize" // The disk is SizeBytes long. This is the first change of every disk.
	Put    Op = "put"    // The entry is new or different. Its data replaces all that it held, holes included.
	Remove Op = "remove" // The entry is gone: the band reads as zeros, or the file no longer exists.
)

// Change is one step from a base towards a point. Applying it twice has the same effect as applying it once.
type Change struct {
	Op Op `json:"op"`
	Entry
	Offset    int64 `json:"offset,omitempty"`     // Where a band starts in its disk.
	SizeBytes int64 `json:"size_bytes,omitempty"` // The length of the band, the file or, for Resize, the disk.
	// File describes what a Put stores in a file volume.
	File *FileInfo `json:"file,omitempty"`
	// Data is what a Put stores in a band or a regular file. Its offsets start at zero. It is valid until the next
	// change is read.
	Data Content `json:"-"`
}

// Content is data that may have holes.
type Content interface {
	io.ReaderAt
	// NextData returns the first range in [offset, limit) that is not known to be a hole. If there is none, start and
	// end are both limit.
	NextData(offset, limit int64) (start, end int64, err error)
}

// Sink receives the changes of one point, in order.
type Sink interface {
	// Apply makes one change. It must not keep the change's Data.
	Apply(ctx context.Context, change Change) error
	// Commit follows the last change, and makes the result survive a power cut.
	Commit(ctx context.Context) error
}

// Send brings a sink that holds base up to point, and commits it. The progress function, if not nil, receives the size
// of each Put.
func Send(ctx context.Context, point Point, base Index, sink Sink, progress func(bytes int64)) error {
	for change, err := range point.Changes(ctx, base) {
		if err == nil {
			err = sink.Apply(ctx, change)
		}
		if err != nil {
			return err
		}
		if progress != nil && change.Op == Put {
			progress(change.SizeBytes)
		}
	}
	return sink.Commit(ctx)
}
