package tree

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A write first reserves the most that it could take, which needs no system call. The file is settled
// later, by a stat that replaces its reservations with what it really has.
const (
	blockBytes       = 4096
	settleAfterBytes = 8 << 20
)

// Limits is what a volume may hold. Zero means no limit.
type Limits struct {
	Bytes, Inodes int64
}

// Usage is what a volume holds. Holes take no bytes, and a file with many names counts once.
type Usage struct {
	Bytes, Inodes int64
}

// counter is the running count of a tree that holds its own limits. A nil one counts nothing.
type counter struct {
	bytes     atomic.Int64 // With reservations.
	inodes    atomic.Int64
	unsettled atomic.Int64 // The part of bytes that writes which have ended reserved.
	exact     atomic.Bool  // It comes from a measurement or a clean close, and not from before a crash.
	refused   atomic.Bool  // It has refused a change since the last measurement began.

	measuring sync.Mutex // Held by the one measurement that may run.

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

// refuse also asks for a measurement, so that no drift keeps a volume full for long.
func (c *counter) refuse() error {
	c.refused.Store(true)
	return unix.ENOSPC
}

// charge is a node's part of the count.
type charge struct {
	tracked atomic.Bool // The node has been changed, so charged is known.

	chargeMu  sync.Mutex // Held to change the rest.
	charged   atomic.Int64
	reserved  atomic.Int64
	estimated atomic.Bool // Charged is more than st_blocks showed, because of unflushed writes.

	// With a lazy block count, these are the total that writes have reserved, and the part of that total which
	// completed syncs have covered.
	writtenBytes, flushedBytes atomic.Int64
}

// chargeOf leaves out the blocks past a file's end, which XFS takes on speculation and gives back unasked.
func chargeOf(st *unix.Statx_t) int64 {
	used := st.Blocks * statBlockBytes
	if typeOf(st) == Regular {
		used = min(used, roundUp(st.Size))
	}
	return int64(used)
}

func roundUp(bytes uint64) uint64 { return (bytes + blockBytes - 1) &^ (blockBytes - 1) }

// SetLimits changes the limits at once. Below what is used, it stops all growth. It does not block.
func (t *Tree) SetLimits(limits Limits) { t.limits.Store(&limits) }

// track learns what the node has before its first change.
func (n *node) track() error {
	if n.tree.counter == nil || n.tracked.Load() {
		return nil
	}
	n.chargeMu.Lock()
	defer n.chargeMu.Unlock()
	if n.tracked.Load() {
		return nil
	}
	var st unix.Statx_t
	if err := statRoom(n.fd, &st); err != nil {
		return err
	}
	n.charged.Store(chargeOf(&st))
	n.tracked.Store(true)
	return nil
}

// settle brings the count in line with what the node has now. If it can't tell, the count stays.
func (n *node) settle() {
	if !n.tracked.Load() {
		return
	}
	n.chargeMu.Lock()
	defer n.chargeMu.Unlock()
	// These are read before the stat, so that a write or a sync that ends meanwhile is never missed.
	reserved, flushed := n.reserved.Load(), n.flushedBytes.Load()
	unflushed := n.writtenBytes.Load() - flushed
	var st unix.Statx_t
	if statRoom(n.fd, &st) != nil {
		return
	}
	// Assume that each unflushed write has filled a hole, as far as the file has holes.
	has := chargeOf(&st)
	estimate := int64(min(uint64(unflushed), roundUp(st.Size)-uint64(has)))
	has += estimate
	n.estimated.Store(estimate > 0)
	n.reserved.Add(-reserved)
	n.tree.counter.bytes.Add(has - n.charged.Swap(has) - reserved)
	n.tree.counter.unsettled.Add(-reserved)
}

func (t *Tree) settleAll() {
	if t.counter.unsettled.Load() == 0 {
		return
	}
	t.eachNode(func(n *node) {
		if n.reserved.Load() != 0 {
			n.settle()
		}
	})
}

// syncEstimated syncs the files whose charge is an estimate. It precedes a refusal, because an estimate also
// counts overwrites, which take no space.
func (t *Tree) syncEstimated() {
	if !t.lazyBlockCount {
		return
	}
	t.eachNode(func(n *node) {
		if n.estimated.Load() {
			_ = n.sync(false) // A failure changes the verifier, which tells that file's writer.
		}
	})
}

// refundLocked frees the room of a deleted file, as its last user lets go.
func (n *node) refundLocked() {
	if !n.tracked.Load() {
		return
	}
	reserved := n.reserved.Load()
	n.tree.counter.unsettled.Add(-reserved)
	if n.unlinked.Load() {
		n.tree.counter.add(Usage{Bytes: -n.charged.Load() - reserved, Inodes: -1})
	}
}

// take adds to one of a counter's figures, unless that would pass limit.
func take(figure *atomic.Int64, amount, limit int64) bool {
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

// reserve takes room for filling a range of the file. The caller must pass the amount to spend.
func (f *File) reserve(offset, length int64) (int64, error) {
	t := f.node.tree
	if t.counter == nil {
		return 0, nil
	}
	const beyondAnyDisk = 1 << 60 // Keeps the sums from overflowing.
	start := offset &^ (blockBytes - 1)
	span := int64(min(roundUp(uint64(offset+length-start)), beyondAnyDisk))
	limit := t.limits.Load().Bytes
	if take(&t.counter.bytes, span, limit) {
		return span, nil
	}
	needed, err := f.unallocated(start, span)
	if err != nil || needed == 0 {
		return 0, err // Overwriting works even in a volume that is past its size.
	}
	if t.settleAll(); take(&t.counter.bytes, needed, limit) {
		return needed, nil
	}
	if t.syncEstimated(); take(&t.counter.bytes, needed, limit) {
		return needed, nil
	}
	return 0, t.counter.refuse()
}

// unallocated returns the most that a range of whole blocks could add to the file's charge.
func (f *File) unallocated(start, span int64) (int64, error) {
	var st unix.Statx_t
	if err := statRoom(f.fd, &st); err != nil {
		return 0, err
	}
	size := int64(min(roundUp(st.Size), 1<<63-blockBytes))
	inside := min(max(size-start, 0), span)
	// Room from Allocate looks like a hole to lseek, so the holes can be no more than the file lacks in all.
	holes := min(inside, size-chargeOf(&st))
	if holes > 0 && f.node.tree.abilities.SeekHole {
		if hole, err := unix.Seek(f.fd, start, unix.SEEK_HOLE); err == nil {
			holes = min(holes, max(inside-int64(roundUp(uint64(hole-start))), 0))
		}
	}
	return holes + span - inside, nil
}

// spend records that the write which reserved some room has ended.
func (n *node) spend(reserved int64) {
	if reserved == 0 {
		return
	}
	if n.tree.lazyBlockCount {
		n.writtenBytes.Add(reserved)
	}
	n.tree.counter.unsettled.Add(reserved)
	if n.reserved.Add(reserved) >= settleAfterBytes {
		n.settle()
	}
}

// needRoom refuses a new name in a volume that is full, since directories take room too.
func (t *Tree) needRoom() error {
	limit := t.limits.Load().Bytes
	if t.counter == nil || limit == 0 || t.counter.bytes.Load() < limit {
		return nil
	}
	t.settleAll()
	if t.syncEstimated(); t.counter.bytes.Load() >= limit {
		return t.counter.refuse()
	}
	return nil
}

func (t *Tree) reserveInode() error {
	if err := t.needRoom(); err != nil {
		return err
	}
	if t.counter != nil && !take(&t.counter.inodes, 1, t.limits.Load().Inodes) {
		return t.counter.refuse()
	}
	return nil
}
