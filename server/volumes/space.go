package volumes

import (
	"math"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/pool"
)

const reservePercent = 5

// sums holds a pool's totals. They follow each change, so that no call has to add them up.
type sums struct {
	promisedBytes int64
	liveBytes     int64 // What the volumes outside the trash have used of their promise.
	trashBytes    int64
	snapshotBytes int64
}

// add counts a volume in, or with a sign of -1 out. An adopted path is not the pool's to give or take.
func (t *sums) add(r *record, usedBytes, sign int64) {
	t.promisedBytes += sign * r.promisedBytes()
	switch {
	case r.AdoptedPath != "":
	case r.trashed():
		t.trashBytes += sign * usedBytes
	default:
		t.liveBytes += sign * min(usedBytes, r.promisedBytes())
	}
}

func (m *Manager) readSpace(s *site, p *pool.Pool) error {
	space, err := p.Space()
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s.space = space
	return nil
}

// spareLocked is the free space beyond the reserve. It may be negative.
func (s *site) spareLocked() int64 { return s.space.FreeBytes - s.space.TotalBytes*reservePercent/100 }

// roomLocked is what the volumes could hold in all, if reclaimedBytes of the trash gave way. Snapshots and
// other people's files take from it.
func (s *site) roomLocked(reclaimedBytes int64) int64 {
	// Clones that share blocks each count them, so the sum can pass what the filesystem holds.
	return s.spareLocked() + min(s.sums.liveBytes+reclaimedBytes, s.space.UsedBytes)
}

// availableLocked is how much more the pool may promise.
func (s *site) availableLocked() int64 {
	if s.spareLocked()+s.sums.trashBytes <= 0 {
		return 0
	}
	allowed := min(float64(s.roomLocked(s.sums.trashBytes))*s.row.Overcommit, math.MaxInt64/2)
	return max(0, int64(allowed)-s.sums.promisedBytes) &^ (api.BlockBytes - 1)
}

// roomFor returns the check that a pool may promise moreBytes, and first freshens the figures that it
// goes by. Advice is a further way out.
func (m *Manager) roomFor(about subject, p *pool.Pool, moreBytes int64, advice string) (check, error) {
	s := about.site
	fits := func() error {
		if available := s.availableLocked(); moreBytes > available {
			return api.Errorf(api.CodeNoSpace, "%s: pool %q has room for %s, and %s were asked for (%s are promised, and %d%% stays free); "+
				"grow the pool, raise its overcommit, or %s", about.title, s.name, api.FormatSize(available), api.FormatSize(moreBytes),
				api.FormatSize(s.sums.promisedBytes), reservePercent, advice).At("size_bytes")
		}
		return nil
	}
	if m.check(fits) != nil {
		m.measureAll(s, p)
	}
	return fits, m.readSpace(s, p)
}

// roomForCopy refuses a snapshot or a restore that the pool has no space to copy. With reflinks it needs none.
func (m *Manager) roomForCopy(about subject, p *pool.Pool, copyBytes int64) error {
	s := about.site
	if p.Info().Abilities.Reflink {
		return nil
	}
	if err := m.readSpace(s, p); err != nil {
		return err
	}
	m.mu.RLock()
	spare := max(0, s.spareLocked()+s.sums.trashBytes)
	m.mu.RUnlock()
	if copyBytes > spare {
		return api.Errorf(api.CodeNoSpace, "%s: pool %q has no reflinks, so %s must be copied, and it has %s to spare; "+
			"grow the pool, or delete snapshots or volumes", about.title, s.name, api.FormatSize(copyBytes), api.FormatSize(spare))
	}
	m.giveWay(s.life, s, func() int64 { return copyBytes - s.spareLocked() })
	return nil
}

func (s *site) spaceLocked() api.Space {
	space := api.Space{
		TotalBytes: s.space.TotalBytes, UsedBytes: s.space.UsedBytes, FreeBytes: s.space.FreeBytes,
		PromisedBytes: s.sums.promisedBytes, SnapshotBytes: s.sums.snapshotBytes, TrashBytes: s.sums.trashBytes,
	}
	if s.problemLocked() == "" {
		space.AvailableBytes = s.availableLocked()
	}
	return space
}
