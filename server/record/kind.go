package record

import (
	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/nodes"
	"stowage.dev/stowage/store/pool"
)

// Kind holds the rules that differ between block volumes (block.go) and file volumes (file.go). A method that takes a
// record may change it, and its errors name that volume. The rules that clients apply too, for sizes and protocols, are
// in package api.
type Kind interface {
	// Type returns the name of the kind.
	Type() api.VolumeType
	// Capabilities says what volumes of the kind have.
	Capabilities() Capabilities
	// Init gives a new record, whose size is set, the fields that are particular to its kind.
	Init(r *Volume)
	// SetInodeLimit gives the volume a fixed inode limit.
	SetInodeLimit(r *Volume, limit int64) error
	// EnableCHAP gives the volume new CHAP secrets.
	EnableCHAP(r *Volume) error
	// SetCacheMode gives the volume the cache mode that a request names.
	SetCacheMode(r *Volume, typed api.CacheMode) error
	// CheckOwnership refuses a volume that cannot have users, an owner or a mode. Field names the one that was given.
	CheckOwnership(r *Volume, field string) error
	// NodeIQN returns the initiator name that a node must present besides its address, or "" if it needs none. It
	// returns an error if the node cannot use a volume of this kind.
	NodeIQN(r *Volume, node nodes.Identity) (string, error)
	// CheckFormat refuses a volume that a node cannot format.
	CheckFormat(r *Volume) error

	// AdoptedSize returns the size of a volume that adopts a path. The requestedBytes argument is zero if no size was
	// given.
	AdoptedSize(name string, found pool.Adoptable, requestedBytes int64) (int64, error)
	// Adopt marks a new record as serving a path that already holds data.
	Adopt(r *Volume, path string)

	// Resized adjusts the limits that follow the size. The used argument is zero unless the volume has shrunk.
	Resized(r, old *Volume, used pool.Usage)
	// SizeMethod says how the size is enforced, as far as the record alone can tell.
	SizeMethod(r *Volume) api.SizeMethod

	// MinCloneBytes returns the smallest size that a clone of a source can have.
	MinCloneBytes(sizeBytes, usedBytes, inodeLimit int64) int64
	// CheckRestore refuses a snapshot that does not fit into the volume.
	CheckRestore(r *Volume, to *Snapshot) error
	// Restored updates the record of a volume whose data has been replaced by a snapshot's.
	Restored(r *Volume)
	// Promoted gives a replica, which holds usedBytes, those of its source's settings that are particular to its kind.
	Promoted(r, source *Volume, usedBytes int64)

	// checkClient refuses a client that no protocol of the kind can identify.
	checkClient(r *Volume, field string, who api.Who) error
	// importedContent returns the content to record when a manifest claims one that is not among those trusted.
	importedContent(claimed api.Content, trusted ...api.Content) api.Content
}

// Capabilities holds the facts about a [Kind] that other packages act on.
type Capabilities struct {
	// Initiators says that its clients are SCSI initiators, so it has a write cache, faults and reservations.
	Initiators bool
	// CheapEstimates says that the size of its next snapshot is known without a walk of the volume.
	CheapEstimates bool
}

// KindOf returns the rules for a type that has been validated.
func KindOf(volumeType pool.Type) Kind {
	if volumeType == pool.Block {
		return block{}
	}
	return file{}
}
