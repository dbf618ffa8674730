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
	Reservations Record            // Set for a block volume.
	Tree         *tree.Tree        // Set for a file volume.

	content openContent
	tracker *snapshot.Tracker // Set for a block volume.
	pool    *Pool
	id      store.ID
	slot    *slot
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
	o.slot.mu.Lock()
	defer o.pool.unlockSlot(o.id, o.slot)
	if o.slot.refs--; o.slot.refs > 0 {
		return
	}
	// A failed disk has already reported its fault, and on a stopped pool every close fails.
	if err := o.content.Close(); err != nil && !errors.Is(err, disk.ErrFailed) && o.pool.Err() == nil {
		o.pool.fault(o.id, err)
	}
	o.slot.opened.Store(nil)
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
	if err := errors.Join(p.ready(), s.requireNoUpdate(m)); err != nil {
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
	opened := &Opened{pool: p, id: m.ID, slot: s}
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
