package capacity

import (
	"context"
	"math"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
)

const (
	// marginPercent of a filesystem is never provisioned. This margin is for the filesystem's and Stowage's own
	// metadata, and the writes that arrive while the trash is being purged.
	marginPercent = 5
	// inodeMarginPercent is the part of the margin that may be spent on inodes, where they take free space.
	inodeMarginPercent = 4

	// Deleted data is not destroyed for less than this. Even an empty volume has a few blocks and inodes.
	minEvictionBytes  = 256 << 10
	minEvictionInodes = 16

	// unlimited stands for the inodes of a filesystem that does not count them. Sums of it do not overflow.
	unlimited = math.MaxInt64 / 4
)

// Ledger accounts for one pool. It is safe for concurrent use. Apart from Run and WaitForSpace, the methods that
// take no context use only memory, and may be called with any lock held.
type Ledger struct {
	life     context.Context
	pool     string
	storage  Storage
	onAlert  func(Alert)
	wake     chan struct{} // Has Run do a pass now.
	evicting chan struct{} // A semaphore. Two evictions at once would each free all that is needed.

	mu         sync.Mutex // Guards the rest. No I/O is done under it.
	overcommit float64
	entries    map[store.ID]*entry
	totals     totals
	copies     int        // The reservations that copy or share data.
	fs         Filesystem // As last read.
	// free is a lower bound of the free space that matches the entries' usage. Only a refresh raises it: space that
	// a volume has just freed must not count both as free and as the volume's.
	free     Amount
	consumed Amount // The sum of all that consumeLocked has taken from free.
	freeing  freeing
	waiters  map[*Amount]struct{} // What each blocked write needs.
	passes   uint64               // How many times Maintain has ended.
	sharing  sharingState
	alerts   alertState
}

// New returns an empty Ledger. Its background work ends with life.
func New(life context.Context, config Config) *Ledger {
	return &Ledger{
		life: life, pool: config.Pool, storage: config.Storage, onAlert: config.OnAlert, overcommit: 1,
		wake: make(chan struct{}, 1), evicting: make(chan struct{}, 1),
		entries: map[store.ID]*entry{}, waiters: map[*Amount]struct{}{},
		alerts: alertState{volumes: map[store.ID]Alert{}},
	}
}

// entry is an item, or a volume that has a reservation and no item yet.
type entry struct {
	Item
	listed        bool   // Put has been called.
	reservedLimit Amount // The limit that a reservation has been granted, until it is released.

	// These matter only if the item may share blocks.
	exclusiveBytes int64 // A lower bound, which a scan corrects.
	sharedInodes   int64 // Its files that have a hard link in another item, as of the last scan.
	// sharedPartBytes is an equal part of the blocks that a snapshot and its siblings share with no volume.
	sharedPartBytes int64
	scanned         bool   // exclusiveBytes has been exact since the last copy, and has followed each change.
	copies          int    // Copies under way that share its blocks. Until they end, no block counts as exclusive.
	generation      uint64 // Raised by each such copy, which outdates a scan that is running.
	sharesInTrash   bool   // It has blocks that only other deleted volumes share.
}

// totals are sums over the entries and the reservations. They follow each change, so no request has to add them up.
type totals struct {
	provisioned    Amount // The volumes' limits.
	exclusive      Amount // The part of those limits that the volumes' exclusive blocks already fill.
	evictable      Amount // What purging deleted volumes would free, each on its own.
	trashBytes     int64  // The exclusive bytes of the trash, with those that are not worth an eviction.
	trashUsedBytes int64  // The bytes of the trash, shared or not.
	snapshotBytes  int64  // The exclusive bytes of the snapshots.
	copying        Amount // What the copies under way will write.
	copyingExtra   Amount // The part of that which no volume's limit covers.
}

func (t *totals) add(other totals) {
	t.provisioned, t.exclusive = t.provisioned.plus(other.provisioned), t.exclusive.plus(other.exclusive)
	t.evictable = t.evictable.plus(other.evictable)
	t.trashBytes += other.trashBytes
	t.trashUsedBytes += other.trashUsedBytes
	t.snapshotBytes += other.snapshotBytes
}

