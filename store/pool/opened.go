package pool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/store/snapshot"
	"stowage.dev/stowage/store/tree"
	"stowage.dev/stowage/store/writecache"
)

// Opened is an open volume. All callers that have acquired the volume share it.
type Opened struct {
	Disk         *disk.Disk        // Set for a block volume.
	Cache        *writecache.Cache // Set for a block volume.
	Reservations MovableRecord     // Set for a block volume.
	Tree         *tree.Tree        // Set for a file volume.

	content openContent
	tracker *snapshot.Tracker // Set for a block volume.
	id      store.ID
	home    atomic.Pointer[home]
	// recordsMu is held for reading to use a [MovableRecord], and for writing while a move switches pools.
	recordsMu sync.RWMutex
}

// home is where an open volume is. Only a move changes it, and holds the locks of both slots to do so.
type home struct {
	volumes *Volumes
	slot    *slot
}

func (o *Opened) volumes() *Volumes { return o.home.Load().volumes }

// lockHome returns the volume's home with its slot locked.
func (o *Opened) lockHome() *home {
	for {
		h := o.home.Load()
		if h.slot.mu.Lock(); o.home.Load() == h {
			return h
		}
		h.slot.mu.Unlock()
	}
}

// MovableRecord is a [Record] of an open disk, which follows the disk when it moves to another pool.
type MovableRecord struct {
	opened *Opened
	name   string
}

func (r MovableRecord) in(d *directory) Record { return d.record(d.volumeDir(r.opened.id), r.name) }

// Load is [Record.Load].
func (r MovableRecord) Load() ([]byte, error) {
	r.opened.recordsMu.RLock()
	defer r.opened.recordsMu.RUnlock()
	return r.in(r.opened.volumes().dir).Load()
}

// Save is [Record.Save].
func (r MovableRecord) Save(data []byte) error {
	r.opened.recordsMu.RLock()
	defer r.opened.recordsMu.RUnlock()
	return r.in(r.opened.volumes().dir).Save(data)
}

// Acquire opens a volume, or shares it if it is already open. Call [Opened.Release] once for each Acquire.
func (vs *Volumes) Acquire(m Manifest) (*Opened, error) {
	s := vs.slots.lock(m.ID)
	opened, err := s.opened.Load(), vs.guard.Err()
	if err == nil && opened == nil {
		opened, err = vs.open(s, m)
	}
	if err != nil {
		vs.slots.unlock(m.ID, s)
		return nil, err
	}
	s.refs++
	s.mu.Unlock()
	return opened, nil
}

// Release undoes one Acquire. The last Release flushes and closes the volume, and reports a failure to OnFault.
func (o *Opened) Release() {
	h := o.lockHome()
	defer h.volumes.slots.unlock(o.id, h.slot)
	if h.slot.refs--; h.slot.refs > 0 {
		return
	}
	// A failed disk has already reported its fault, and on a stopped pool every close fails.
	if err := o.content.Close(); err != nil && !errors.Is(err, disk.ErrFailed) && h.volumes.guard.Err() == nil {
		h.volumes.fault(o.id, err)
	}
	h.slot.opened.Store(nil)
}

func (vs *Volumes) fault(id store.ID, err error) {
	if vs.onFault != nil {
		vs.onFault(id, err)
	}
}

func (vs *Volumes) spaceWaiter(id store.ID) store.SpaceWaiter {
	if vs.waitForSpace == nil {
		return nil
	}
	return func(bytes int64) bool { return vs.waitForSpace(id, bytes) }
}

func (vs *Volumes) open(s *slot, m Manifest) (*Opened, error) {
	if err := errors.Join(vs.guard.ready(), s.requireNoUpdate(m), vs.moveMarkers.requireNotHidden(m)); err != nil {
		return nil, err
	}
	dir := vs.dir.volumeDir(m.ID)
	// The caller's manifest may predate a resize, so prefer the stored one unless that is damaged.
	if saved, err := loadManifest[Manifest](vs.dir, dir, m.ID); err == nil {
		m.SizeBytes, m.InodeLimit, m.OutsideWriters = saved.SizeBytes, saved.InodeLimit, saved.OutsideWriters
		m.Writeback = saved.Writeback
	} else if errors.Is(err, ErrNewer) {
		return nil, err
	} else {
		vs.fault(m.ID, err)
	}
	// An adopted path outlives its volume, which another copy of the inventory may have purged.
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil, errorf(ErrDamaged, "the directory of volume %q is missing: %w", m.Name, err)
	}
	if err := vs.finishSwap(m); err != nil {
		return nil, err
	}
	opened := &Opened{id: m.ID}
	opened.home.Store(&home{vs, s})
	capabilities, err := vs.adopted.capabilitiesFor(m)
	if err == nil {
		opened.content, err = drivers[m.Type].open(opened, m, capabilities)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errorf(ErrDamaged, "the data of volume %q is missing: %w", m.Name, err)
	} else if err != nil {
		return nil, fmt.Errorf("open volume %q: %w", m.Name, err)
	}
	s.opened.Store(opened)
	if err := vs.guard.Err(); err != nil { // A concurrent Stop may have missed this volume.
		opened.content.Stop(err)
	}
	return opened, nil
}
