// Package capacity decides whether something fits in a pool, and which deleted volumes are purged early.
//
// Each pool has one [Ledger]. The caller tells it what the pool holds ([Ledger.Put], [Ledger.Remove]), and asks it
// before anything grows or is copied ([Ledger.Reserve]). The rules are the same for bytes and for inodes:
//
//   - A block is exclusive to an item if nothing else shares it. A volume can overwrite its exclusive blocks in
//     place, and needs a new block for every other part of its size.
//   - The pool's capacity is what its volumes could hold in all: the free space, the volumes' exclusive blocks, and
//     what purging the trash would free, minus a margin and the copies under way. Snapshots and other programs' files
//     are not in that sum, so they lower it.
//   - The volumes' sizes may add up to the capacity times the pool's overcommit. At an overcommit of 1, every
//     volume can therefore fill its size, and a copy that would end that guarantee is refused. A pool with a
//     higher overcommit guarantees nothing, and accepts any copy for which it has the blocks.
//   - The trash keeps its blocks until the free space falls below the margin, or a copy or a write needs them.
//
// Measuring takes time, so most decisions use figures that are a few seconds old. Such figures always underestimate the
// space that is available, and the Ledger measures again before it refuses or evicts anything.
//
// ledger.go keeps the totals, reserve.go admits requests, refresh.go and sharing.go measure, evict.go purges the
// trash, and alerts.go reports.
package capacity

import (
	"context"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
)

// Amount is a quantity of both resources of a filesystem.
type Amount struct {
	Bytes, Inodes int64
}

func (a Amount) plus(b Amount) Amount  { return Amount{a.Bytes + b.Bytes, a.Inodes + b.Inodes} }
func (a Amount) minus(b Amount) Amount { return Amount{a.Bytes - b.Bytes, a.Inodes - b.Inodes} }

func (a Amount) atMost(b Amount) Amount {
	return Amount{min(a.Bytes, b.Bytes), min(a.Inodes, b.Inodes)}
}

func (a Amount) atLeast(b Amount) Amount {
	return Amount{max(a.Bytes, b.Bytes), max(a.Inodes, b.Inodes)}
}

// over returns by how much a exceeds b, which is zero where it does not.
func (a Amount) over(b Amount) Amount { return a.minus(b).atLeast(Amount{}) }

func (a Amount) isZero() bool { return a == Amount{} }

// Kind says how an item counts.
type Kind uint8

// The kinds of item.
const (
	Volume   Kind = iota // Its limit is provisioned.
	Trashed              // A deleted volume, which may be evicted.
	Snapshot             // It keeps its blocks, and never grows.
	Removing             // Its data is being deleted, so its blocks are about to come free.
	External             // An adopted path, which counts as other programs' files do.
)

// Item is something that a pool holds.
type Item struct {
	ID        store.ID
	Kind      Kind
	Name      string    // Names a volume in alerts.
	Of        store.ID  // A snapshot's volume.
	Limit     Amount    // A volume's size and inode limit. A disk image has no inodes.
	Used      Amount    // What it held when it was last measured, shared blocks included. Zero if it is incomplete.
	DeletedAt time.Time // Orders the trash.
	// HardLinked says that it may share files with other items, although the pool has no reflinks.
	HardLinked bool
}

// Filesystem is the state of a pool's filesystem.
type Filesystem struct {
	TotalBytes, UsedBytes   int64
	FreeBytes               int64 // Without the blocks that are set aside for root.
	TotalInodes, FreeInodes int64 // Both are zero if the number of inodes is not limited.
	BytesPerInode           int64 // The free space that a new inode takes. Zero if inodes are allocated in advance.
	Reflinks                bool
}

// Storage is the pool that a Ledger accounts for. The Ledger calls it with no lock held.
type Storage interface {
	// Filesystem returns the current figures, or an error if the pool is offline.
	Filesystem() (Filesystem, error)
	// Overcommit returns how much may be provisioned, as a multiple of the capacity.
	Overcommit() float64
	// RefreshUsage measures the items whose usage may have changed, and calls [Ledger.Put] for each.
	RefreshUsage(ctx context.Context)
	// Path returns the file or the directory that holds an item's data.
	Path(id store.ID) (string, error)
	// Evict purges a volume if it is still in the trash: it calls [Ledger.Put] with the kind [Removing], deletes
	// the data, and calls [Ledger.Remove]. It reports its own failures, after which the Ledger tries the next volume.
	Evict(ctx context.Context, id store.ID)
}

// Config describes a pool.
type Config struct {
	Pool    string // The pool's name, for messages.
	Storage Storage
	// OnAlert is called once when an alert begins, with no lock held.
	OnAlert func(Alert)
}

// Alert is a shortage that an administrator should know about.
type Alert struct {
	Kind     string // The kind of event.
	Severity api.Severity
	Message  string
	Volume   store.ID // Zero if the alert is about the whole pool.
}
