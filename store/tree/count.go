package tree

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// The usage count works like this. A write first reserves the most space that it could take, which needs no system
// call. Later the file is reconciled: a stat replaces its reservations with the space that it really uses.
const (
	blockBytes          = 4096
	reconcileAfterBytes = 8 << 20
)

// Limits is what a volume may hold. Zero means no limit.
type Limits struct {
	Bytes, Inodes int64
}

// Usage is what a volume holds. Holes take no bytes, and a file with many names counts once.
type Usage struct {
	Bytes, Inodes int64
}

// meter knows a volume's usage and its limits. Unless a project quota does that, it counts the usage and enforces the
// limits.
type meter struct {
	status   *status
	location *rootLocation
	nodes    *nodeTable

	lazyBlockCount bool // [Options.LazyBlockCount].
	limits         atomic.Pointer[Limits]
	counter        *counter // Nil if a project quota enforces the limits.
}

// counter is the running usage count of a tree that enforces its own limits. A nil counter counts nothing.
type counter struct {
	bytes        atomic.Int64 // Includes reservations.
	inodes       atomic.Int64
	unreconciled atomic.Int64 // The part of bytes that was reserved by writes that have ended.
	exact        atomic.Bool  // The count comes from a usage scan or a clean close.
	refused      atomic.Bool  // A change was refused since the last usage scan began.

	measuring sync.Mutex // Allows one usage scan at a time.

	saving sync.Mutex // Guards the rest.
	record Record
	saved  savedUsage
}

func (c *counter) add(u Usage) {
	if c != nil {
		c.bytes.Add(u.Bytes)
		c.inodes.Add(u.Inodes)
	}
}

func (c *counter) load() Usage { return Usage{Bytes: c.bytes.Load(), Inodes: c.inodes.Load()} }

// refuse returns the error for a full volume. It also requests a usage scan, so that a count which has drifted upward
// does not keep the volume full for long.
func (c *counter) refuse() error {
	c.refused.Store(true)
	return unix.ENOSPC
}

// charge is one file's share of the usage count.
type charge struct {
	chargeLoaded atomic.Bool // Charged is valid. It is loaded before the file's first change.

	chargeMu  sync.Mutex // Serialises the reconciliations of this file.
	charged   atomic.Int64
	reserved  atomic.Int64
	estimated atomic.Bool // Charged is more than st_blocks showed, because of unflushed writes.

	// With a lazy block count, these are the total that writes have reserved, and the part of that total which
	// completed syncs have covered.
	writtenBytes, flushedBytes atomic.Int64
}

// chargeOf returns the bytes that a file counts for. It leaves out blocks past the end of the file, which XFS
// preallocates speculatively and frees on its own.
func chargeOf(st *unix.Statx_t) int64 {
	used := st.Blocks * statBlockBytes
	if typeOf(st) == Regular {
		used = min(used, roundUp(st.Size))
	}
	return int64(used)
}

func roundUp(bytes uint64) uint64 { return (bytes + blockBytes - 1) &^ (blockBytes - 1) }

// SetLimits changes the limits at once. A limit below the current usage stops all growth. It does not block.
func (t *Tree) SetLimits(limits Limits) { t.files.meter.limits.Store(&limits) }

// loadCharge reads how much space the file uses before its first change.
func (n *node) loadCharge() error {
	if n.files.meter.counter == nil || n.chargeLoaded.Load() {
		return nil
	}
	n.chargeMu.Lock()
	defer n.chargeMu.Unlock()
	if n.chargeLoaded.Load() {
		return nil
	}
	var st unix.Statx_t
	if err := statSize(n.fd, &st); err != nil {
		return err
	}
	n.charged.Store(chargeOf(&st))
	n.chargeLoaded.Store(true)
	return nil
}

// reconcile replaces the file's reservations in the count with the space that the file uses now. If the stat fails, the
// count stays as it is.
func (n *node) reconcile() {
	if !n.chargeLoaded.Load() {
		return
	}
	n.chargeMu.Lock()
	defer n.chargeMu.Unlock()
	// These are read before the stat, so that a write or a sync that ends meanwhile is never missed.
	reserved, flushed := n.reserved.Load(), n.flushedBytes.Load()
	unflushed := n.writtenBytes.Load() - flushed
	var st unix.Statx_t
	if statSize(n.fd, &st) != nil {
		return
	}
	// Assume that each unflushed write has filled a hole, as far as the file has holes.
	has := chargeOf(&st)
	estimate := int64(min(uint64(unflushed), roundUp(st.Size)-uint64(has)))
	has += estimate
	n.estimated.Store(estimate > 0)
	n.reserved.Add(-reserved)
	n.files.meter.counter.bytes.Add(has - n.charged.Swap(has) - reserved)
	n.files.meter.counter.unreconciled.Add(-reserved)
}

