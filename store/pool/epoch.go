package pool

import (
	"errors"
	"io/fs"
	"sync/atomic"
	"time"

	"stowage.dev/stowage/store/disk"
)

// FirstEpoch is the epoch number of a new pool, and of a pool that was created before epochs existed.
const FirstEpoch = 1

// Epoch is the pool epoch, which identifies one period in which one appliance owns the pool. It survives restarts of
// that appliance, and ends when the pool is taken over. An inventory that knows a lower number than the pool's is out
// of date.
type Epoch struct {
	Number  int64     `json:"number"`
	BeganAt time.Time `json:"began_at"` // Zero if the pool has been too full to record its first epoch.
}

func (Epoch) formatVersion() int { return 1 }

// Epochs holds the pool's current [Epoch], and its record in the pool.
type Epochs struct {
	guard   *guard
	dir     *directory
	current atomic.Pointer[Epoch]
}

// Current returns the pool's current epoch. It does no I/O.
func (e *Epochs) Current() Epoch { return *e.current.Load() }

// Begin durably starts an epoch whose number is above both the pool's and atLeast. Every other inventory that
// knows the pool is out of date from then on. Calls must not overlap.
func (e *Epochs) Begin(atLeast int64) error {
	if err := e.guard.ready(); err != nil {
		return err
	}
	return e.save(max(e.Current().Number, atLeast) + 1)
}

// open reads the epoch, and starts the next one if the pool is being taken over. The caller holds the lock.
func (e *Epochs) open(takenOver bool) error {
	if err := e.dir.upgradeMarker(); err != nil {
		return err
	}
	epoch, err := load[Epoch](e.dir.record(e.dir.root, epochName))
	// A lost epoch must not keep the pool closed: the manifests' generations still reveal an outdated inventory.
	missing := errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrDamaged)
	if missing {
		epoch = Epoch{Number: FirstEpoch}
	} else if err != nil {
		return err
	}
	e.current.Store(&epoch)
	switch {
	case takenOver:
		return e.save(epoch.Number + 1)
	case missing:
		// A full pool must open, or nothing could be deleted from it.
		if err := e.save(FirstEpoch); !disk.IsFull(err) {
			return err
		}
	}
	return nil
}

func (e *Epochs) save(number int64) error {
	epoch := Epoch{Number: number, BeganAt: time.Now().UTC()}
	if err := save(e.dir.record(e.dir.root, epochName), epoch); err != nil {
		return err
	}
	e.current.Store(&epoch)
	return nil
}
