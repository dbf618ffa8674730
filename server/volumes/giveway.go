package volumes

import (
	"context"
	"maps"
	"slices"
	"time"

	"stowage.dev/stowage/api"
)

const (
	// freeingTime is how long the room of a purged volume may take to show as free. Lustre takes about 5 s;
	// XFS, btrfs and ZFS free in the background too.
	freeingTime = 30 * time.Second
	// headroomBytes is what a pool needs free beyond all that its volumes could write.
	headroomBytes = 1 << 30
)

// freeing is the room that the trash has given up and the filesystem has not shown yet.
type freeing struct {
	bytes    int64
	fromFree int64 // The free space when that was so.
	at       time.Time
}

// awaitedLocked is how much more is expected to come free with nothing more purged.
func (s *site) awaitedLocked(now time.Time) int64 {
	if now.Sub(s.freeing.at) >= freeingTime {
		return 0
	}
	return max(0, s.freeing.bytes-max(0, s.space.FreeBytes-s.freeing.fromFree))
}

// shortOfPromiseLocked is how much of the trash must go for the pool to keep its promises.
func (s *site) shortOfPromiseLocked() int64 {
	return int64(float64(s.sums.promisedBytes)/s.row.Overcommit) - s.roomLocked(0)
}

// shortForWritersLocked is how much of the trash must go for the reserve to stay free. On a large filesystem
// that others have filled, the reserve can be far more than the volumes could use, and no reason to lose data.
func (s *site) shortForWritersLocked() int64 {
	return min(-s.spareLocked(), s.sums.promisedBytes+headroomBytes-s.space.FreeBytes)
}

// oldestFirst returns a pool's trash.
func (m *Manager) oldestFirst(s *site) []*volume {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.SortedFunc(maps.Keys(s.trash), byDeletionLocked)
}

// giveWay purges the oldest volumes in a pool's trash until as much is freed as short says, which is called
// with Manager.mu held. Those that would free nothing stay.
func (m *Manager) giveWay(ctx context.Context, s *site, short func() int64) {
	if !s.givingWay.try() { // Two at once would each free all that is needed.
		return
	}
	defer s.givingWay.release()
	isShort := func() int64 {
		m.mu.RLock()
		defer m.mu.RUnlock()
		return min(short()-s.awaitedLocked(m.now()), s.sums.trashBytes)
	}
	p, err := m.online(s)
	if err != nil || isShort() <= 0 {
		return
	}
	// A delete that cannot be taken back deserves fresh figures.
	if m.measureAll(s, p); m.readSpace(s, p) != nil {
		return
	}
	shortBytes := isShort()
	m.mu.RLock()
	expectedFree := s.space.FreeBytes + s.awaitedLocked(m.now())
	m.mu.RUnlock()
	purgedBytes := m.evict(ctx, s, shortBytes)
	if purgedBytes == 0 {
		return
	}
	_ = m.readSpace(s, p) // The watcher reports a pool that fails.
	m.mu.Lock()
	defer m.mu.Unlock()
	s.freeing = freeing{bytes: expectedFree + purgedBytes - s.space.FreeBytes, fromFree: s.space.FreeBytes, at: m.now()}
}

// evict returns what the volumes that it purged had used.
func (m *Manager) evict(ctx context.Context, s *site, shortBytes int64) (purgedBytes int64) {
	for _, v := range m.oldestFirst(s) {
		usedBytes := m.usedBy(v).Bytes
		if purgedBytes >= shortBytes || s.life.Err() != nil {
			break
		}
		if usedBytes == 0 || v.record.Load().AdoptedPath != "" {
			continue
		}
		// One that is busy is waited for, or a younger one would go in its place.
		err := m.take(ctx, v.turn, v.subject())
		if err != nil {
			break
		}
		err = m.purge(ctx, v, api.SeverityWarning, "trash.evicted", "was purged from the trash early, since the pool is short of space")
		v.turn.release()
		if m.explain(ctx, v.subject(), err) == nil {
			purgedBytes += usedBytes
		}
	}
	return purgedBytes
}

// keepPromises has the trash give way to a volume that has just been made or grown. No other call may
// set it off: a pool can be short for other reasons, such as a lowered overcommit.
func (m *Manager) keepPromises(ctx context.Context, s *site) {
	m.mu.RLock()
	needed := s.sums.trashBytes > 0 && s.shortOfPromiseLocked() > 0
	m.mu.RUnlock()
	if needed {
		// The volume is there whatever comes of this, and the tender steps in when space runs out.
		_ = m.run(ctx, make(turn, 1), s.subject(), func(ctx context.Context) error {
			m.giveWay(ctx, s, s.shortOfPromiseLocked)
			return nil
		})
	}
}
