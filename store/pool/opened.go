package pool

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/store/tree"
)

// slot exists while a volume is open or being worked on, so that an idle volume costs nothing.
type slot struct {
	users int // Guarded by Pool.mu. Those who hold or await mu, and those who have acquired the volume.

	mu     sync.Mutex // Held while the volume is opened, closed, swapped or removed, or its manifest saved.
	refs   int
	opened atomic.Pointer[Opened] // Set under mu.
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
		return errorf(ErrInUse, "volume %q is open for a client or a copy; repeat this when that has ended", m.Name)
	}
	return nil
}

// Opened is an open volume, shared by all who have acquired it.
type Opened struct {
	Disk         *disk.Disk // Set for a block volume.
	Reservations Record     // Set for a block volume.
	Tree         *tree.Tree // Set for a file volume.

	pool *Pool
	id   store.ID
	slot *slot
}

// Acquire opens a volume, or shares it if it is open. Each call needs one [Opened.Release].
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

// Release undoes one Acquire. The last one flushes and closes the volume; a failure goes to OnFault.
func (o *Opened) Release() {
	o.slot.mu.Lock()
	defer o.pool.unlockSlot(o.id, o.slot)
	if o.slot.refs--; o.slot.refs > 0 {
		return
	}
	// A disk has told of its own failure, and a stopped pool fails every close.
	if err := o.close(); err != nil && !errors.Is(err, disk.ErrFailed) && o.pool.Err() == nil {
		o.pool.fault(o.id, err)
	}
	o.slot.opened.Store(nil)
}

func (o *Opened) close() error {
	if o.Disk != nil {
		return o.Disk.Close()
	}
	return o.Tree.Close()
}

func (o *Opened) stop(reason error) {
	if o.Disk != nil {
		o.Disk.Stop(reason)
	} else {
		o.Tree.Stop(reason)
	}
}

func (p *Pool) fault(id store.ID, err error) {
	if p.options.OnFault != nil {
		p.options.OnFault(id, err)
	}
}

func (p *Pool) openVolume(s *slot, m Manifest) (*Opened, error) {
	if err := p.ready(); err != nil {
		return nil, err
	}
	dir := p.volumeDir(m.ID)
	// The caller's copy may be from before a resize. It serves if the one on disk is damaged.
	if saved, err := loadManifest[Manifest](p, dir, m.ID); err == nil {
		m.SizeBytes, m.InodeLimit, m.OutsideWriters = saved.SizeBytes, saved.InodeLimit, saved.OutsideWriters
	} else if errors.Is(err, ErrNewer) {
		return nil, err
	} else {
		p.fault(m.ID, err)
	}
	if err := p.finishSwap(m); err != nil {
		return nil, err
	}
	opened := &Opened{pool: p, id: m.ID, slot: s}
	abilities, err := p.abilitiesFor(m)
	switch {
	case err != nil:
	case m.Type == Block:
		opened.Reservations = p.record(dir, reservationsName)
		opened.Disk, err = disk.Open(disk.Options{
			Path: p.DataPath(m), Abilities: abilities, Lease: p.lease, OnFault: func(err error) { p.fault(m.ID, err) },
		})
	default:
		opened.Tree, err = p.openTree(m, abilities)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errorf(ErrDamaged, "the data of volume %q is missing: %w", m.Name, err)
	} else if err != nil {
		return nil, fmt.Errorf("open volume %q: %w", m.Name, err)
	}
	s.opened.Store(opened)
	if err := p.Err(); err != nil { // Stop may have missed it.
		opened.stop(err)
	}
	return opened, nil
}

func (p *Pool) openTree(m Manifest, abilities store.Abilities) (*tree.Tree, error) {
	if err := p.checkTag(m); err != nil {
		return nil, err
	}
	record, count := p.usageRecord(m), p.Method(m) != ByQuota
	if !count {
		// The size may have changed while quotas were off; and should they go off, an old count is wrong.
		if err := errors.Join(p.holdToSize(m), record.remove()); err != nil {
			return nil, err
		}
	}
	return tree.Open(tree.Options{
		ID: m.ID, Folder: p.DataPath(m), Key: m.HandleKey, Abilities: abilities, Lease: p.lease,
		Limits: limitsOf(m), Count: count, Shared: p.HasOutsideWriters(m), Record: record,
		// An adopted directory may be on any filesystem.
		LazyBlockCount: p.info.hasLazyBlockCount() || m.AdoptedPath != "",
		OnFault:        func(err error) { p.fault(m.ID, err) },
	})
}

func limitsOf(m Manifest) tree.Limits { return tree.Limits{Bytes: m.SizeBytes, Inodes: m.InodeLimit} }
