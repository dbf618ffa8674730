// Package store defines the types that its subpackages share with each other and with the gateways.
package store

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
)

// ID identifies a volume, a snapshot or a pool. It never changes.
type ID [12]byte

// NewID returns a random ID.
func NewID() ID {
	var id ID
	rand.Read(id[:])
	return id
}

// ParseID parses an ID from its 24 hex digits, and reports whether the text was valid.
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

// Capabilities lists the features of a pool's filesystem. They are probed when the pool is opened.
type Capabilities struct {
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
