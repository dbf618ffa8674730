package exports

import (
	"errors"
	"sync"
	"sync/atomic"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/usage"
	"stowage.dev/stowage/store/pool"
)

// backing opens a volume for the gateways. When a pool is opened again its volumes get new backings, which ends the
// attachments to the old ones.
type backing struct {
	// home is held for reading to acquire or release the volume, and for writing by [Publisher.HandOver]. That changes
	// volume and onDisk only for a disk that has users.
	home  sync.RWMutex
	users atomic.Int64

	catalog *catalog.Catalog
	usage   *usage.Tracker
	volume  *catalog.Volume
	onDisk  *pool.Pool
	opened  atomic.Pointer[pool.Opened] // Shared by everyone who has the volume open.
	serving sync.Mutex                  // Orders the calls of serveSnapshots.
}

// Acquire fails at once where opening would block, so that a hung pool takes no more of a gateway's workers.
func (b *backing) Acquire() (access.Data, error) {
	b.home.RLock()
	defer b.home.RUnlock()
	v := b.volume
	b.usage.Opened(v) // This comes first, so that a pool that is being retired sees the volume as open.
	onDisk, err := v.Pool.Acquire()
	if err != nil {
		b.usage.Closed(v)
		return access.Data{}, err
	}
	opened, err := b.open(onDisk)
	if err != nil {
		b.releasePool()
		return access.Data{}, err
	}
	b.opened.Store(opened)
	b.users.Add(1)
	if opened.Disk != nil {
		return access.Data{Disk: opened.Disk, Cache: opened.Cache, Reservations: opened.Reservations}, nil
	}
	b.serveSnapshots()
	return access.Data{Tree: opened.Tree}, nil
}

func (b *backing) open(onDisk *pool.Pool) (*pool.Opened, error) {
	r := b.volume.Record()
	if onDisk != b.onDisk || !b.volume.Listed() || r.State != api.StateReady || r.IsReplica() {
		return nil, errors.New("it has just changed")
	}
	opened, err := onDisk.Volumes.Acquire(r.Manifest)
	if err != nil && onDisk.Err() == nil {
		b.catalog.RecordFault(b.volume, err)
	}
	return opened, err
}

func (b *backing) Release() {
	b.home.RLock()
	defer b.home.RUnlock()
	b.users.Add(-1)
	b.opened.Load().Release()
	b.releasePool()
}

func (b *backing) releasePool() {
	b.usage.Closed(b.volume)
	b.volume.Pool.Release()
}
