package pool

import (
	"context"
	"errors"
	"path/filepath"
	"sync"

	"stowage.dev/stowage/store/quota"
	"stowage.dev/stowage/store/snapshot"
)

// OpenSnapshot opens a complete snapshot of either type for reading. There is nothing to close.
func (p *Pool) OpenSnapshot(ctx context.Context, s Snapshot) (snapshot.Point, error) {
	if err := p.Err(); err != nil {
		return nil, err
	}
	return drivers[s.Type].openSnapshot(ctx, p, s)
}

// contentSink writes changes to a data directory.
type contentSink interface {
	snapshot.Sink
	// Usage returns the space that the directory takes after Commit.
	Usage() Usage
	Close() error
}

// Receiver is a [snapshot.Sink] that stores changes in a pool. It checks them, so they may come from another
// appliance. The caller reserves the space, and must close the receiver whether or not it has committed.
type Receiver struct {
	pool    *Pool
	sink    contentSink
	commit  func(Usage) error
	release func() error
}

// Apply implements [snapshot.Sink].
func (r *Receiver) Apply(ctx context.Context, change snapshot.Change) error {
	if err := errors.Join(r.pool.Err(), r.pool.lease.Hold()); err != nil {
		return err
	}
	ctx, cancel := r.pool.during(ctx)
	defer cancel()
	return r.sink.Apply(ctx, change)
}

// Commit implements [snapshot.Sink].
func (r *Receiver) Commit(ctx context.Context) error {
	ctx, cancel := r.pool.during(ctx)
	defer cancel()
	if err := r.pool.step("commit the changes"); err != nil {
		return err
	}
	if err := r.sink.Commit(ctx); err != nil {
		return err
	}
	if err := r.pool.ready(); err != nil {
		return err
	}
	return r.commit(r.Usage())
}

// Usage returns the space that the result takes after Commit, with the data that it shares.
func (r *Receiver) Usage() Usage { return r.sink.Usage() }

// Close releases the receiver. It is safe to repeat.
func (r *Receiver) Close() error { return r.release() }

// newReceiver calls release, which may be nil, at once if err is set, and otherwise when the receiver is closed.
func (p *Pool) newReceiver(
	sink contentSink, err error, commit func(Usage) error, release func() error,
) (*Receiver, error) {
	if release == nil {
		release = func() error { return nil }
	}
	if err != nil {
		return nil, errors.Join(err, release())
	}
	return &Receiver{pool: p, sink: sink, commit: commit, release: sync.OnceValue(func() error {
		return errors.Join(sink.Close(), release())
	})}, nil
}

// ReceiveSnapshot stores the changes since base as the new snapshot s, which gets the index of their source. It shares
// what has not changed with base, which is a snapshot in this pool, or nil. It replaces whatever an earlier attempt
// left of s. [Pool.RemoveSnapshot] undoes it.
func (p *Pool) ReceiveSnapshot(ctx context.Context, s Snapshot, base *Snapshot) (*Receiver, error) {
	shape := Manifest{Type: s.Type, Stripes: s.Stripes}
	if base != nil && base.ID == s.ID {
		return nil, errorf(ErrUnsuitable, "snapshot %q can't be its own base", s.Name)
	}
	incoming, err := p.beginSnapshotDir(shape, s)
	if err != nil {
		return nil, err
	}
	pinned, unpin := p.pinPrevious(shape, base)
	var sink contentSink
	if base != nil && pinned == nil {
		err = errorf(ErrDamaged, "snapshot %q, which the changes start from, is gone or of another type", base.Name)
	} else {
		sink, err = drivers[s.Type].snapshotSink(ctx, p, incoming, base)
	}
	commit := func(used Usage) error { return p.commitSnapshot(s, used) }
	return p.newReceiver(sink, err, commit, func() error {
		unpin()
		return nil
	})
}

// ReceiveVolume creates volume m from changes that have no base. A disk may be smaller than m, and is then grown. If an
// earlier attempt has committed, the error is [ErrExists]. [Pool.Remove] undoes it.
func (p *Pool) ReceiveVolume(m Manifest) (*Receiver, error) {
	if err := refuseAdopted(m); err != nil {
		return nil, err
	}
	dir, complete, err := p.beginVolume(m)
	if err != nil {
		return nil, err
	} else if complete {
		return nil, errorf(ErrExists, "volume %q already has its data", m.Name)
	}
	incoming, err := p.makeIncoming(dir, m)
	if err != nil {
		return nil, err
	}
	sink, err := drivers[m.Type].volumeSink(p, incoming, m)
	return p.newReceiver(sink, err, func(used Usage) error { return p.commitVolume(m, used) }, nil)
}

// ErrExists means that [Pool.ReceiveVolume] has nothing left to do.
var ErrExists = errors.New("the volume exists")

func refuseAdopted(m Manifest) error {
	if m.AdoptedPath != "" {
		return errorf(ErrUnsuitable, "volume %q is adopted, so it can't receive the changes of a snapshot", m.Name)
	}
	return nil
}

// UpdateVolume applies changes in place to a closed volume that holds their base, such as a replica's working copy. The
// volume can't be opened until the receiver is closed. It never shares a file with a snapshot.
//
// An update is not atomic. After a failure or a crash, apply the same changes again before the volume is served.
func (p *Pool) UpdateVolume(m Manifest) (*Receiver, error) {
	if err := errors.Join(p.ready(), refuseAdopted(m)); err != nil {
		return nil, err
	}
	s := p.lock(m.ID)
	err := s.requireClosed(m)
	if err == nil {
		err = p.finishSwap(m)
	}
	if err != nil {
		p.unlockSlot(m.ID, s)
		return nil, err
	}
	s.updating = true
	s.mu.Unlock()

	// Lift the quota, because new files may arrive before the removal of old ones.
	var sink contentSink
	if err = errors.Join(p.usageRecord(m).remove(), p.setLimit(m, quota.Amount{})); err == nil {
		sink, err = drivers[m.Type].volumeSink(p, filepath.Join(p.volumeDir(m.ID), dataName), m)
	}
	return p.newReceiver(sink, err, func(used Usage) error { return p.saveUsage(m, used) }, func() error {
		s.mu.Lock()
		defer p.unlockSlot(m.ID, s)
		s.updating = false
		return p.enforceQuota(m)
	})
}

func (s *slot) requireNoUpdate(m Manifest) error {
	if s.updating {
		return errorf(ErrInUse, "volume %q is receiving changes; try again when that has ended", m.Name)
	}
	return nil
}
