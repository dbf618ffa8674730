package capacity

import (
	"context"
	"time"

	"stowage.dev/stowage/store"
)

const (
	// freeingTime is how long the space of deleted data may take to show as free. Lustre takes about 5 s, and XFS,
	// btrfs and ZFS free space in the background too.
	freeingTime = 30 * time.Second
	// blockedFreeingTime replaces freeingTime while a write is blocked, since another program may have taken the space.
	blockedFreeingTime = 10 * time.Second
	// maxWriteWait stays below the 30 s after which a SCSI initiator aborts a command.
	maxWriteWait = 15 * time.Second
)

// writeOverhead is what a write may need besides its data: metadata, and the allocator's own reserve.
var writeOverhead = Amount{Bytes: 2 << 20, Inodes: 8}

// freeing tracks space that has been given up and does not show as free yet, so that no more is evicted for it.
type freeing struct {
	level      Amount // What levelLocked will return once all of it shows.
	expectedAt time.Time
	removedAt  time.Time // When an item with data was last removed.
}

// levelLocked returns a sum that rises when deleted data comes free, and that volumes' writes do not change.
func (l *Ledger) levelLocked() Amount {
	return l.fs.free().plus(l.totals.exclusive).plus(Amount{Bytes: l.totals.snapshotBytes})
}

// awaitedLocked returns how much is still expected to come free by itself.
func (l *Ledger) awaitedLocked() Amount {
	f := &l.freeing
	awaited := worthEvicting(f.level.over(l.levelLocked()))
	age := time.Since(f.expectedAt)
	if awaited.isZero() || age >= freeingTime || age >= blockedFreeingTime && len(l.waiters) > 0 {
		f.level, awaited = Amount{}, Amount{}
	}
	return awaited
}

func (l *Ledger) expectFreedLocked(amount Amount) {
	if amount = worthEvicting(amount); !amount.isZero() {
		unread := l.fs.free().over(l.free) // Allocated since the filesystem was read.
		level := l.levelLocked().minus(unread).plus(l.awaitedLocked()).plus(amount)
		l.freeing.level, l.freeing.expectedAt = level, time.Now()
	}
}

// shortLocked returns how much more must come free for copies of this size, for the blocked writes, and for the
// margin. The margin is no larger than what the volumes may still write: on a large filesystem that others have
// filled, anything more would be no reason to destroy data.
func (l *Ledger) shortLocked(copying, reserved Amount) Amount {
	wanted := l.fs.percent(marginPercent).atMost(reserved)
	for need := range l.waiters {
		// A write that would fail even with the trash gone is no reason to purge it.
		if need.over(l.fs.free().plus(l.awaitedLocked()).plus(l.mayFreeLocked())).isZero() {
			wanted = wanted.atLeast(*need)
		}
	}
	if !copying.isZero() {
		wanted = wanted.atLeast(writeOverhead).plus(copying)
	}
	return wanted.over(l.fs.free().plus(l.awaitedLocked()))
}

// relieves reports whether freeing an amount helps against a shortage.
func relieves(freed, short Amount) bool { return !freed.atMost(short).isZero() }

// shouldEvict reports whether the pool is short of something that the trash may hold.
func (l *Ledger) shouldEvict(copying Amount) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return relieves(l.mayFreeLocked(), l.shortLocked(copying, l.totals.reserved()))
}

// mayFreeLocked is evictableLocked, but allows for what a scan may find.
func (l *Ledger) mayFreeLocked() Amount {
	evictable := l.evictableLocked()
	if l.sharing.stale || l.sharing.running != nil {
		evictable.Bytes = max(evictable.Bytes, l.totals.trashUsedBytes)
	}
	return evictable
}

