package pool

import (
	"sync"
	"sync/atomic"

	"stowage.dev/stowage/store"
)

// slotTable holds the [slot] of each volume and snapshot that is in use.
type slotTable struct {
	mu   sync.Mutex // Guards byID, and each slot's users. No I/O is done under it.
	byID map[store.ID]*slot
}

// slot holds a volume's lock and its open content. It exists only while the volume is open or being modified, so an
// idle volume costs no memory.
type slot struct {
	users int // Guarded by slotTable.mu. Counts the callers that hold or wait for mu, or have acquired the volume.

	mu       sync.Mutex // Held to open, close, restore or remove the volume, or to save its manifest.
	refs     int
	updating bool                   // A [Receiver] is changing the volume in place.
	opened   atomic.Pointer[Opened] // Set under mu.

	// A snapshot has a slot too. Each snapshot in progress that links to it holds sharers for reading.
	sharers sync.RWMutex
}

func (s *slot) requireClosed(m Manifest) error {
	if s.refs > 0 {
		return errorf(ErrInUse, "volume %q is open for a client or a copy; try again when that has ended", m.Name)
	}
	return s.requireNoUpdate(m)
}

func (s *slot) requireNoUpdate(m Manifest) error {
	if s.updating {
		return errorf(ErrInUse, "volume %q is receiving changes; try again when that has ended", m.Name)
	}
	return nil
}

// lock returns a slot with its lock held, and creates the slot if nobody is using it.
func (t *slotTable) lock(id store.ID) *slot {
	t.mu.Lock()
	s := t.byID[id]
	if s == nil {
		s = new(slot)
		t.byID[id] = s
	}
	s.users++
	t.mu.Unlock()
	s.mu.Lock()
	return s
}

func (t *slotTable) unlock(id store.ID, s *slot) {
	s.mu.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.users--; s.users == 0 {
		delete(t.byID, id)
	}
}

// use returns a slot without its lock, and keeps it until it is released.
func (t *slotTable) use(id store.ID) (s *slot, release func()) {
	s = t.lock(id)
	s.mu.Unlock()
	return s, func() {
		s.mu.Lock()
		t.unlock(id, s)
	}
}

func (t *slotTable) addUsers(s *slot, count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.users += count
}

// awaitSharers waits for the snapshots in progress that link to this one, and keeps new ones out until it is released.
func (t *slotTable) awaitSharers(id store.ID) (release func()) {
	s, releaseSlot := t.use(id)
	s.sharers.Lock()
	return func() {
		s.sharers.Unlock()
		releaseSlot()
	}
}

func (t *slotTable) isEmpty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.byID) == 0
}

// stopAll fails all further I/O of the open volumes, without waiting.
func (t *slotTable) stopAll(reason error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.byID {
		if opened := s.opened.Load(); opened != nil {
			opened.content.Stop(reason)
		}
	}
}
