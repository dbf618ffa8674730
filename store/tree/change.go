package tree

import (
	"hash/crc32"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// The change attribute can't be the ctime, because two changes can fall into one tick of the
// filesystem's clock: a whole second on Lustre. So there are two kinds of value:
//
//   - While the ctime is recent, each state of a file gets a stamp from the server's own clock, which is
//     remembered until the file changes again or another takes its slot.
//   - Once its tick is surely over, the ctime does name one state. The value is then the end of that
//     tick, which is later than all its stamps, and needs no memory: it holds across restarts.
const (
	coarseTick = 2 * time.Second
	fineTick   = 100 * time.Millisecond // Well above the kernel's jiffy.
	stampSlots = 65521                  // A prime, since inode numbers come in strides.
)

// changeLog serves all trees, so that its size does not grow with their number.
var changeLog changeTable

// bootOffset moves every value after a reboot, since a power cut can keep a write and lose its ctime.
var bootOffset = sync.OnceValue(func() time.Duration {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Hidden in some sandboxes; then there is no offset.
	return time.Duration(crc32.ChecksumIEEE(id)) % time.Millisecond
})

type fileKey struct{ device, ino uint64 }

func (k fileKey) slot() uint64 { return (k.ino + k.device<<20) % stampSlots }

type changeTable struct {
	sequence  atomic.Uint64             // Counts changes.
	changedAt [stampSlots]atomic.Uint64 // The sequence at the last change of any file of the slot.

	mu        sync.Mutex // Guards the rest.
	lastStamp int64
	stamps    [stampSlots]stamp
}

type stamp struct {
	file     fileKey
	ctime    int64
	sequence uint64 // No later than the stat that it was made for.
	value    int64
}

// moment is a time before a stat. A change that ended earlier shows in that stat.
type moment struct {
	sequence uint64
	unixNano int64
}

func (c *changeTable) now() moment { return moment{c.sequence.Load(), time.Now().UnixNano()} }

// note records that a change of a file has ended.
func (c *changeTable) note(file fileKey) {
	sequence, slot := c.sequence.Add(1), &c.changedAt[file.slot()]
	for old := slot.Load(); old < sequence && !slot.CompareAndSwap(old, sequence); {
		old = slot.Load()
	}
}

// changedSince reports whether a change of the file may have ended since then.
func (c *changeTable) changedSince(file fileKey, then moment) bool {
	return c.changedAt[file.slot()].Load() > then.sequence
}

func (n *node) noteChange() { changeLog.note(fileKey{n.tree.place.device, n.ino}) }

// attribute returns the change attribute for a stat made after began. If others write to the file's
// volume, no stamp can be trusted twice.
func (c *changeTable) attribute(file fileKey, ctime time.Time, shared bool, began moment) uint64 {
	tick := coarseTick
	if shared && ctime.Nanosecond() != 0 {
		tick = fineTick
	}
	settled := ctime.Add(tick + bootOffset()).UnixNano()

	c.mu.Lock()
	defer c.mu.Unlock()
	known := &c.stamps[file.slot()]
	unchanged := min(known.sequence, began.sequence) >= c.changedAt[file.slot()].Load()
	if !shared && unchanged && known.file == file && known.ctime == ctime.UnixNano() {
		return uint64(known.value)
	}
	if began.unixNano > settled {
		return uint64(settled)
	}
	c.lastStamp = max(c.lastStamp+1, began.unixNano)
	*known = stamp{file: file, ctime: ctime.UnixNano(), sequence: began.sequence, value: c.lastStamp}
	return uint64(known.value)
}
