// Package move moves a volume and its snapshots to another pool, drains pools, and renames volumes.
//
// A move is a job that copies while the volume is in use (job.go), and then switches to the copy (switch.go). The
// inventory learns of it only at the switch. Until then, and after a crash, the markers in the two pools say which copy
// is the volume: see [pool.MoveMarker]. However a move ends, conclude.go removes the other copy.
package move

import (
	"context"
	"fmt"
	"sync"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/capacity"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/exports"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/reconcile"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/space"
	"stowage.dev/stowage/server/usage"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

// maxCopying is how many moves copy at once. A move that waits for its clients does not count.
const maxCopying = 2

var moveQueue = jobs.Queue{Name: "the queue of moves", Running: 256}

// Snapshots writes the manifests of snapshots whose records have changed.
type Snapshots interface {
	ReconcilePending(*pools.Pool)
}

// Config is what a Service works with.
type Config struct {
	Pools      *pools.Set
	Catalog    *catalog.Catalog
	Usage      *usage.Tracker
	Space      *space.Accountant
	Exports    *exports.Publisher
	Reconciler *reconcile.Reconciler
	Snapshots  Snapshots
	Jobs       *jobs.Runner
	Report     *report.Reporter
	// ViewVolume returns a volume as the API shows it.
	ViewVolume func(context.Context, *catalog.Volume) api.Volume
}

// Service moves and renames volumes. It is safe for concurrent use.
type Service struct {
	config  Config
	copying pools.Lock // A semaphore.

	mu        sync.Mutex            // Guards the rest. No I/O is done under it.
	claims    map[store.ID]*claim   // By volume.
	drains    map[*pools.Pool]drain // By the pool that is being drained.
	inDoubt   map[store.ID]bool     // The volumes whose switch has failed in the inventory.
	poolWaits map[poolWait]bool
}

// claim gives one move, or the conclusion of one, the sole use of a volume's markers.
type claim struct {
	to       *pools.Pool // Nil for a conclusion.
	job      *jobs.Job   // Set under Service.mu, before the volume's Lock is released.
	released chan struct{}
}

// New returns a Service.
func New(config Config) *Service {
	return &Service{
		config: config, copying: make(pools.Lock, maxCopying), claims: map[store.ID]*claim{},
		drains: map[*pools.Pool]drain{}, inDoubt: map[store.ID]bool{}, poolWaits: map[poolWait]bool{},
	}
}

// tryClaim returns a new claim, or a copy of the one that exists and false.
func (s *Service) tryClaim(volume store.ID, to *pools.Pool) (_ *claim, isNew bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if other := s.claims[volume]; other != nil {
		return new(*other), false
	}
	s.claims[volume] = &claim{to: to, released: make(chan struct{})}
	return s.claims[volume], true
}

func (s *Service) release(volume store.ID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.claims[volume].released)
	delete(s.claims, volume)
}

// Move starts the job that moves a volume to another pool. While that runs, repeating the call returns the same job.
// For a volume that is in that pool already, the job has nothing to do.
func (s *Service) Move(ctx context.Context, ref string, request api.MoveVolume) (api.Job, error) {
	if request.Pool == "" {
		return api.Job{}, report.Invalid("pool", "a move needs a pool; `stowage pool list` shows them")
	}
	to, err := s.config.Pools.Find(request.Pool)
	if err != nil {
		return api.Job{}, report.At("pool", err)
	}
	job, err := s.start(ctx, ref, to)
	if err != nil {
		return api.Job{}, err
	}
	return s.config.Jobs.Get(ctx, job.ID())
}

func (s *Service) start(ctx context.Context, ref string, to *pools.Pool) (*jobs.Job, error) {
	started := make(chan *jobs.Job, 1)
	_, err := s.config.Catalog.Change(ctx, ref, func(ctx context.Context, v *catalog.Volume) error {
		job, err := s.startLocked(ctx, v, to)
		started <- job
		return err
	})
	if err != nil {
		return nil, err
	}
	return <-started, nil
}

// startLocked runs under the volume's Lock.
func (s *Service) startLocked(ctx context.Context, v *catalog.Volume, to *pools.Pool) (*jobs.Job, error) {
	claimed, isNew := s.tryClaim(v.ID, to)
	for !isNew && claimed.to == nil { // A conclusion does not need the volume's Lock.
		<-claimed.released
		claimed, isNew = s.tryClaim(v.ID, to)
	}
	switch {
	case !isNew && claimed.to == to:
		return claimed.job, nil
	case !isNew:
		return nil, api.Errorf(api.CodeBusy, "%s is being moved to pool %q; wait for that, or stop it with "+
			"`stowage job cancel %s`", v.Subject().Title, claimed.to.Name(), claimed.job.ID())
	}
	run, err := s.prepare(ctx, v, to)
	if err != nil {
		s.release(v.ID)
		return nil, err
	}
	s.mu.Lock() // The job cannot release the claim before it is complete.
	defer s.mu.Unlock()
	claimed.job = s.config.Jobs.Start(ctx, jobs.Spec{
		Kind: "move", Description: fmt.Sprintf("move %s to pool %q", v.Subject().Title, to.Name()),
		About: v.Subject(), Host: v.Pool, Queue: moveQueue,
		Run: func(ctx context.Context, job *jobs.Job) error {
			defer s.release(v.ID)
			return run(ctx, job)
		},
	})
	return claimed.job, nil
}

// prepare checks a move and reserves its space, and returns the work of its job.
func (s *Service) prepare(
	ctx context.Context, v *catalog.Volume, to *pools.Pool,
) (func(context.Context, *jobs.Job) error, error) {
	source, err := requireMovable(v)
	if err != nil {
		return nil, err
	}
	if err := s.config.Jobs.CheckQueue(moveQueue); err != nil {
		return nil, err
	}
	if v.Pool == to {
		return func(context.Context, *jobs.Job) error { return nil }, nil
	}
	if err := s.config.Usage.Measure(v, source); err != nil {
		return nil, err
	}
	target, err := to.Acquire()
	if err != nil {
		return nil, err
	}
	m := &moving{Service: s, volume: v, to: to, source: source, target: target, copies: map[store.ID]pool.Snapshot{}}
	if err := m.reserve(ctx); err != nil {
		to.Release()
		return nil, err
	}
	m.unpin = sync.OnceFunc(v.PinForMove())
	return m.run, nil
}

func requireMovable(v *catalog.Volume) (*pool.Pool, error) {
	source, err := v.RequireReady()
	if r := v.Record(); err == nil && r.AdoptedPath != "" {
		return nil, api.Errorf(api.CodePrecondition, "volume %q is adopted, so its data is not in its pool; copy it "+
			"into a new volume with `stowage volume create NEW --from %s --pool POOL`", r.Name, r.Name)
	}
	if err == nil && v.Missing() != "" {
		return nil, api.Errorf(api.CodeUnavailable, "%s is offline: %s", v.Subject().Title, v.Missing())
	}
	return source, err
}

// spaceFor returns what a volume needs in another pool, without its snapshots.
func (s *Service) spaceFor(v *catalog.Volume) capacity.Request {
	r := v.Record()
	return capacity.Request{
		Subject: v.Subject().Title, Advice: "choose another pool", Volume: v.ID,
		Limit: capacity.Amount{Bytes: r.SizeBytes, Inodes: r.InodeLimit}, Copy: capacity.Amount(s.config.Usage.Of(v)),
	}
}
