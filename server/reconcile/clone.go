package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/space"
	"stowage.dev/stowage/store/pool"
)

// StartClone fixes the point in time of a clone that is recorded as creating, and starts the job that copies it. It
// unpins the source and releases the reserved space in every case. The caller holds the volume's Lock.
func (c *Reconciler) StartClone(
	ctx context.Context, v *catalog.Volume, onDisk *pool.Pool, from catalog.Source, reserved *space.Copy,
) error {
	begun, err := onDisk.Volumes.BeginClone(v.Record().Manifest, from.Data)
	if err == nil {
		if err = reserved.Confirm(ctx); err != nil {
			begun.Abandon()
		}
	}
	if err != nil {
		from.Unpin()
		reserved.Release()
		return err
	}
	c.StartFill(ctx, v, Filling{
		Kind: "clone", Description: fmt.Sprintf("clone %s as %s", from.Title, v.Subject().Title),
		From: from, Reserved: reserved, Run: begun.Run,
	})
	return nil
}

// Filling is the job that gives a new volume its data, from another volume, a snapshot or outside the appliance.
type Filling struct {
	Kind, Description string
	From              catalog.Source // The job unpins it.
	Reserved          *space.Copy    // The job releases it.
	// Run creates the volume on its pool, all or nothing.
	Run func(ctx context.Context, progress pool.Progress) (pool.Usage, error)
}

// StartFill starts the job for a volume that is recorded as creating, with a source. The caller holds its Lock.
func (c *Reconciler) StartFill(ctx context.Context, v *catalog.Volume, fill Filling) {
	var used pool.Usage
	c.startCopy(ctx, v, copySpec{
		kind: fill.Kind, description: fill.Description, from: fill.From, reserved: fill.Reserved,
		copy: func(ctx context.Context, progress func(int64, int64)) (err error) {
			used, err = fill.Run(ctx, progress)
			return err
		},
		finish: func(ctx context.Context, copyErr error) error {
			var err error
			switch {
			case copyErr == nil:
				err = c.finishClone(ctx, v, used, fill.From.Title)
			case v.Pool.Context().Err() != nil: // The next start resumes the clone.
				return copyErr
			default:
				err = c.failClone(ctx, v, copyErr)
			}
			if err == nil {
				err = c.Reconcile(ctx, v)
			}
			if err = c.Report.Explain(ctx, v.Subject(), err); err != nil {
				c.Enqueue(v)
			}
			return cmp.Or(copyErr, err)
		},
	})
}

// howCreated returns the participle for a volume that has a source.
func howCreated(r record.Volume) string {
	if r.Source.IsExternal() {
		return "created"
	}
	return "cloned"
}

func (c *Reconciler) finishClone(ctx context.Context, v *catalog.Volume, used pool.Usage, from string) error {
	r := v.Edit()
	onDisk, _ := v.Pool.LastOpened()
	if err := applyPermissions(&r, onDisk); err != nil {
		return err
	}
	r.State = api.StateReady
	if err := c.Catalog.Commit(v, r); err != nil {
		return err
	}
	c.Usage.Set(v, used)
	c.Report.Info(ctx, v.Subject(), "volume."+howCreated(r),
		"was %s from %s: %s, in pool %q", howCreated(r), from, api.FormatSize(r.SizeBytes), v.Pool.Name())
	return nil
}

// failClone keeps the record, so that whoever waits for the clone learns why it failed.
func (c *Reconciler) failClone(ctx context.Context, v *catalog.Volume, cause error) error {
	r := v.Edit()
	r.State, r.Pending, r.Problem, r.ProblemAt = api.StateFailed, record.PendingCleanup, cause.Error(), c.Now()
	r.DropNodeGrants()
	if err := c.Catalog.Commit(v, r); err != nil {
		return err
	}
	if !errors.Is(cause, jobs.ErrCancelled) {
		c.Report.Event(ctx, v.Subject(), api.SeverityError, "volume.failed",
			fmt.Sprintf("volume %q could not be %s: %v; create it again", r.Name, howCreated(r), cause))
	}
	return nil
}

// resumeClone deals with a clone that was interrupted. It keeps a complete copy, and starts the copy of a snapshot
// again. The clone of a live volume fails, because its point in time is gone, and so does a volume with an external
// source.
func (c *Reconciler) resumeClone(ctx context.Context, v *catalog.Volume, onDisk *pool.Pool) error {
	r := v.Record()
	// If the inventory is an old copy, the clone may have been in use for a long time.
	if complete, err := onDisk.Volumes.IsComplete(v.ID); err != nil {
		return err
	} else if complete {
		used, err := onDisk.Volumes.Usage(r.Manifest)
		if err != nil {
			return err
		}
		return c.finishClone(ctx, v, used, fmt.Sprintf("%q", r.Source.Ref))
	}
	snapshot := c.Catalog.Snapshot(r.Source.Snapshot)
	if snapshot == nil {
		return c.failClone(ctx, v, jobs.ErrInterrupted)
	}
	from, err := c.Catalog.PinSnapshot(snapshot)
	if err == nil {
		var reserved *space.Copy
		if reserved, err = c.Space.ResumeClone(v, from); err == nil {
			err = c.StartClone(ctx, v, onDisk, from, reserved)
		} else {
			from.Unpin()
		}
	}
	if err == nil || api.CodeOf(err) == api.CodeUnavailable || errors.Is(err, pool.ErrOffline) {
		return err
	}
	return c.failClone(ctx, v, err)
}

func (c *Reconciler) removeFailedClone(_ context.Context, v *catalog.Volume, onDisk *pool.Pool) error {
	r := v.Edit()
	if err := onDisk.Volumes.Remove(r.Manifest); err != nil {
		return err
	}
	// The quota project is free now, and may be another volume's by the time that this record is deleted.
	r.Pending, r.ProjectID = 0, 0
	return c.Catalog.Commit(v, r)
}
