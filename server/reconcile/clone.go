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
	begun, err := onDisk.BeginClone(v.Record().Manifest, from.Data)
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
	var used pool.Usage
	c.startCopy(ctx, v, copySpec{
		kind: "clone", description: fmt.Sprintf("clone %s as %s", from.Title, v.Subject().Title),
		from: from, reserved: reserved,
		copy: func(ctx context.Context, progress func(int64, int64)) (err error) {
			used, err = begun.Run(ctx, progress)
			return err
		},
		finish: func(ctx context.Context, copyErr error) error {
			var err error
			switch {
			case copyErr == nil:
				err = c.finishClone(ctx, v, used, from.Title)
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
	return nil
}

func (c *Reconciler) finishClone(ctx context.Context, v *catalog.Volume, used pool.Usage, from string) error {
	r := v.Edit()
	r.State = api.StateReady
	if err := c.Catalog.Commit(v, r); err != nil {
		return err
	}
	c.Usage.Set(v, used)
	c.Report.Info(ctx, v.Subject(), "volume.cloned",
		"was cloned from %s: %s, in pool %q", from, api.FormatSize(r.SizeBytes), v.Pool.Name())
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
			fmt.Sprintf("volume %q could not be cloned: %v; create it again", r.Name, cause))
	}
	return nil
}

// resumeClone deals with a clone that was interrupted. It keeps a complete copy, and starts the copy of a snapshot
// again. The clone of a live volume fails, because its point in time is gone.
func (c *Reconciler) resumeClone(ctx context.Context, v *catalog.Volume, onDisk *pool.Pool) error {
	r := v.Record()
	// If the inventory is an old copy, the clone may have been in use for a long time.
	if complete, err := onDisk.HasVolume(v.ID); err != nil {
		return err
	} else if complete {
		used, err := onDisk.Usage(r.Manifest)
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
	if err := onDisk.Remove(r.Manifest); err != nil {
		return err
	}
	// The quota project is free now, and may be another volume's by the time that this record is deleted.
	r.Pending, r.ProjectID = 0, 0
	return c.Catalog.Commit(v, r)
}
