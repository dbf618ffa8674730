package move

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

// ConcludeInterrupted finishes or undoes the moves into and out of a pool that a crash or a failure has interrupted.
// A move whose other pool is offline is left until that pool is back. The caller keeps the pool open.
func (s *Service) ConcludeInterrupted(p *pools.Pool) {
	if onDisk, err := p.Online(); err == nil {
		s.wakeWaiting(p)
		s.config.Report.Background(p.Context(), p.Subject(), s.concludeAll(p, onDisk))
	}
}

// poolWait is a pool that has a move to conclude, and that move's other pool.
type poolWait struct{ waiting, awaited *pools.Pool }

// acquireOther acquires the other pool of a move. If that is offline, its return wakes this pool's maintenance.
func (s *Service) acquireOther(here, there *pools.Pool) (*pool.Pool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	onDisk, err := there.Acquire()
	if err != nil {
		s.poolWaits[poolWait{here, there}] = true
	}
	return onDisk, err
}

func (s *Service) wakeWaiting(online *pools.Pool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for wait := range s.poolWaits {
		if wait.awaited == online {
			delete(s.poolWaits, wait)
			wait.waiting.MaintainSoon()
		}
	}
}

func (s *Service) concludeAll(p *pools.Pool, onDisk *pool.Pool) error {
	volumes, err := onDisk.MoveMarkers.Volumes()
	for _, id := range volumes {
		if s.claimToConclude(p.Context(), id) {
			err = cmp.Or(err, s.conclude(id, p))
			s.release(id)
		}
	}
	return err
}

// claimToConclude claims a volume's markers. It waits if another call is concluding the same move, but not if a move is
// still running, because that move cleans up after itself.
func (s *Service) claimToConclude(ctx context.Context, volume store.ID) bool {
	for {
		claimed, isNew := s.tryClaim(volume, nil)
		if isNew || claimed.to != nil {
			return isNew
		}
		select {
		case <-claimed.released:
		case <-ctx.Done():
			return false
		}
	}
}

// side is one pool of a move, and its marker for that move, if it has one.
type side struct {
	*pools.Pool
	onDisk *pool.Pool
	marker *pool.MoveMarker
}

