package reconcile

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/revocations"
)

// applyAndPublish does the work of Reconcile. The revocations that were pending when it began are finished once the
// manifest has them and the fence has succeeded.
func (c *Reconciler) applyAndPublish(ctx context.Context, v *catalog.Volume) error {
	tracker := c.Exports.Revocations()
	pending := tracker.Pending(v.ID)
	applied := c.commitRevocations(v, pending)
	if applied == nil {
		applied = c.Apply(ctx, v)
	}
	if err := c.Exports.Publish(ctx, v); err != nil || len(pending) == 0 {
		return cmp.Or(applied, err)
	}
	// If the volume's directory is gone, its manifest is gone too, and so cannot restore a revoked grant.
	if applied != nil && !errors.Is(applied, fs.ErrNotExist) {
		return applied
	}
	// A volume that has left the catalog without a purge can be read from its manifest again.
	if v.Listed() || v.Record().State == api.StatePurging {
		if err := tracker.Finish(v.ID, pending); err != nil {
			return report.FromInventory(err)
		}
	}
	return applied
}

// commitRevocations puts pending revocations into the volume's record, unless it has them already.
func (c *Reconciler) commitRevocations(v *catalog.Volume, pending revocations.List) error {
	if len(pending) == 0 || !v.Listed() {
		return nil
	}
	r := v.Edit()
	enforced := pending.Enforced(r.Grants)
	if slices.Equal(enforced, r.Grants) {
		return nil
	}
	r.Grants = enforced
	r.Pending |= record.PendingManifest
	return c.Catalog.Commit(v, r)
}
