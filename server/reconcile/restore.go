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

// IsRestoring reports whether a job is restoring a volume to this snapshot.
func (c *Reconciler) IsRestoring(v *catalog.Volume, to *catalog.Snapshot) bool {
	return c.copyInto(v).restoringTo == to
}

// StartRestore starts the job for a volume that is recorded as restoring. The from argument is the pinned snapshot.
// The job unpins it and releases the reserved space. The caller holds the volume's Lock.
func (c *Reconciler) StartRestore(
	ctx context.Context, v *catalog.Volume, onDisk *pool.Pool, to *catalog.Snapshot, from catalog.Source,
	reserved *space.Copy,
) {
	manifest := v.Record().Manifest
	c.startCopy(ctx, v, copySpec{
		kind: "restore", description: fmt.Sprintf("restore %s to %s", v.Subject().Title, from.Title),
		from: from, reserved: reserved, restoringTo: to,
		copy: func(ctx context.Context, progress func(int64, int64)) error {
			c.Usage.AwaitRecount(v)
			return onDisk.Restore(ctx, manifest, to.Record().Snapshot, progress)
		},
		finish: func(ctx context.Context, copyErr error) error {
			err := c.resolveRestore(ctx, v, onDisk, from.Title, copyErr)
			err = c.Report.Explain(ctx, v.Subject(), cmp.Or(err, c.Reconcile(ctx, v)))
			if v.Record().Problem != "" {
				return cmp.Or(copyErr, err)
			}
			return err
		},
	})
}

func (c *Reconciler) resolveInterruptedRestore(ctx context.Context, v *catalog.Volume, onDisk *pool.Pool) error {
	return c.resolveRestore(ctx, v, onDisk, "a snapshot", jobs.ErrInterrupted)
}

// resolveRestore records how a restore ended. It asks the pool whether the restore committed, because an error can
// occur after the rename that commits it. The pool can tell only until the restore is cleaned up.
func (c *Reconciler) resolveRestore(
	ctx context.Context, v *catalog.Volume, onDisk *pool.Pool, to string, cause error,
) error {
	r := v.Edit()
	restored, err := onDisk.Volumes.Restored(r.Manifest)
	if err != nil {
		return err
	}
	r.Pending |= record.PendingCleanup
	if !restored && cause != nil {
		r.Problem, r.ProblemAt = fmt.Sprintf("%s: %v", api.ProblemNotRestored, cause), c.Now()
	} else {
		r.Kind().Restored(&r)
	}
	if err := c.Catalog.Commit(v, r); err != nil {
		return err
	}
	switch {
	case r.Problem == "":
		c.Report.Info(ctx, v.Subject(), "volume.restored", "was restored to %s", to)
	case !errors.Is(cause, jobs.ErrCancelled):
		c.Report.Event(ctx, v.Subject(), api.SeverityError, "volume.failed", v.Subject().Title+": "+r.Problem)
	}
	if restored && !errors.Is(cause, jobs.ErrInterrupted) {
		c.Report.Background(ctx, v.Subject(), cause) // The restore worked, but the disk needs attention.
	}
	return nil
}

// cleanUpRestore completes a restore. The volume is not served before that, because its quota is off while it holds
// both the old data and the new.
func (c *Reconciler) cleanUpRestore(_ context.Context, v *catalog.Volume, onDisk *pool.Pool) error {
	r := v.Edit()
	if err := onDisk.Volumes.CleanUpRestore(r.Manifest); err != nil {
		return err
	}
	if err := applyPermissions(&r, onDisk); err != nil {
		return err
	}
	if r.State == api.StateRestoring && r.Problem == "" { // An initiator that was cut off still caches the old data.
		if err := onDisk.Volumes.FaultLoggedIn(r.Manifest, api.FaultRestored); err != nil {
			return err
		}
	}
	r.State = api.StateReady
	r.Pending &^= record.PendingCleanup
	return c.Catalog.Commit(v, r)
}
