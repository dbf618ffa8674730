package access

import (
	"errors"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/snapshot"
)

// ErrNoSnapshot means that a volume has no such snapshot.
var ErrNoSnapshot = errors.New("the volume has no such snapshot")

// DiskSnapshots is implemented by a [Backing] that can open the snapshots of its block volume.
type DiskSnapshots interface {
	// AcquireDiskSnapshot opens a snapshot, which cannot be deleted until release is called. It may block on the pool.
	AcquireDiskSnapshot(id store.ID) (disk *snapshot.Disk, release func(), err error)
}

// SnapshotTarget returns the name of the iSCSI target that serves a snapshot of a block volume.
func SnapshotTarget(volume, snapshot store.ID) string {
	return TargetPrefix + volume.String() + ":" + snapshot.String()
}

// AttachDiskSnapshot is [Volume.Attach] for one of a block volume's snapshots. The volume's grants and fences apply,
// but the attachment is always read-only. Of its Data, only DiskSnapshot is set.
func (v *Volume) AttachDiskSnapshot(id store.ID, client Client, cut func(reason error)) (*Attachment, error) {
	return v.attach(client, cut, func(backing Backing) (Data, func(), error) {
		snapshots, ok := backing.(DiskSnapshots)
		if !ok {
			return Data{}, nil, ErrNoSnapshot
		}
		disk, release, err := snapshots.AcquireDiskSnapshot(id)
		return Data{DiskSnapshot: disk}, release, err
	})
}

// limit returns a grant's rights as they apply to this attachment: those to a snapshot are read-only.
func (a *Attachment) limit(rights Rights) Rights {
	rights.ReadOnly = rights.ReadOnly || a.DiskSnapshot != nil
	return rights
}