// evict purges deleted volumes, oldest first, until the pool is no longer short. It skips those that would not help.
func (l *Ledger) evict(ctx context.Context, copying Amount) {
	if !l.shouldEvict(copying) {
		return
	}
	select {
	case l.evicting <- struct{}{}:
		defer func() { <-l.evicting }()
	case <-ctx.Done():
		return
	}
	policy, tried := routineScan, map[*entry]bool{}
	if !copying.isZero() {
		policy = urgentScan
	}
	// A purge cannot be undone, so each one is decided on fresh figures.
	for ; l.shouldEvict(copying) && l.refresh(ctx, policy) == nil; policy = urgentScan {
		l.mu.Lock()
		e := l.oldestHelpfulLocked(l.shortLocked(copying, l.totals.reserved()), tried)
		if e == nil {
			l.mu.Unlock()
			return
		}
		id := e.ID
		l.mu.Unlock()
		tried[e] = true
		l.storage.Evict(ctx, id)
		// Read the free space now. If another program used the freed space before we saw it, the ledger would go on
		// waiting for that space to appear.
		_ = l.readFilesystem()
	}
}

func (l *Ledger) oldestHelpfulLocked(short Amount, tried map[*entry]bool) *entry {
	var oldest *entry
	for _, e := range l.entries {
		if !e.inTrash() || tried[e] || oldest != nil && !e.DeletedAt.Before(oldest.DeletedAt) {
			continue
		}
		if relieves(worthEvicting(l.exclusiveLocked(e)), short) || e.sharesInTrash && short.Bytes > 0 {
			oldest = e
		}
	}
	return oldest
}

// MakeSpace evicts what the copies under way need, and waits for that space to show. Call it just before the data is
// copied, when nothing can refuse the request any more. If space is still short, the copy will report that.
func (r *Reservation) MakeSpace(ctx context.Context) {
	l := r.ledger
	for !r.request.Copy.isZero() && ctx.Err() == nil && l.readFilesystem() == nil {
		l.mu.Lock()
		copying := l.totals.copying
		l.mu.Unlock()
		l.evict(ctx, copying)
		l.mu.Lock()
		waiting := relieves(l.awaitedLocked(), copying.over(l.fs.free()))
		l.mu.Unlock()
		if !waiting {
			return
		}
		time.Sleep(retryPause)
	}
}

// WaitForSpace is called when a write of some bytes to a volume has found the filesystem full. If the trash has what
// the write needs, WaitForSpace blocks while [Ledger.Run] evicts it. It reports whether it waited and space came free.
func (l *Ledger) WaitForSpace(volume store.ID, bytes int64) bool {
	need := writeOverhead
	l.mu.Lock()
	e := l.entries[volume]
	// XFS reports a volume that is over its quota in the same way, and an eviction would not help that one.
	if e != nil && bytes <= e.limit().over(l.exclusiveLocked(e)).Bytes {
		need.Bytes += bytes
	}
	l.waiters[&need] = struct{}{}
	scannedAt := l.passes + 2 // By then a whole pass has looked at what the trash shares.
	l.mu.Unlock()
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.waiters, &need)
	}()

	deadline := time.Now().Add(maxWriteWait)
	for waited := false; time.Now().Before(deadline) && l.readFilesystem() == nil; waited = true {
		l.mu.Lock()
		short := need.over(l.fs.free())
		evictable := l.evictableLocked()
		if l.passes < scannedAt {
			evictable = l.mayFreeLocked()
		}
		hopeful := short.over(evictable.plus(l.awaitedLocked())).isZero() || len(l.evicting) > 0
		l.mu.Unlock()
		if short.isZero() || !hopeful {
			return waited && short.isZero()
		}
		select {
		case l.wake <- struct{}{}:
		default:
		}
		time.Sleep(retryPause)
	}
	return false
}

// DeleteIsFinal reports whether a volume would be evicted at once if it were moved to the trash now.
func (l *Ledger) DeleteIsFinal(volume store.ID) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.entries[volume]
	if e == nil || e.Kind != Volume {
		return false
	}
	own := l.totalsOfLocked(e)
	short := l.shortLocked(Amount{}, l.totals.reserved().minus(own.reserved()))
	return relieves(worthEvicting(l.exclusiveLocked(e)), short.over(l.evictableLocked()))
}