func (t *totals) subtract(other totals) {
	t.provisioned, t.exclusive = t.provisioned.minus(other.provisioned), t.exclusive.minus(other.exclusive)
	t.evictable = t.evictable.minus(other.evictable)
	t.trashBytes -= other.trashBytes
	t.trashUsedBytes -= other.trashUsedBytes
	t.snapshotBytes -= other.snapshotBytes
}

// reserved returns what the volumes may still allocate.
func (t *totals) reserved() Amount { return t.provisioned.minus(t.exclusive) }

// limit returns what is provisioned for the entry.
func (e *entry) limit() Amount {
	if e.Kind == Volume {
		return e.Limit.atLeast(e.reservedLimit)
	}
	return e.reservedLimit
}

// inTrash is false for a deleted volume as soon as its undelete has been admitted.
func (e *entry) inTrash() bool { return e.Kind == Trashed && e.reservedLimit.isZero() }

func (l *Ledger) mayShareLocked(e *entry) bool { return l.fs.Reflinks || e.HardLinked }

// exclusiveLocked returns what removing the item would free, or less.
func (l *Ledger) exclusiveLocked(e *entry) Amount {
	switch {
	case e.copies > 0:
		return Amount{Inodes: e.Used.Inodes}
	case l.mayShareLocked(e):
		return Amount{e.exclusiveBytes, max(0, e.Used.Inodes-e.sharedInodes)}
	}
	return e.Used
}

// worthEvicting returns the part of freed that justifies an eviction.
func worthEvicting(freed Amount) Amount {
	if freed.Bytes < minEvictionBytes {
		freed.Bytes = 0
	}
	if freed.Inodes < minEvictionInodes {
		freed.Inodes = 0
	}
	return freed
}

// totalsOfLocked returns what the entry adds to the totals.
func (l *Ledger) totalsOfLocked(e *entry) totals {
	exclusive := l.exclusiveLocked(e)
	switch {
	case e.inTrash():
		return totals{evictable: worthEvicting(exclusive), trashBytes: exclusive.Bytes, trashUsedBytes: e.Used.Bytes}
	case e.Kind == Snapshot:
		return totals{snapshotBytes: exclusive.Bytes}
	}
	return totals{provisioned: e.limit(), exclusive: exclusive.atMost(e.limit())}
}

// changeLocked applies a change to an entry, and keeps the totals right.
func (l *Ledger) changeLocked(e *entry, change func()) {
	l.totals.subtract(l.totalsOfLocked(e))
	change()
	l.totals.add(l.totalsOfLocked(e))
}

// remeasureLocked is changeLocked for a new measurement. Blocks that the item has gained came out of the free space.
func (l *Ledger) remeasureLocked(e *entry, change func()) {
	before := l.exclusiveLocked(e)
	l.changeLocked(e, change)
	if e.Kind != External {
		l.consumeLocked(l.exclusiveLocked(e).over(before))
	}
}

// consumeLocked notes that space may have been allocated since the filesystem was last read.
func (l *Ledger) consumeLocked(amount Amount) {
	l.free, l.consumed = l.free.minus(amount), l.consumed.plus(amount)
}

func (l *Ledger) entryLocked(id store.ID) *entry {
	e := l.entries[id]
	if e == nil {
		e = &entry{Item: Item{ID: id}}
		l.entries[id] = e
	}
	return e
}

// Put adds an item, or replaces what is known about it. It is never refused.
func (l *Ledger) Put(item Item) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.entryLocked(item.ID)
	if e.Kind != item.Kind {
		l.sharing.regroup(e)
	}
	if e.Kind != Removing && item.Kind == Removing {
		defer l.expectFreedLocked(l.exclusiveLocked(e))
	}
	l.remeasureLocked(e, func() {
		// The new blocks of an image are its own. Those of a file volume need a scan, since clients can reflink
		// one of its files to another.
		if growth := item.Used.Bytes - e.Used.Bytes; growth < 0 || e.scanned && item.Used.Inodes == 0 {
			e.exclusiveBytes = max(0, e.exclusiveBytes+growth)
		}
		e.Item, e.listed = item, true
	})
	l.sharing.stale = l.sharing.stale || l.needsScanLocked(e)
	l.checkVolumeLocked(item)
}

