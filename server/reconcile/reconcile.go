// Package reconcile makes a pool, and then the gateways, match a volume's record.
//
// Every change of a volume takes three steps: it is recorded in the inventory, carried out on the pool, and published
// to the gateways. The record says what is still pending, so the last two steps are one function, Reconcile. It is the
// same whether the change was just requested or was interrupted by a crash or an offline pool. nextStep is the state
// machine.
package reconcile

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/exports"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/space"
	"stowage.dev/stowage/server/usage"
	"stowage.dev/stowage/store/pool"
)

// Config is what a Reconciler works with.
type Config struct {
	Catalog *catalog.Catalog
	Usage   *usage.Tracker
	Space   *space.Accountant
	Exports *exports.Publisher
	Jobs    *jobs.Runner
	Report  *report.Reporter
	Now     func() time.Time
}

// Reconciler carries out recorded changes, and retries those that fail. It is a [catalog.Listener], and is safe for
// concurrent use.
type Reconciler struct {
	Config

	mu           sync.Mutex               // Guards the rest. No I/O is done under it.
	queue        map[*catalog.Volume]bool // The volumes that the maintenance loop will reconcile.
	manifestLost map[*catalog.Volume]bool
	copies       map[*catalog.Volume]runningCopy // Changed only by the holder of the volume's Lock.
}

// runningCopy is the clone or the restore that is writing to a volume.
type runningCopy struct {
	job         *jobs.Job
	restoringTo *catalog.Snapshot // Nil for a clone.
}

// New returns a Reconciler with nothing queued.
func New(config Config) *Reconciler {
	return &Reconciler{
		Config: config, queue: map[*catalog.Volume]bool{}, manifestLost: map[*catalog.Volume]bool{},
		copies: map[*catalog.Volume]runningCopy{},
	}
}

// VolumeChanged implements [catalog.Listener].
func (c *Reconciler) VolumeChanged(v *catalog.Volume, r *record.Volume) {
	if r == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.queue, v)
		delete(c.manifestLost, v)
	}
}

// SnapshotChanged implements [catalog.Listener].
func (*Reconciler) SnapshotChanged(*catalog.Snapshot, *record.Snapshot) {}

// Reconcile does all that is pending for a volume, and publishes it. What fails is retried in the background. The
// caller holds the volume's Lock.
func (c *Reconciler) Reconcile(ctx context.Context, v *catalog.Volume) error {
	c.mu.Lock()
	delete(c.queue, v)
	c.mu.Unlock()
	err := c.applyAndPublish(ctx, v)
	if err != nil {
		c.Enqueue(v)
	}
	return err
}

// FenceAndReconcile is Reconcile for a change that takes access away. It publishes first, so that the fence does not
// wait for the pool.
func (c *Reconciler) FenceAndReconcile(ctx context.Context, v *catalog.Volume) error {
	if err := c.Exports.Publish(ctx, v); err != nil {
		c.Enqueue(v)
		return err
	}
	return c.Reconcile(ctx, v)
}

// Apply does all that is pending for a volume on its pool, without publishing it. The caller holds the volume's Lock.
func (c *Reconciler) Apply(ctx context.Context, v *catalog.Volume) error {
	for next := c.nextStep(v); next != nil; next = c.nextStep(v) { // Each step advances the record, so the loop ends.
		onDisk, err := v.Pool.Online()
		if err != nil {
			return err
		}
		if err := next(ctx, v, onDisk); err != nil {
			return err
		}
	}
	return nil
}

// step does one pending thing on the pool, and records that it is done. It is safe to repeat after a crash.
type step func(context.Context, *catalog.Volume, *pool.Pool) error

// nextStep is the state machine of a volume. It returns nil if nothing is pending, or while a copy is running.
func (c *Reconciler) nextStep(v *catalog.Volume) step {
	if !v.Listed() {
		return nil
	}
	r, copying := v.Record(), c.Job(v) != nil
	cleanup := r.Pending&record.PendingCleanup != 0
	switch {
	case r.State == api.StatePurging:
		return c.remove
	case r.State == api.StateCreating && r.Source == nil:
		return c.create
	case r.State == api.StateCreating && !copying:
		return c.resumeClone
	case r.State == api.StateFailed && cleanup:
		return c.removeFailedClone
	case r.State == api.StateCreating, r.State == api.StateFailed:
		return nil
	case r.State == api.StateRestoring && cleanup:
		return c.cleanUpRestore
	case r.State == api.StateRestoring && !copying:
		return c.resolveInterruptedRestore
	case r.Pending != 0:
		return c.saveManifest
	case c.isManifestOutdated(v):
		return c.updateManifest
	}
	return nil
}

