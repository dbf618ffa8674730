package usage

import "stowage.dev/stowage/server/pools"

// Totals holds the sums for one pool. They follow each change, so that no call has to add them up.
type Totals struct {
	ProvisionedBytes int64
	LiveBytes        int64 // What the volumes outside the trash use, up to their sizes.
	TrashBytes       int64
	SnapshotBytes    int64
}

// add counts a volume in, or with a sign of -1 out. An adopted path takes no space from the pool.
func (t *Totals) add(e *entry, sign int64) {
	r := e.record
	t.ProvisionedBytes += sign * r.ProvisionedBytes()
	switch {
	case r.AdoptedPath != "":
	case r.Trashed():
		t.TrashBytes += sign * e.used.Bytes
	default:
		t.LiveBytes += sign * min(e.used.Bytes, r.ProvisionedBytes())
	}
}

// Totals returns a pool's sums.
func (t *Tracker) Totals(p *pools.Pool) Totals {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.poolLocked(p).totals
}