// Remove forgets an item whose data has been deleted.
func (l *Ledger) Remove(id store.ID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.entries[id]
	if e == nil {
		return
	}
	if !e.Used.isZero() {
		l.freeing.removedAt, l.freeing.expectedAt = time.Now(), time.Now()
	}
	l.sharing.regroup(e)
	// A reservation may still refer to the entry, and must find it empty.
	l.changeLocked(e, func() { *e = entry{Item: Item{ID: id, Kind: External}, generation: e.generation + 1} })
	delete(l.entries, id)
	delete(l.alerts.volumes, id)
}

// ExclusiveBytes returns what deleting an item would free. It is as old as the last scan: see
// [Ledger.RefreshSharing].
func (l *Ledger) ExclusiveBytes(id store.ID) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.entries[id]; e != nil {
		return l.exclusiveLocked(e).Bytes
	}
	return 0
}

// SnapshotBytes returns a snapshot's part of the space that only the snapshots of its volume hold. It is as old as
// [Ledger.ExclusiveBytes].
func (l *Ledger) SnapshotBytes(id store.ID) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.entries[id]; e != nil && e.Kind == Snapshot {
		return l.exclusiveLocked(e).Bytes + e.sharedPartBytes
	}
	return 0
}

func (l *Ledger) evictableLocked() Amount {
	return l.totals.evictable.plus(Amount{Bytes: l.sharing.trashBytes})
}

// free returns the free bytes and inodes.
func (fs Filesystem) free() Amount {
	if fs.TotalInodes == 0 {
		return Amount{fs.FreeBytes, unlimited}
	}
	return Amount{fs.FreeBytes, fs.FreeInodes}
}

func (fs Filesystem) percent(percent int64) Amount {
	return Amount{fs.TotalBytes / 100 * percent, fs.TotalInodes / 100 * percent}
}

// inodeBytesLocked returns the free space that the volumes' unused inodes would take.
func (l *Ledger) inodeBytesLocked() int64 {
	return scale(l.totals.reserved().Inodes, float64(l.fs.BytesPerInode)/max(1, l.overcommit))
}

// unallocatedLocked returns what is free or evictable beyond the margin. It may be negative.
func (l *Ledger) unallocatedLocked() Amount {
	margin := l.fs.percent(marginPercent)
	margin.Bytes += max(0, l.inodeBytesLocked()-l.fs.percent(inodeMarginPercent).Bytes)
	return l.free.plus(l.evictableLocked()).minus(margin)
}

// headroomLocked returns how much more could be provisioned at an overcommit. It may be negative.
func (l *Ledger) headroomLocked(overcommit float64) Amount {
	// A filesystem that cannot show which blocks are shared makes them all look exclusive.
	exclusive := l.totals.exclusive.atMost(Amount{l.fs.UsedBytes, unlimited})
	capacity := l.unallocatedLocked().plus(exclusive).minus(l.totals.copyingExtra)
	scaled := Amount{scale(capacity.Bytes, overcommit), scale(capacity.Inodes, overcommit)}
	return scaled.minus(l.totals.provisioned)
}

// availableLocked returns the limits of the largest volume that would be accepted.
func (l *Ledger) availableLocked() Amount {
	available, spare := l.headroomLocked(l.overcommit).over(Amount{}), l.unallocatedLocked()
	if spare.Bytes <= 0 {
		available.Bytes = 0
	}
	if spare.Inodes <= 0 {
		available = Amount{}
	}
	available.Bytes &^= api.BlockBytes - 1
	return available
}

func scale(n int64, factor float64) int64 {
	return int64(max(-unlimited, min(float64(n)*factor, unlimited)))
}

// Space returns the pool's figures as they were last measured.
func (l *Ledger) Space() api.Space {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.spaceLocked()
}

func (l *Ledger) spaceLocked() api.Space {
	return api.Space{
		TotalBytes: l.fs.TotalBytes, UsedBytes: l.fs.UsedBytes, FreeBytes: l.fs.FreeBytes,
		PromisedBytes:  l.totals.provisioned.Bytes,
		SnapshotBytes:  l.totals.snapshotBytes + l.sharing.snapshotBytes,
		TrashBytes:     l.totals.trashBytes + l.sharing.trashBytes,
		AvailableBytes: l.availableLocked().Bytes,
		ShortfallBytes: l.alerts.shortfall.Bytes,

		TotalInodes: l.fs.TotalInodes, FreeInodes: l.fs.FreeInodes,
		ProvisionedInodes: l.totals.provisioned.Inodes,
		ShortfallInodes:   l.alerts.shortfall.Inodes,
	}
}