// Enqueue has the maintenance loop reconcile a volume.
func (c *Reconciler) Enqueue(v *catalog.Volume) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v.Listed() {
		c.queue[v] = true
	}
}

// EnqueuePending queues those volumes of a pool that have pending work, after their records were loaded or imported.
func (c *Reconciler) EnqueuePending(p *pools.Pool) {
	for _, v := range c.Catalog.VolumesOn(p) {
		if c.nextStep(v) != nil || len(c.Exports.Revocations().Pending(v.ID)) > 0 {
			c.Enqueue(v)
		}
	}
}

// Queued returns the volumes of a pool that wait to be reconciled.
func (c *Reconciler) Queued(p *pools.Pool) []*catalog.Volume {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(c.queue)), func(v *catalog.Volume) bool { return v.Pool != p })
}

// IsQueued reports whether a volume waits to be reconciled.
func (c *Reconciler) IsQueued(v *catalog.Volume) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.queue[v]
}

// ReconcileQueued reconciles a pool's queued volumes. It skips a volume whose Lock is held, and keeps it queued.
func (c *Reconciler) ReconcileQueued(p *pools.Pool) {
	ctx := p.Context()
	for _, v := range c.Queued(p) {
		if ctx.Err() == nil && v.Lock.TryLock() {
			c.Report.Background(ctx, v.Subject(), c.Reconcile(ctx, v))
			v.Lock.Unlock()
		}
	}
}

// Republish publishes volumes again without their Locks, and queues those that fail.
func (c *Reconciler) Republish(volumes []*catalog.Volume) { c.Exports.PublishAll(volumes, c.Enqueue) }

// Job returns the clone or the restore that is writing to a volume, or nil.
func (c *Reconciler) Job(v *catalog.Volume) *jobs.Job { return c.copyInto(v).job }

func (c *Reconciler) copyInto(v *catalog.Volume) runningCopy {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.copies[v]
}

// copySpec describes a job that copies a source into a volume.
type copySpec struct {
	kind, description string
	from              catalog.Source
	reserved          *space.Copy
	restoringTo       *catalog.Snapshot
	// copy runs without the volume's Lock.
	copy func(ctx context.Context, progress func(doneBytes, totalBytes int64)) error
	// finish records the outcome of copy under the volume's Lock, and returns the job's outcome.
	finish func(ctx context.Context, copyErr error) error
}

// startCopy starts a job, which unpins the source and releases the reserved space. The caller holds the volume's Lock.
func (c *Reconciler) startCopy(ctx context.Context, v *catalog.Volume, spec copySpec) {
	job := c.Jobs.Start(ctx, jobs.Spec{
		Kind: spec.kind, Description: spec.description, About: v.Subject(),
		Host: v.Pool, Queue: jobs.CopyQueue(v.Pool.Name()),
		Run: func(ctx context.Context, job *jobs.Job) error {
			spec.reserved.MakeSpace(ctx)
			err := spec.copy(ctx, job.SetProgress)
			spec.from.Unpin()
			v.Lock.Lock()
			defer v.Lock.Unlock()
			defer spec.reserved.Release()
			c.mu.Lock()
			delete(c.copies, v)
			c.mu.Unlock()
			return spec.finish(context.WithoutCancel(ctx), err)
		},
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	c.copies[v] = runningCopy{job: job, restoringTo: spec.restoringTo}
}

// PinVolume returns a volume as the source of a copy. The caller holds its Lock.
func (c *Reconciler) PinVolume(ctx context.Context, v *catalog.Volume) (catalog.Source, error) {
	onDisk, err := v.RequireReady()
	if err != nil {
		return catalog.Source{}, err
	}
	if err := c.Apply(ctx, v); err != nil { // A resize may still be pending.
		return catalog.Source{}, err
	}
	return v.Pin(onDisk, c.Usage.Of(v).Bytes)
}
