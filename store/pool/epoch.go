package pool

import (
	"errors"
	"io/fs"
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

// Epoch returns the pool's current epoch. It does no I/O.
func (p *Pool) Epoch() Epoch { return *p.epoch.Load() }

// BeginEpoch durably starts an epoch whose number is above both the pool's and atLeast. Every other inventory that
// knows the pool is out of date from then on. Calls must not overlap.
func (p *Pool) BeginEpoch(atLeast int64) error {
	if err := p.ready(); err != nil {
		return err
	}
	return p.saveEpoch(max(p.Epoch().Number, atLeast) + 1)
}

// openEpoch reads the epoch, and starts the next one if the pool is being taken over. The caller holds the lock.
func (p *Pool) openEpoch() error {
	if err := p.upgradeMarker(); err != nil {
		return err
	}
	epoch, err := load[Epoch](p.record(p.info.Path, epochName))
	// A lost epoch must not keep the pool closed: the manifests' generations still reveal an outdated inventory.
	missing := errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrDamaged)
	if missing {
		epoch = Epoch{Number: FirstEpoch}
	} else if err != nil {
		return err
	}
	p.epoch.Store(&epoch)
	switch {
	case p.info.TakenOver:
		return p.saveEpoch(epoch.Number + 1)
	case missing:
		// A full pool must open, or nothing could be deleted from it.
		if err := p.saveEpoch(FirstEpoch); !disk.IsFull(err) {
			return err
		}
	}
	return nil
}

func (p *Pool) saveEpoch(number int64) error {
	epoch := Epoch{Number: number, BeganAt: time.Now().UTC()}
	if err := save(p.record(p.info.Path, epochName), epoch); err != nil {
		return err
	}
	p.epoch.Store(&epoch)
	return nil
}
