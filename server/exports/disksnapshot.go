package exports

import (
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
	"stowage.dev/stowage/store/snapshot"
)

// AcquireDiskSnapshot implements [access.DiskSnapshots]. It finds only the snapshots of the backing's own volume,
// because the client was checked only against that volume's grants.
func (b *backing) AcquireDiskSnapshot(id store.ID) (*snapshot.Disk, func(), error) {
	b.home.RLock()
	defer b.home.RUnlock()
	v, s := b.volume, b.catalog.Snapshot(id)
	if s == nil || s.Record().VolumeID != v.ID || s.Pool != v.Pool || s.Record().Type != pool.Block {
		return nil, nil, access.ErrNoSnapshot
	}
	b.usage.Opened(v) // As in Acquire, so that a pool that is being retired ends the attachment.
	onDisk, err := v.Pool.Acquire()
	if err != nil {
		b.usage.Closed(v)
		return nil, nil, err
	}
	pinned, err := b.catalog.PinSnapshot(s)
	if err != nil {
		b.releasePool()
		return nil, nil, err
	}
	release := func() {
		b.releasePool() // The pin keeps the volume from moving until then.
		pinned.Unpin()
	}
	disk, err := onDisk.Snapshots.OpenDisk(s.Record().Snapshot)
	if err != nil {
		release()
		return nil, nil, err
	}
	return disk, release, nil
}