func (m *meter) reconcileAll() {
	if m.counter.unreconciled.Load() == 0 {
		return
	}
	m.nodes.each(func(n *node) {
		if n.reserved.Load() != 0 {
			n.reconcile()
		}
	})
}

// syncEstimated syncs the files whose charge is an estimate. It precedes a refusal, because an estimate also
// counts overwrites, which take no space.
func (m *meter) syncEstimated() {
	if !m.lazyBlockCount {
		return
	}
	m.nodes.each(func(n *node) {
		if n.estimated.Load() {
			_ = n.sync(false) // A failure changes the verifier, which tells that file's writer.
		}
	})
}

// unchargeLocked is called when a node's last reference is released. If the file has been deleted, it takes the file
// out of the count.
func (n *node) unchargeLocked() {
	if !n.chargeLoaded.Load() {
		return
	}
	reserved := n.reserved.Load()
	n.files.meter.counter.unreconciled.Add(-reserved)
	if n.unlinked.Load() {
		n.files.meter.counter.add(Usage{Bytes: -n.charged.Load() - reserved, Inodes: -1})
	}
}

// addWithinLimit adds amount to figure and reports true, unless the sum would exceed limit.
func addWithinLimit(figure *atomic.Int64, amount, limit int64) bool {
	for {
		old := figure.Load()
		if limit > 0 && amount > limit-old {
			return false
		}
		if figure.CompareAndSwap(old, old+amount) {
			return true
		}
	}
}

// reserve reserves the space that writing a range of the file could take. The caller must pass the returned amount to
// finishWrite.
func (f *File) reserve(offset, length int64) (int64, error) {
	m := &f.node.files.meter
	if m.counter == nil {
		return 0, nil
	}
	const maxSpanBytes = 1 << 60 // Keeps the sums from overflowing.
	start := offset &^ (blockBytes - 1)
	span := int64(min(roundUp(uint64(offset+length-start)), maxSpanBytes))
	limit := m.limits.Load().Bytes
	if addWithinLimit(&m.counter.bytes, span, limit) {
		return span, nil
	}
	needed, err := f.unallocated(start, span)
	if err != nil || needed == 0 {
		return 0, err // Overwriting works even in a volume that is over its size.
	}
	if m.reconcileAll(); addWithinLimit(&m.counter.bytes, needed, limit) {
		return needed, nil
	}
	if m.syncEstimated(); addWithinLimit(&m.counter.bytes, needed, limit) {
		return needed, nil
	}
	return 0, m.counter.refuse()
}

// unallocated returns the most that a range of whole blocks could add to the file's charge.
func (f *File) unallocated(start, span int64) (int64, error) {
	var st unix.Statx_t
	if err := statSize(f.fd, &st); err != nil {
		return 0, err
	}
	size := int64(min(roundUp(st.Size), 1<<63-blockBytes))
	inside := min(max(size-start, 0), span)
	// lseek reports preallocated space as a hole. So limit the holes to the difference between the file's size and its
	// allocated space.
	holes := min(inside, size-chargeOf(&st))
	if holes > 0 && f.node.files.capabilities.SeekHole {
		if hole, err := unix.Seek(f.fd, start, unix.SEEK_HOLE); err == nil {
			holes = min(holes, max(inside-int64(roundUp(uint64(hole-start))), 0))
		}
	}
	return holes + span - inside, nil
}

// finishWrite records that a write has ended. Its reservation stays in the count until the file is reconciled.
func (n *node) finishWrite(reserved int64) {
	if reserved == 0 {
		return
	}
	if n.files.meter.lazyBlockCount {
		n.writtenBytes.Add(reserved)
	}
	n.files.meter.counter.unreconciled.Add(reserved)
	if n.reserved.Add(reserved) >= reconcileAfterBytes {
		n.reconcile()
	}
}

// requireSpace returns ENOSPC if the volume is full. It precedes each new name, since directories take space too.
func (m *meter) requireSpace() error {
	limit := m.limits.Load().Bytes
	if m.counter == nil || limit == 0 || m.counter.bytes.Load() < limit {
		return nil
	}
	m.reconcileAll()
	if m.syncEstimated(); m.counter.bytes.Load() >= limit {
		return m.counter.refuse()
	}
	return nil
}

func (m *meter) reserveInode() error {
	if err := m.requireSpace(); err != nil {
		return err
	}
	if m.counter != nil && !addWithinLimit(&m.counter.inodes, 1, m.limits.Load().Inodes) {
		return m.counter.refuse()
	}
	return nil
}
