package tree

import (
	"encoding/binary"

	"stowage.dev/stowage/store"
)

// MaxHandleBytes is the longest that a handle can be, which is all that NFSv3 allows.
const MaxHandleBytes = 64

// On the wire, a handle consists of: one byte each for the version, the kind, the kernel's handle type and the length
// of the body; the volume's ID; the body, padded with zeros to a multiple of four bytes; and a MAC of all that. The
// root's handle ends after the volume's ID.
//
// Version 2 is for what lies in [SnapshotsName]. Such a handle must also identify its snapshot, but a body from Lustre
// leaves no space for another field. So the first bytes of the MAC field are overwritten with a tag, which is the start
// of the snapshot's ID. The MAC is computed over the full ID, so its remaining bytes still authenticate the snapshot.
const (
	handleVersion         = 1
	snapshotHandleVersion = 2

	versionAt, kindAt, typeAt, lengthAt, volumeAt, bodyAt = 0, 1, 2, 3, 4, 16

	macBytes     = 16
	tagBytes     = 6
	maxBodyBytes = MaxHandleBytes - bodyAt - macBytes
	minKeyBytes  = 16
)

// The kinds of handle.
const (
	kindRoot   = 0 // It has no body and no MAC, and stays the same for the volume's life, even after a restore.
	kindKernel = 1 // The body is from name_to_handle_at.
	kindInode  = 2 // The body is an inode's number and fingerprint, for the inode index.

	// These have version 2, a MAC and no body.
	kindSnapshotList = 3
	kindSnapshotRoot = 4
)

// Handle names a file for as long as it exists, across renames and restarts. A file has one handle, so
// handles can be compared and used as map keys. Its first byte on the wire is 1 or 2.
type Handle struct {
	bytes [MaxHandleBytes]byte // Zero past the handle's end.
}

// RootHandle returns the handle of a volume's root directory.
func RootHandle(volume store.ID) Handle {
	var h Handle
	h.bytes[versionAt] = handleVersion
	copy(h.bytes[volumeAt:], volume[:])
	return h
}

// ParseHandle checks the format of a handle from the wire. The tree verifies its MAC when it is used.
func ParseHandle(wire []byte) (Handle, error) {
	var h Handle
	copy(h.bytes[:], wire)
	var formed bool
	switch length := h.bytes[lengthAt]; h.kind() {
	case kindRoot:
		formed = length == 0 && h.bytes[typeAt] == 0 && !h.inSnapshots()
	case kindSnapshotList, kindSnapshotRoot:
		formed = length == 0 && h.inSnapshots()
	case kindKernel:
		formed = length > 0 && length <= maxBodyBytes
	case kindInode:
		formed = length == inodeBodyBytes
	}
	if !formed || h.bytes[versionAt] != handleVersion && !h.inSnapshots() || len(wire) != h.size() {
		return Handle{}, ErrBadHandle
	}
	return h, nil
}

// Bytes returns the handle's wire format. The slice points into h.
func (h *Handle) Bytes() []byte { return h.bytes[:h.size()] }

// Volume returns the ID of the volume that the handle claims to be from.
func (h Handle) Volume() store.ID { return store.ID(h.bytes[volumeAt:bodyAt]) }

// IsRoot reports whether the handle names a volume's root directory.
func (h Handle) IsRoot() bool { return h.bytes[versionAt] == handleVersion && h.kind() == kindRoot }

func (h *Handle) kind() byte   { return h.bytes[kindAt] }
func (h *Handle) body() []byte { return h.bytes[bodyAt : bodyAt+int(h.bytes[lengthAt])] }
func (h *Handle) macAt() int   { return bodyAt + (int(h.bytes[lengthAt])+3)&^3 }

// inSnapshots reports whether the handle names [SnapshotsName] or anything below it.
func (h *Handle) inSnapshots() bool    { return h.bytes[versionAt] == snapshotHandleVersion }
func (h *Handle) isSnapshotList() bool { return h.kind() == kindSnapshotList }

// tag returns the tag of the snapshot that the handle claims to be from.
func (h *Handle) tag() uint64 { return tagOf(store.ID(h.bytes[h.macAt():])) }

// tagOf returns the start of a snapshot's ID as a number.
func tagOf(snapshot store.ID) uint64 {
	return binary.BigEndian.Uint64(snapshot[:]) >> (64 - 8*tagBytes)
}

func (h *Handle) size() int {
	if h.kind() == kindRoot {
		return bodyAt
	}
	return h.macAt() + macBytes
}
