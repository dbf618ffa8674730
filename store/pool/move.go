package pool

import (
	"context"
	"errors"
	"slices"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/quota"
	"stowage.dev/stowage/store/snapshot"
)

// mover copies the data of an open volume to another pool. It is what differs between the types of volume in a move.
type mover interface {
	// catchUp brings the copy close to the volume, which may be in use. The progress function receives the bytes copied
	// so far.
	catchUp(ctx context.Context, progress func(copiedBytes int64)) error
	// prepareSwitch stores the copy as target, and does all that would make switchOver take long.
	prepareSwitch(ctx context.Context, target Manifest) error
	// switchOver calls commit while the copy is identical to the volume, and nothing can change that. If commit
	// succeeds, whoever has the volume open uses the copy.
	switchOver(ctx context.Context, target Manifest, commit func() error) error
	close()
}

// Move copies a volume and its snapshots to another pool, and then switches to that copy. Only one goroutine may call
// its methods. However it ends, one of the pools is left with a [MoveMarker], and the caller must discard that copy.
type Move struct {
	from, to *Pool
	marker   MoveMarker // The target's.
	opened   *Opened
	mover    mover
}

// BeginMove starts to move a volume to another pool. The target argument is its manifest there. Call [Move.Close]
// afterwards.
func (p *Pool) BeginMove(m Manifest, to *Pool, target Manifest) (_ *Move, err error) {
	v := &Move{from: p, to: to}
	v.marker = MoveMarker{MoveID: store.NewID(), VolumeID: m.ID, Name: m.Name, OtherPool: p.ID()}
	for _, pool := range []*Pool{p, to} {
		if err := pool.MoveMarkers.requireNotHidden(m); err != nil {
			return nil, err
		}
	}
	err = errors.Join(requireAbsent(to.dir.volumeDir(m.ID)), p.MoveMarkers.makeDir(), to.MoveMarkers.makeDir())
	if err != nil {
		return nil, err
	}
	if err := to.MoveMarkers.save(v.marker); err != nil {
		return nil, err
	}
	dir, _, err := to.Volumes.begin(target)
	if err != nil {
		return nil, err
	}
	incoming, err := to.Volumes.makeIncoming(dir, target)
	if err != nil {
		return nil, err
	}
	if v.opened, err = p.Volumes.Acquire(m); err != nil {
		return nil, err
	}
	if v.mover, err = drivers[m.Type].beginMove(v.opened, to.Volumes, incoming, target); err != nil {
		v.opened.Release()
		return nil, err
	}
	return v, nil
}

// requireAbsent keeps a move from replacing, or later discarding, data that it has not written.
func requireAbsent(dir string) error {
	if found, err := exists(dir); !found {
		return err
	}
	return errorf(ErrUnsuitable, "%s exists already, and the inventory does not know it; move it out of the pool", dir)
}

// Close ends the move. It deletes nothing.
func (v *Move) Close() {
	v.mover.close()
	v.opened.Release()
}

func (v *Move) during(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancelFrom := v.from.guard.during(ctx)
	ctx, cancelTo := v.to.guard.during(ctx)
	return ctx, func() {
		cancelTo()
		cancelFrom()
	}
}

// AddSnapshots must name each snapshot before it is copied.
func (v *Move) AddSnapshots(ids []store.ID) error {
	next := v.marker
	for _, id := range ids {
		if slices.Contains(next.Snapshots, id) {
			continue
		}
		if err := requireAbsent(v.to.dir.snapshotDir(id)); err != nil {
			return err
		}
		next.Snapshots = append(next.Snapshots, id)
	}
	v.marker = next
	return v.to.MoveMarkers.save(next)
}

