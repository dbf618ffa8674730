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

// slot holds a volume's lock and its open content. It exists only while the volume is open or being modified, so an
// idle volume costs no memory.
type slot struct {
	users int // Guarded by Pool.mu. Counts the callers that hold or wait for mu, or have acquired the volume.

	mu       sync.Mutex // Held to open, close, restore or remove the volume, or to save its manifest.
	refs     int
	updating bool                   // A [Receiver] is changing the volume in place.
	opened   atomic.Pointer[Opened] // Set under mu.

	// A snapshot has a slot too. Each snapshot in progress that links to it holds sharers for reading.
	sharers sync.RWMutex
}

func (p *Pool) lock(id store.ID) *slot {
	p.mu.Lock()
	s := p.slots[id]
	if s == nil {
		s = new(slot)
		p.slots[id] = s
	}
	s.users++
	p.mu.Unlock()
	s.mu.Lock()
	return s
}

func (p *Pool) unlockSlot(id store.ID, s *slot) {
	s.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.users--; s.users == 0 {
		delete(p.slots, id)
	}
}

func (s *slot) requireClosed(m Manifest) error {
	if s.refs > 0 {
		return errorf(ErrInUse, "volume %q is open for a client or a copy; try again when that has ended", m.Name)
	}
	return s.requireNoUpdate(m)
}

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
	pool *Pool
	slot *slot
}

func (o *Opened) pool() *Pool { return o.home.Load().pool }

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

func (r MovableRecord) in(p *Pool) Record { return p.record(p.volumeDir(r.opened.id), r.name) }

// Load is [Record.Load].
func (r MovableRecord) Load() ([]byte, error) {
	r.opened.recordsMu.RLock()
	defer r.opened.recordsMu.RUnlock()
	return r.in(r.opened.pool()).Load()
}

// Save is [Record.Save].
func (r MovableRecord) Save(data []byte) error {
	r.opened.recordsMu.RLock()
	defer r.opened.recordsMu.RUnlock()
	return r.in(r.opened.pool()).Save(data)
}

// Acquire opens a volume, or shares it if it is already open. Call [Opened.Release] once for each Acquire.
func (p *Pool) Acquire(m Manifest) (*Opened, error) {
	s := p.lock(m.ID)
	opened, err := s.opened.Load(), p.Err()
	if err == nil && opened == nil {
		opened, err = p.openVolume(s, m)
	}
	if err != nil {
		p.unlockSlot(m.ID, s)
		return nil, err
	}
	s.refs++
	s.mu.Unlock()
	return opened, nil
}

// Release undoes one Acquire. The last Release flushes and closes the volume, and reports a failure to OnFault.
func (o *Opened) Release() {
	h := o.lockHome()
	defer h.pool.unlockSlot(o.id, h.slot)
	if h.slot.refs--; h.slot.refs > 0 {
		return
	}
	// A failed disk has already reported its fault, and on a stopped pool every close fails.
	if err := o.content.Close(); err != nil && !errors.Is(err, disk.ErrFailed) && h.pool.Err() == nil {
		h.pool.fault(o.id, err)
	}
	h.slot.opened.Store(nil)
}

func (p *Pool) fault(id store.ID, err error) {
	if p.options.OnFault != nil {
		p.options.OnFault(id, err)
	}
}

func (p *Pool) spaceWaiter(id store.ID) store.SpaceWaiter {
	if p.options.WaitForSpace == nil {
		return nil
	}
	return func(bytes int64) bool { return p.options.WaitForSpace(id, bytes) }
}

func (p *Pool) openVolume(s *slot, m Manifest) (*Opened, error) {
	if err := errors.Join(p.ready(), s.requireNoUpdate(m), p.requireNotHidden(m)); err != nil {
		return nil, err
	}
	dir := p.volumeDir(m.ID)
	// The caller's manifest may predate a resize, so prefer the stored one unless that is damaged.
	if saved, err := loadManifest[Manifest](p, dir, m.ID); err == nil {
		m.SizeBytes, m.InodeLimit, m.OutsideWriters = saved.SizeBytes, saved.InodeLimit, saved.OutsideWriters
		m.Writeback = saved.Writeback
	} else if errors.Is(err, ErrNewer) {
		return nil, err
	} else {
		p.fault(m.ID, err)
	}
	// An adopted path outlives its volume, which another copy of the inventory may have purged.
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil, errorf(ErrDamaged, "the directory of volume %q is missing: %w", m.Name, err)
	}
	if err := p.finishSwap(m); err != nil {
		return nil, err
	}
	opened := &Opened{id: m.ID}
	opened.home.Store(&home{p, s})
	capabilities, err := p.capabilitiesFor(m)
	if err == nil {
		opened.content, err = drivers[m.Type].open(opened, m, capabilities)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errorf(ErrDamaged, "the data of volume %q is missing: %w", m.Name, err)
	} else if err != nil {
		return nil, fmt.Errorf("open volume %q: %w", m.Name, err)
	}
	s.opened.Store(opened)
	if err := p.Err(); err != nil { // A concurrent Stop may have missed this volume.
		opened.content.Stop(err)
	}
	return opened, nil
}
