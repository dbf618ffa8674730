package volumes

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/pool"
)

// adopt makes v a volume that serves a directory or an image in place. Its pool holds only the manifest and the
// snapshots.
func (c *creator) adopt(ctx context.Context, v *catalog.Volume, onDisk *pool.Pool, request api.CreateVolume) error {
	about := v.SubjectNamed(request.Name)
	found, err := onDisk.Inspect(request.AdoptPath)
	if err != nil {
		return c.report.ExplainAt(ctx, about, "adopt_path", err)
	}
	overlapsNothing := func() error { return c.catalog.CheckAdoption(request.Name, found.Path) }
	if err := overlapsNothing(); err != nil {
		return err
	}
	kind := record.KindOf(found.Type)
	if request.Type != "" && request.Type != kind.Type() {
		return report.Invalid("type", "%s: %q would make a %s volume; leave the type out", about.Title, found.Path,
			found.Type)
	}
	request.Type = kind.Type()
	if request.SizeBytes, err = kind.AdoptedSize(request.Name, found, request.SizeBytes); err != nil {
		return err
	}
	r, err := c.newRecord(v.ID, request)
	if err != nil {
		return err
	}
	kind.Adopt(&r, found.Path)
	if err := c.commitNew(ctx, v, onDisk, r, overlapsNothing); err != nil {
		return err
	}
	return c.reconciler.Reconcile(ctx, v)
}