// CopySnapshot copies a snapshot, and returns its manifest in the target. The copy shares what has not changed with
// base, which is nil or the result of an earlier call. The progress function receives the bytes copied since its last
// call.
func (v *Move) CopySnapshot(
	ctx context.Context, s Snapshot, base *Snapshot, progress func(bytes int64),
) (Snapshot, error) {
	ctx, cancel := v.during(ctx)
	defer cancel()
	point, err := v.from.Snapshots.Open(ctx, s)
	if err != nil {
		return s, err
	}
	var baseIndex snapshot.Index
	if base != nil {
		basePoint, err := v.to.Snapshots.Open(ctx, *base)
		if err != nil {
			return s, err
		}
		baseIndex = basePoint.Index(ctx)
	}
	s.Stripes = v.to.info.FitStripes(s.Stripes)
	receiver, err := v.to.Snapshots.Receive(ctx, s, base)
	if err != nil {
		return s, err
	}
	err = endOfWrite(ctx, snapshot.Send(ctx, point, baseIndex, receiver, progress))
	s.UsedBytes, s.UsedInodes = receiver.Usage().Bytes, receiver.Usage().Inodes
	return s, errors.Join(err, receiver.Close())
}

// CatchUp copies the volume's data while it may be in use. A later call copies what has changed since.
func (v *Move) CatchUp(ctx context.Context, progress func(copiedBytes int64)) error {
	ctx, cancel := v.during(ctx)
	defer cancel()
	if err := v.to.guard.step("copy"); err != nil {
		return err
	}
	return endOfWrite(ctx, v.mover.catchUp(ctx, progress))
}

// MovesInUse reports whether a volume of this type may have clients from [Move.PrepareSwitch] on.
func (t Type) MovesInUse() bool { return t == Block }

// PrepareSwitch gives the copy its final manifest, and brings it up to date. [Move.Switch] must follow.
func (v *Move) PrepareSwitch(ctx context.Context, target Manifest) error {
	ctx, cancel := v.during(ctx)
	defer cancel()
	if err := saveManifest(v.to.dir, v.to.dir.volumeDir(target.ID), target.ID, target); err != nil {
		return err
	}
	return endOfWrite(ctx, v.mover.prepareSwitch(ctx, target))
}

// Switch makes the target's copy the volume, while a disk's writes pause. The function record is called once both
// copies are identical, and the move has happened if and only if record succeeds. Otherwise the switch may be prepared
// again.
//
// If a marker then can't be removed, Switch stops that pool, so that nothing is written to a hidden copy.
func (v *Move) Switch(ctx context.Context, target Manifest, record func() error) error {
	ctx, cancel := v.during(ctx)
	defer cancel()
	outgoing := v.marker
	outgoing.Outgoing, outgoing.OtherPool = true, v.to.ID()
	return v.mover.switchOver(ctx, target, func() error {
		if err := errors.Join(context.Cause(ctx), v.from.guard.ready(), v.to.guard.ready()); err != nil {
			return err
		}
		err := v.from.MoveMarkers.save(outgoing)
		if err == nil {
			err = record()
		}
		if err != nil {
			v.from.MoveMarkers.revealOrStop(target)
			return err
		}
		v.to.MoveMarkers.revealOrStop(target)
		return nil
	})
}

// DiscardCopy permanently deletes what a marker hides, and then the marker. It is safe to repeat. Unlike
// [Volumes.Remove], it keeps the volume's spooled faults, which the other copy needs.
func (p *Pool) DiscardCopy(marker MoveMarker) error {
	for _, id := range marker.Snapshots {
		if err := p.Snapshots.Remove(id); err != nil {
			return err
		}
	}
	// Free the project while the manifest exists. After that, the ID may be another volume's.
	m, err := p.Volumes.LoadManifest(marker.VolumeID)
	if err == nil {
		err = p.Projects.setLimit(m, quota.Amount{})
	}
	if err := ignoreMissing(err); err != nil && !errors.Is(err, ErrDamaged) {
		return err
	}
	s := p.slots.lock(marker.VolumeID)
	defer p.slots.unlock(marker.VolumeID, s)
	if err := s.requireClosed(Manifest{Name: marker.Name}); err != nil {
		return err
	}
	if err := p.dir.removeWithManifest(p.dir.volumeDir(marker.VolumeID)); err != nil {
		return err
	}
	return p.MoveMarkers.record(marker.VolumeID).remove()
}