// conclude removes a volume's markers from the pools, and leaves one copy of the volume. The caller has its claim.
func (s *Service) conclude(volume store.ID, in ...*pools.Pool) error {
	for _, p := range in {
		onDisk, err := p.Online()
		if err != nil {
			return err
		}
		marker, err := onDisk.MoveMarkers.Load(volume)
		if err == nil && marker != nil {
			err = s.concludeMarked(side{p, onDisk, marker})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) concludeMarked(here side) error {
	marker, all := here.marker, s.config.Pools.All()
	i := slices.IndexFunc(all, func(p *pools.Pool) bool { return p.Row().ID == marker.OtherPool.String() })
	if i < 0 {
		return s.leaveHidden(here, "its other pool is not attached; add that pool")
	}
	there := side{Pool: all[i]}
	var err error
	if there.onDisk, err = s.acquireOther(here.Pool, there.Pool); err != nil {
		return err
	}
	defer there.Release()
	if there.marker, err = there.onDisk.MoveMarkers.Load(marker.VolumeID); err != nil {
		return err
	}
	switch {
	case there.marker != nil && there.marker.MoveID == marker.MoveID:
		return s.chooseCopy(here, there)
	case marker.Outgoing:
		return s.discardSource(here, there)
	}
	// The switch has not begun, or has been undone.
	if v := s.config.Catalog.Volume(marker.VolumeID); v != nil {
		if err := s.unrecordSwitch(v, there, here); err != nil {
			return err
		}
	}
	err = here.onDisk.DiscardCopy(*marker)
	if v := s.config.Catalog.Volume(marker.VolumeID); err == nil && v != nil && !s.isMoving(v.ID) {
		s.reportInterrupted(v, v.Pool) // A move that is still running reports its own failure.
	}
	return err
}

func (s *Service) isMoving(volume store.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.claims[volume] != nil && s.claims[volume].to != nil
}

func (s *Service) reportInterrupted(v *catalog.Volume, in *pools.Pool) {
	s.config.Report.Warn(in.Context(), v.Subject(), "volume.move_interrupted",
		"is in pool %q after an interrupted move", in.Name())
}

// chooseCopy concludes a move that stopped during its switch. Both copies are complete, and neither has been written to
// since. The copy that the inventory names is kept. If the inventory does not know the volume, the target pool's copy
// is kept.
func (s *Service) chooseCopy(source, target side) error {
	if target.marker.Outgoing {
		source, target = target, source
	}
	id := source.marker.VolumeID
	kept, discarded, v := target, source, s.config.Catalog.Volume(id)
	if v != nil && v.Pool == source.Pool {
		kept, discarded = source, target
	}
	if err := kept.onDisk.MoveMarkers.Reveal(id); err != nil {
		return err
	}
	if v != nil {
		s.config.Catalog.SetMissing(v, "")
		s.config.Reconciler.Enqueue(v)
		s.config.Reconciler.Republish([]*catalog.Volume{v})
		s.reportInterrupted(v, kept.Pool)
	}
	return discarded.onDisk.DiscardCopy(*discarded.marker)
}

// discardSource deletes the source's copy after a switch, provided that the volume is found elsewhere.
func (s *Service) discardSource(source, target side) error {
	id := source.marker.VolumeID
	holder := target.onDisk
	if v := s.config.Catalog.Volume(id); v != nil && v.Pool != source.Pool { // It may have moved on since.
		var err error
		if holder, err = v.Pool.Online(); err != nil {
			return err
		}
	}
	arrived, err := holder.Volumes.IsComplete(id)
	if err != nil {
		return err
	}
	if _, err := source.onDisk.Volumes.LoadManifest(id); err == nil && !arrived {
		return s.leaveHidden(source, fmt.Sprintf("pool %q no longer has the volume", target.Name()))
	}
	return source.onDisk.DiscardCopy(*source.marker)
}

// leaveHidden reports a copy that only an administrator can judge.
func (s *Service) leaveHidden(here side, reason string) error {
	problem := api.Errorf(api.CodePrecondition, "%s hides a copy of volume %.63q from an interrupted move, and %s. To "+
		"use whatever this copy holds instead, delete %s and run `stowage recover`", here.Subject().Title,
		here.marker.Name, reason, here.onDisk.MoveMarkers.Path(here.marker.VolumeID))
	s.config.Report.Failure(here.Context(), here.Subject(), "pool.mismatch", problem.Detail)
	return problem
}

// BeforeRecovery concludes all interrupted moves, and returns those that it could not. It also drops the records of the
// volumes that have moved since the inventory was saved, so that a recovery imports them from where they are now.
func (s *Service) BeforeRecovery(ctx context.Context) (problems []string) {
	for _, p := range s.config.Pools.All() {
		err := p.Run(ctx, pools.NewLock(), p.Subject(), func(context.Context) error {
			onDisk, err := p.Online()
			if err != nil {
				return nil // The recovery reports an offline pool.
			}
			err = s.concludeAll(p, onDisk)
			for _, v := range s.config.Catalog.VolumesOn(p) {
				if v.Missing() != "" && v.Lock.TryLock() {
					err = cmp.Or(err, s.forgetIfMoved(v, onDisk))
					v.Lock.Unlock()
				}
			}
			return err
		})
		if err != nil {
			problems = append(problems, err.Error())
		}
	}
	return problems
}

// forgetIfMoved drops the records of a volume whose directory is in another pool instead of its own.
func (s *Service) forgetIfMoved(v *catalog.Volume, onDisk *pool.Pool) error {
	lists := func(p *pool.Pool) bool {
		listing, err := p.List()
		return err == nil && slices.Contains(listing.Volumes, v.ID)
	}
	isElsewhere := slices.ContainsFunc(s.config.Pools.All(), func(p *pools.Pool) bool {
		other, err := p.Online()
		return err == nil && p != v.Pool && lists(other)
	})
	listing, err := onDisk.List()
	if err != nil || !v.Listed() || !isElsewhere || slices.Contains(listing.Volumes, v.ID) {
		return err
	}
	snapshots, unlock, err := s.lockSnapshots(v)
	if err != nil {
		return err
	}
	defer unlock()
	for _, snapshot := range snapshots {
		if !slices.Contains(listing.Snapshots, snapshot.ID) {
			if err := s.config.Catalog.RemoveSnapshot(snapshot); err != nil {
				return err
			}
		}
	}
	return s.config.Catalog.Remove(v)
}
