package space

import (
	"context"
	"time"

	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/reconcile"
)

const (
	// freeingTime is how long the space of a purged volume may take to show as free. Lustre takes about 5 s; XFS, btrfs
	// and ZFS free in the background too.
	freeingTime = 30 * time.Second
	// headroomBytes is what a pool needs free beyond all that its volumes could write.
	headroomBytes = 1 << 30
)

// freeing is the space that has been purged and that the filesystem has not shown as free yet.
type freeing struct {
	bytes    int64
	fromFree int64 // The free space when that was so.
	at       time.Time
}

// awaited is how much more is expected to come free with nothing more purged.
func (a *Accountant) awaited(p *pools.Pool) int64 {
	state := a.state(p)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.Now().Sub(state.freeing.at) >= freeingTime {
		return 0
	}
	return max(0, state.freeing.bytes-max(0, p.Space().FreeBytes-state.freeing.fromFree))
}

// shortOfProvisioned is how much of the trash must go for the pool to hold what it has provisioned.
func (f figures) shortOfProvisioned() int64 {
	return int64(float64(f.ProvisionedBytes)/f.overcommit) - f.capacity(0)
}

// shortForWriters is how much of the trash must go for the reserve to stay free. On a large filesystem that others have
// filled, the reserve can be far more than the volumes could use, and is no reason to lose data.
func (f figures) shortForWriters() int64 {
	return min(-f.spare(), f.ProvisionedBytes+headroomBytes-f.FreeBytes)
}

// EvictForWriters purges as much of the trash as keeps the pool's reserve free.
func (a *Accountant) EvictForWriters(p *pools.Pool) { a.evict(p.Context(), p, figures.shortForWriters) }

// EvictForProvisioned purges the trash for a volume that has just been created or grown. No other call may do that,
// because a pool can be short for other reasons, such as a lowered overcommit.
func (a *Accountant) EvictForProvisioned(ctx context.Context, p *pools.Pool) {
	if f := a.figures(p); f.TrashBytes > 0 && f.shortOfProvisioned() > 0 {
		_ = p.Run(ctx, pools.NewLock(), p.Subject(), func(ctx context.Context) error {
			a.evict(ctx, p, figures.shortOfProvisioned)
			return nil
		})
	}
}

// evict purges the oldest volumes in a pool's trash until as much is freed as short says.
func (a *Accountant) evict(ctx context.Context, p *pools.Pool, short func(figures) int64) {
	state := a.state(p)
	if !state.evicting.TryLock() { // Two at once would each free all that is needed.
		return
	}
	defer state.evicting.Unlock()
	shortBytes := func() int64 {
		f := a.figures(p)
		return min(short(f)-a.awaited(p), f.TrashBytes)
	}
	if p.Err() != nil || shortBytes() <= 0 {
		return
	}
	// A purge cannot be undone, so it deserves fresh figures.
	if a.Usage.MeasureStale(p.Context(), p); p.RefreshSpace() != nil {
		return
	}
	expectedFree := p.Space().FreeBytes + a.awaited(p)
	purgedBytes := a.purgeOldest(ctx, p, shortBytes())
	if purgedBytes == 0 {
		return
	}
	_ = p.RefreshSpace() // The monitor reports a pool that fails.
	free := p.Space().FreeBytes
	a.mu.Lock()
	defer a.mu.Unlock()
	state.freeing = freeing{bytes: expectedFree + purgedBytes - free, fromFree: free, at: a.Now()}
}

// purgeOldest returns what the volumes that it purged had used.
func (a *Accountant) purgeOldest(ctx context.Context, p *pools.Pool, shortBytes int64) (purgedBytes int64) {
	for _, v := range a.Catalog.TrashOn(p) {
		usedBytes := a.Usage.Of(v).Bytes
		if purgedBytes >= shortBytes || p.Context().Err() != nil {
			break
		}
		if usedBytes == 0 || v.Record().AdoptedPath != "" {
			continue
		}
		// Wait for a volume that is busy, or a younger one would go in its place.
		if p.Lock(ctx, v.Lock, v.Subject()) != nil {
			break
		}
		err := a.Reconciler.Purge(ctx, v, reconcile.PurgeEvicted)
		v.Lock.Unlock()
		if a.Report.Explain(ctx, v.Subject(), err) == nil {
			purgedBytes += usedBytes
		}
	}
	return purgedBytes
}
