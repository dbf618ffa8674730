// Package store holds the few types that the storage packages below it share with the gateways.
package store

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
)

// ID names a volume, a snapshot or a pool for life.
type ID [12]byte

// NewID returns a random ID.
func NewID() ID {
	var id ID
	rand.Read(id[:])
	return id
}

// ParseID reads the 24 hex digits of an ID, and reports whether text is one.
func ParseID(text string) (ID, bool) {
	var id ID
	if len(text) != hex.EncodedLen(len(id)) {
		return ID{}, false
	}
	if _, err := hex.Decode(id[:], []byte(text)); err != nil {
		return ID{}, false
	}
	return id, true
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText writes the ID as hex.
func (id ID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText reads what MarshalText wrote.
func (id *ID) UnmarshalText(text []byte) error {
	parsed, ok := ParseID(string(text))
	if !ok {
		return fmt.Errorf("%q is not an ID of 24 hex digits", text)
	}
	*id = parsed
	return nil
}

// Abilities is what a pool's filesystem can do. It is probed once, and then trusted.
type Abilities struct {
	Reflink       bool // FICLONE and FICLONERANGE.
	PunchHole     bool // fallocate with FALLOC_FL_PUNCH_HOLE.
	Allocate      bool // Plain fallocate.
	SeekHole      bool // SEEK_HOLE and SEEK_DATA find real holes.
	NoWaitRead    bool // preadv2 with RWF_NOWAIT.
	Xattrs        bool // user.* extended attributes.
	Locks         bool // OFD locks that every user of the filesystem sees.
	KernelHandles bool // open_by_handle_at.
	ProjectQuota  bool // Project quotas that are enforced.
}
