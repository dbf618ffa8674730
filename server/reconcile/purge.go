package reconcile

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/record"
)

// PurgeReason says why a volume is purged, as the event that records it.
type PurgeReason struct {
	severity      api.Severity
	kind, message string
}

// The reasons for a purge.
var (
	PurgeRequested = PurgeReason{api.SeverityInfo, "volume.purged", "was purged"}
	PurgeExpired   = PurgeReason{api.SeverityInfo, "trash.expired", "was purged, because its time in the trash is over"}
	PurgeEvicted   = PurgeReason{
		api.SeverityWarning, "trash.evicted", "was purged from the trash early, because the pool is short of space",
	}
)

// NotInTrash returns the error for a reference that matches no volume in the trash.
func NotInTrash(ref string) error {
	return api.Errorf(api.CodeNotFound,
		"the trash holds no volume %.70q; `stowage volume list --deleted` shows what it holds", ref)
}

// Purge removes a volume that is still in the trash. The caller holds its Lock.
func (c *Reconciler) Purge(ctx context.Context, v *catalog.Volume, reason PurgeReason) error {
	r := v.Edit()
	if !v.Listed() || !r.Trashed() {
		return NotInTrash(r.Name)
	}
	onDisk, err := v.Pool.Online()
	if err != nil {
		return err
	}
	if r.State == api.StateDeleted && r.Pending == 0 {
		// The pool may have been rolled back in order to get this very volume back.
		if saved, err := onDisk.Volumes.LoadManifest(v.ID); err != nil && !record.IsManifestLost(err) {
			return err
		} else if err == nil && saved.DeletedAt == nil {
			problem := api.Errorf(api.CodePrecondition,
				"volume %q is not purged, because its pool says that it has been "+
					"undeleted, as %q; undelete it here too, and delete it again if it is not wanted",
				r.Name, saved.Name)
			c.Report.Failure(ctx, v.Subject(), "pool.mismatch", problem.Detail)
			return problem
		}
	}
	if r.State != api.StatePurging {
		r.State = api.StatePurging
		if err := c.Catalog.Commit(v, r, v.RequireUnread); err != nil {
			return err
		}
		c.Report.Event(ctx, v.Subject(), reason.severity, reason.kind, v.Subject().Title+" "+reason.message)
	}
	return c.Reconcile(ctx, v)
}

// Discard removes a volume that never became ready. The caller holds its Lock.
func (c *Reconciler) Discard(ctx context.Context, v *catalog.Volume) error {
	r := v.Edit()
	r.DropNodeGrants()
	r.State, r.DeletedAt = api.StatePurging, new(c.Now())
	if err := c.Catalog.Commit(v, r); err != nil {
		return err
	}
	c.Report.Info(ctx, v.Subject(), "volume.purged", "was removed, having never been ready")
	return c.Reconcile(ctx, v)
}
