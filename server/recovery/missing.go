package recovery

import (
	"errors"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/store/pool"
)

// CheckData takes a pool's volumes offline while their images or directories are missing, and back online when those
// return. It checks the adopted volumes, which other programs may move at any time, and those that are already missing.
// With all set, it checks every volume. It runs in the background, because an adopted path may hang while the pool
// does not. The caller must be keeping the pool open.
func (s *Service) CheckData(p *pools.Pool, all bool) {
	onDisk, err := p.Online()
	checking := s.state(p).checking
	if err != nil || !checking.TryLock() {
		return
	}
	p.Go(func() {
		defer checking.Unlock()
		for _, v := range s.Catalog.VolumesOn(p) {
			if p.Context().Err() == nil && (all || v.Record().AdoptedPath != "" || v.Missing() != "") {
				s.checkData(v, onDisk)
			}
		}
	})
}

func (s *Service) checkData(v *catalog.Volume, onDisk *pool.Pool) {
	r := v.Record()
	if r.State != api.StateReady {
		return
	}
	var missing string
	switch err := onDisk.CheckData(r.Manifest); {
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
