package recovery

import (
	"errors"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/store/pool"
)

// CheckData takes a pool's volumes offline while their images or directories are missing, and back online when those
// return. It checks the adopted volumes, which other programs may move at any time, and those that are already missing.
// With all set, it checks every volume. It runs in the background, because an adopted path may hang while the pool
// does not. The caller must be keeping the pool open.
func (s *Service) CheckData(p *pools.Pool, all bool) {
	onDisk, err := p.Online()
	state := s.state(p)
	if err != nil || !state.checking.TryLock() {
		return
	}
	p.Go(func() {
		defer state.checking.Unlock()
		for v, answer := range state.overdue {
			if len(answer) > 0 {
				delete(state.overdue, v)
				s.Catalog.SetUnresponsive(v, false)
			}
		}
		for _, v := range s.Catalog.VolumesOn(p) {
			isDue := all || v.Record().AdoptedPath != "" || v.Missing() != ""
			if isDue && state.overdue[v] == nil && p.Err() == nil {
				s.checkDataInTime(v, onDisk, state)
			}
		}
	})
}

// checkDataInTime leaves a check that hangs behind, so that the other volumes are still checked, and reports an adopted
// path that does not answer. The caller holds state.checking.
func (s *Service) checkDataInTime(v *catalog.Volume, onDisk *pool.Pool, state *poolState) {
	r, answer := v.Record(), make(chan error, 1)
	if r.State != api.StateReady {
		return
	}
	go func() {
		err := onDisk.Volumes.CheckData(r.Manifest)
		if err == nil {
			onDisk.Volumes.WaitWhileAdoptedPathIsFrozen(r.Manifest)
		}
		answer <- err
	}()
	select {
	case err := <-answer:
		s.applyDataCheck(v, r, onDisk, err)
	case <-time.After(s.HungAfter):
		state.overdue[v] = answer
		s.Catalog.SetUnresponsive(v, r.AdoptedPath != "")
	case <-v.Pool.Context().Done():
	}
}

func (s *Service) checkData(v *catalog.Volume, onDisk *pool.Pool) {
	if r := v.Record(); r.State == api.StateReady {
		s.applyDataCheck(v, r, onDisk, onDisk.Volumes.CheckData(r.Manifest))
	}
}

// applyDataCheck acts on what [pool.Volumes.CheckData] has returned for the record r.
func (s *Service) applyDataCheck(v *catalog.Volume, r *record.Volume, onDisk *pool.Pool, err error) {
	var missing string
	switch {
	case v.Record() != r, onDisk.Err() != nil: // A restore or a purge has begun, or the pool itself has gone.
		return
	case errors.Is(err, pool.ErrDamaged), errors.Is(err, pool.ErrOffline):
		missing = err.Error()
	case err != nil:
		s.Catalog.RecordFault(v, err)
		return
	}
	if s.Catalog.SetMissing(v, missing) {
		s.Reconciler.Republish([]*catalog.Volume{v})
	}
}
