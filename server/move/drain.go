package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/capacity"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store"
)

const (
	// maxDrainMoves bounds the moves of one drain that have started. Most of them wait for a free slot, or for their
	// clients to unmount.
	maxDrainMoves = 64
	progressEvery = 250 * time.Millisecond
)

var drainQueue = jobs.Queue{Name: "the queue of drains", Running: 4}

type drain struct {
	to  *pools.Pool
	job *jobs.Job
}

// Drain starts the job that moves all volumes of a pool to another, including those that are created meanwhile. A
// volume that cannot be moved fails the job, but the other volumes are still moved. While the job runs, repeating the
// call returns it.
func (s *Service) Drain(ctx context.Context, ref string, request api.DrainPool) (api.Job, error) {
	from, err := s.config.Pools.Find(ref)
	if err != nil {
		return api.Job{}, err
	}
	to, err := s.config.Pools.Find(request.To)
	if request.To == "" || to == from {
		err = report.Invalid("to", "pool %q must be drained to another pool; `stowage pool list` shows them",
			from.Name())
	}
	if err != nil {
		return api.Job{}, report.At("to", err)
	}
	job, err := pools.Call(ctx, from, pools.NewLock(), from.Subject(), func(ctx context.Context) (*jobs.Job, error) {
		if err := cmp.Or(from.Err(), to.Err()); err != nil {
			return nil, err
		}
		var requests []capacity.Request
		for _, v := range s.liveOn(from) {
			if _, err := requireMovable(v); err == nil && !s.isClaimed(v.ID) {
				requests = append(requests, s.spaceFor(v))
			}
		}
		if err := s.config.Space.Ledger(to).Check(ctx, requests...); err != nil {
			return nil, err
		}
		return s.startDrain(ctx, from, to)
	})
	if err != nil {
		return api.Job{}, err
	}
	return s.config.Jobs.Get(ctx, job.ID())
}

func (s *Service) isClaimed(volume store.ID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.claims[volume] != nil
}

func (s *Service) liveOn(p *pools.Pool) []*catalog.Volume {
	return slices.DeleteFunc(s.config.Catalog.VolumesOn(p), func(v *catalog.Volume) bool {
		return v.Record().Trashed()
	})
}

func (s *Service) startDrain(ctx context.Context, from, to *pools.Pool) (*jobs.Job, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if running := s.drains[from]; running.to == to {
		return running.job, nil
	}
	for drained, running := range s.drains {
		if drained == from || drained == to {
			return nil, api.Errorf(api.CodeBusy, "pool %q is being drained to pool %q; wait for that, or stop it with "+
				"`stowage job cancel %s`", drained.Name(), running.to.Name(), running.job.ID())
		}
	}
	if err := s.config.Jobs.CheckQueue(drainQueue); err != nil {
		return nil, err
	}
	job := s.config.Jobs.Start(ctx, jobs.Spec{
		Kind: "drain", Description: fmt.Sprintf("drain pool %q to pool %q", from.Name(), to.Name()),
		About: from.Subject(), Host: from, Queue: drainQueue,
		Run: func(ctx context.Context, job *jobs.Job) error {
			err := (&draining{Service: s, from: from, to: to, job: job}).run(ctx)
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.drains, from)
			return err
		},
	})
	s.drains[from] = drain{to, job}
	return job, nil
}

// draining is the job of one drain.
type draining struct {
	*Service
	from, to *pools.Pool
	job      *jobs.Job

	stateMu  sync.Mutex // Guards the rest.
	progress api.Progress
	failed   []string // The names of the volumes that stay.
	firstErr error
}

func (d *draining) run(ctx context.Context) error {
	tried := map[store.ID]bool{}
	for ctx.Err() == nil {
		volumes := slices.DeleteFunc(d.liveOn(d.from), func(v *catalog.Volume) bool { return tried[v.ID] })
		if len(volumes) == 0 {
			return d.report(ctx)
		}
		// Disks come first, because they never wait for their clients.
		slices.SortFunc(volumes, func(a, b *catalog.Volume) int {
			return cmp.Or(cmp.Compare(a.Record().Type, b.Record().Type), cmp.Compare(a.Record().Name, b.Record().Name))
		})
		weights := make([]int64, len(volumes))
		for i, v := range volumes {
			tried[v.ID], weights[i] = true, d.config.Usage.Of(v).Bytes
			d.advance(0, weights[i])
		}
		var group errgroup.Group
		group.SetLimit(maxDrainMoves)
		for i, v := range volumes {
			group.Go(func() error {
				d.noteOutcome(v, d.moveOne(ctx, v, weights[i]))
				return nil
			})
		}
		_ = group.Wait()
	}
	return context.Cause(ctx)
}

// moveOne moves a volume, whose share of the drain's progress is weightBytes, and stops the move if ctx ends.
func (d *draining) moveOne(ctx context.Context, v *catalog.Volume, weightBytes int64) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	job, err := d.start(context.WithoutCancel(ctx), v.ID.String(), d.to)
	if err != nil {
		return err
	}
	var countedBytes int64
	defer func() { d.advance(weightBytes-countedBytes, 0) }()
	errStillRunning := errors.New("the move is still running")
	for {
		waiting, cancel := context.WithTimeoutCause(ctx, progressEvery, errStillRunning)
		err := job.Wait(waiting)
		switch cancel(); {
		case errors.Is(context.Cause(ctx), jobs.ErrCancelled):
			return d.config.Jobs.Stop(context.WithoutCancel(ctx), job)
		case !errors.Is(err, errStillRunning):
			return err
		}
		doneBytes := min(job.Progress().DoneBytes, weightBytes)
		d.advance(doneBytes-countedBytes, 0)
		countedBytes = doneBytes
	}
}

func (d *draining) advance(doneBytes, totalBytes int64) {
	d.stateMu.Lock()
	defer d.stateMu.Unlock()
	d.progress.DoneBytes += doneBytes
	d.progress.TotalBytes += totalBytes
	d.job.SetProgress(d.progress.DoneBytes, d.progress.TotalBytes)
}

func (d *draining) noteOutcome(v *catalog.Volume, err error) {
	if err == nil || v.RequireLive() != nil { // It has been deleted, or has left the pool after all.
		return
	}
	d.stateMu.Lock()
	defer d.stateMu.Unlock()
	d.failed = append(d.failed, v.Record().Name)
	if d.firstErr == nil {
		d.firstErr = err
	}
}

func (d *draining) report(ctx context.Context) error {
	if len(d.failed) > 0 {
		problem := api.Errorf(api.CodePrecondition, "%s could not be moved: %s",
			report.FirstFew(d.failed), d.firstErr.Error())
		d.config.Report.Event(ctx, d.from.Subject(), api.SeverityError, "pool.drain_failed",
			fmt.Sprintf("%s was not drained, because %v", d.from.Subject().Title, problem))
		return problem
	}
	var remains string
	if len(d.config.Catalog.TrashOn(d.from))+len(d.config.Catalog.SnapshotsOn(d.from)) > 0 {
		remains = "; its deleted volumes and their snapshots remain"
	}
	d.config.Report.Info(ctx, d.from.Subject(), "pool.drained", "was drained to pool %q%s", d.to.Name(), remains)
	return nil
}
