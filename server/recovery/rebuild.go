package recovery

import (
	"errors"
	"fmt"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/pool"
)

// rebuild replaces all records of an offline pool with what its manifests say. The work that was pending in the old
// records is dropped, because it was decided on facts that may no longer be true. Pending denies are not part of a
// record, so they still apply afterwards.
func (s *Service) rebuild(p *pools.Pool, onDisk *pool.Pool, contents pool.Contents, evidence string) error {
	for _, problem := range contents.Problems {
		if lookUp(s.Catalog, problem.ID).pool == p && !errors.Is(problem.Err, pool.ErrDamaged) {
			return problem.Err // The manifest is from a newer release, or the disk has failed to read it.
		}
	}
	unlock, err := s.lockAll(p)
	if err != nil {
		return err
	}
	defer unlock()
	// The new pool epoch is written to the pool first, and to the inventory last, so after a crash in between, the next
	// start rebuilds again. The new epoch also marks every other copy of the inventory as out of date.
	if err := onDisk.Epochs.Begin(p.Row().Epoch); err != nil {
		return err
	}
	i := s.newImporter(p)
	i.updatesNodes = true
	dropped, err := s.Catalog.Replace(p, func(batch *catalog.Batch) {
		i.addAll(batch, contents)
		i.keepDamaged(contents)
	})
	if err != nil {
		return err
	}
	s.Reconciler.Republish(dropped)       // That withdraws them.
	for _, other := range s.Pools.All() { // A node that has moved may have grants in any pool.
		s.Reconciler.EnqueuePending(other)
		s.Reconciler.Republish(s.Reconciler.Queued(other))
	}
	s.reportRebuild(p, evidence, dropped, i.result.Problems)
	return s.Pools.RecordEpoch(p, onDisk.Epochs.Current().Number)
}

// lockAll takes the Lock of each volume and snapshot of a pool, so that no change commits an old record afterwards.
func (s *Service) lockAll(p *pools.Pool) (unlock func(), err error) {
	var held []pools.Lock
	lock := func(lock pools.Lock, about report.Subject) {
		if err == nil {
			if err = p.Lock(p.Context(), lock, about); err == nil {
				held = append(held, lock)
			}
		}
	}
	for _, v := range s.Catalog.VolumesOn(p) {
		// A clone or a restore runs without the Lock, and records its failure later.
		if lock(v.Lock, v.Subject()); err == nil && s.Reconciler.Job(v) != nil {
			err = fmt.Errorf("a copy to %s has yet to end", v.Subject().Title)
		}
	}
	for _, snapshot := range s.Catalog.SnapshotsOn(p) {
		lock(snapshot.Lock, snapshot.Subject())
	}
	unlock = func() {
		for _, lock := range held {
			lock.Unlock()
		}
	}
	if err != nil {
		unlock()
	}
	return unlock, err
}

// keepDamaged keeps the old record of a volume whose manifest or data is damaged, since it may be the only way to the
// data. The volume loses its grants, because any of them may have been denied since.
func (i *importer) keepDamaged(contents pool.Contents) {
	for _, problem := range contents.Problems {
		v := i.Catalog.Volume(problem.ID)
		if v == nil || v.Pool != i.pool || v.Record().State != api.StateReady {
			i.problem("%v; it was left alone", problem.Err)
			continue
		}
		r := v.Edit()
		r.Grants, r.Nodes, r.Pending = nil, nil, record.PendingManifest
		if err := i.addRecord(r); err != nil {
			i.problem("volume %s was left alone: %v", r.ID, err)
		} else {
			i.problem("volume %q has lost its grants, so allow its clients again: %v", r.Name, problem.Err)
		}
	}
}

func (s *Service) reportRebuild(p *pools.Pool, evidence string, dropped []*catalog.Volume, problems []string) {
	const maxProblemEvents = 20
	message := "had its records rebuilt from its manifests, because the inventory was out of date (" + evidence + ")"
	if len(dropped) > 0 {
		message += "; these volumes are no longer listed: " + report.FirstFew(catalog.Names(dropped))
	}
	s.Report.Warn(p.Context(), p.Subject(), "pool.mismatch", "%s", message)
	for _, problem := range problems[:min(len(problems), maxProblemEvents)] {
		s.Report.Event(p.Context(), p.Subject(), api.SeverityWarning, "pool.mismatch", problem)
	}
}
