package tree

import (
	"hash/crc32"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// NFS clients keep their cache for as long as a file's change attribute stays the same. The ctime alone can't serve
// as that attribute, because two changes can fall within one tick of the filesystem's clock, which on Lustre is a
// whole second. So the attribute has two kinds of value:
//
//   - While the ctime is recent, each state of the file gets a stamp from the server's own clock. The stamp is
//     remembered until the file changes again, or until another file takes its slot in the table.
//   - Once the ctime's tick is certainly over, the ctime identifies one state. The value is then the end of that
//     tick. It is later than all of the tick's stamps, needs no memory, and stays the same across restarts.
const (
	coarseTick = 2 * time.Second
	fineTick   = 100 * time.Millisecond // Well above the kernel's jiffy.
	stampSlots = 65521                  // A prime, since inode numbers come in strides.
)

// changeLog is shared by all trees, so that its memory does not grow with the number of volumes.
var changeLog changeTable

// bootOffset shifts every change attribute after a reboot, because a power cut can keep a write but lose the update of
// the ctime.
var bootOffset = sync.OnceValue(func() time.Duration {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Hidden in some sandboxes; then there is no offset.
	return time.Duration(crc32.ChecksumIEEE(id)) % time.Millisecond
})

type fileKey struct{ device, ino uint64 }

func (k fileKey) slot() uint64 { return (k.ino + k.device<<20) % stampSlots }

type changeTable struct {
	sequence  atomic.Uint64             // Counts changes.
	changedAt [stampSlots]atomic.Uint64 // The value of sequence at the last change of any file in the slot.

	mu        sync.Mutex // Guards the rest.
	lastStamp int64
	stamps    [stampSlots]stamp
}

type stamp struct {
	file     fileKey
	ctime    int64
	sequence uint64 // The table's sequence before the stat for which this stamp was made.
	value    int64
}

// statStart is a point in time just before a stat. Every change that ended earlier shows in that stat.
type statStart struct {
	sequence uint64
	unixNano int64
}

func (c *changeTable) now() statStart { return statStart{c.sequence.Load(), time.Now().UnixNano()} }

// note records that a change of a file has ended.
func (c *changeTable) note(file fileKey) {
	sequence, slot := c.sequence.Add(1), &c.changedAt[file.slot()]
	for old := slot.Load(); old < sequence && !slot.CompareAndSwap(old, sequence); {
		old = slot.Load()
	}
}

// changedSince reports whether a change of the file may have ended after then.
func (c *changeTable) changedSince(file fileKey, then statStart) bool {
	return c.changedAt[file.slot()].Load() > then.sequence
}

func (n *node) noteChange() { changeLog.note(fileKey{n.files.location.device, n.ino}) }

// attribute returns the change attribute for a stat that started after began. In a volume with outside writers a stamp
// is never reused, because the table does not see other programs' changes.
func (c *changeTable) attribute(file fileKey, ctime time.Time, outsideWriters bool, began statStart) uint64 {
	tick := coarseTick
	if outsideWriters && ctime.Nanosecond() != 0 {
		tick = fineTick
	}
	tickEnd := ctime.Add(tick + bootOffset()).UnixNano()

	c.mu.Lock()
	defer c.mu.Unlock()
	known := &c.stamps[file.slot()]
	unchanged := min(known.sequence, began.sequence) >= c.changedAt[file.slot()].Load()
	if !outsideWriters && unchanged && known.file == file && known.ctime == ctime.UnixNano() {
		return uint64(known.value)
	}
	if began.unixNano > tickEnd {
		return uint64(tickEnd)
	}
	c.lastStamp = max(c.lastStamp+1, began.unixNano)
	*known = stamp{file: file, ctime: ctime.UnixNano(), sequence: began.sequence, value: c.lastStamp}
	return uint64(known.value)
}
