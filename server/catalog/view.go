package catalog

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/scope"
	"stowage.dev/stowage/store"
)

// View is the catalog as one caller sees it. What lies outside the caller's scope is not found, with the same error as
// if it did not exist. Whatever serves a request must look volumes and snapshots up, and commit them, through a View.
type View struct {
	catalog *Catalog
	scope   scope.Scope
}

// For returns the view of the caller of ctx.
func (c *Catalog) For(ctx context.Context) View { return View{c, scope.Of(ctx)} }

// Lookup is [View.Lookup] without a scope.
func (c *Catalog) Lookup(ref string) *Volume { return View{catalog: c}.Lookup(ref) }

// Find is [View.Find] without a scope.
func (c *Catalog) Find(ref string) (*Volume, error) { return View{catalog: c}.Find(ref) }

// FindSnapshot is [View.FindSnapshot] without a scope.
func (c *Catalog) FindSnapshot(ref string) (*Snapshot, error) {
	return View{catalog: c}.FindSnapshot(ref)
}

// Sees reports whether a volume, which may be nil, is in the view.
func (w View) Sees(v *Volume) bool { return v != nil && w.scope.Covers(v.Record().Labels) }

// SeesSnapshot reports whether a snapshot, which may be nil, is in the view. A snapshot belongs to its volume's scope.
// Once the volume is purged, the labels that it had when the snapshot was taken decide.
func (w View) SeesSnapshot(s *Snapshot) bool {
	w.catalog.mu.RLock()
	defer w.catalog.mu.RUnlock()
	return w.seesSnapshotLocked(s)
}

func (w View) seesSnapshotLocked(s *Snapshot) bool {
	if s == nil {
		return false
	}
	if v := w.catalog.volumes[s.Record().VolumeID]; v != nil {
		return w.Sees(v)
	}
	return w.scope.Covers(s.Record().VolumeLabels)
}

// SeesID reports whether an object that belongs to the volume with this ID, such as a job, is in the view. An object
// that belongs to no volume, or to a purged one, is visible only without a scope.
func (w View) SeesID(id store.ID) bool { return !w.scope.IsSet() || w.Sees(w.catalog.Volume(id)) }

// Volumes returns the volumes in the view, those in the trash included, in no order.
func (w View) Volumes() (seen []*Volume) {
	w.catalog.mu.RLock()
	defer w.catalog.mu.RUnlock()
	for _, v := range w.catalog.volumes {
		if w.Sees(v) {
			seen = append(seen, v)
		}
	}
	return seen
}

// Snapshots returns the snapshots in the view, in no order.
func (w View) Snapshots() (seen []*Snapshot) {
	w.catalog.mu.RLock()
	defer w.catalog.mu.RUnlock()
	for _, s := range w.catalog.snapshots {
		if w.seesSnapshotLocked(s) {
			seen = append(seen, s)
		}
	}
	return seen
}

// Quota returns the caller's quota, or nil if it has none.
func (w View) Quota() *api.Quota {
	if w.scope.QuotaBytes == 0 {
		return nil
	}
	quota := &api.Quota{LimitBytes: w.scope.QuotaBytes}
	for _, v := range w.Volumes() {
		quota.ProvisionedBytes += provisionedBytes(v.Record())
	}
	for _, s := range w.Snapshots() {
		quota.SnapshotBytes += w.catalog.config.SnapshotBytes(s)
	}
	return quota
}

// AdmitSnapshot refuses a new snapshot of a volume if the caller has exceeded its quota.
func (w View) AdmitSnapshot(v *Volume) error {
	if quota := w.Quota(); quota != nil {
		return w.scope.CheckSnapshotQuota(v.Record().Name, *quota)
	}
	return nil
}

func provisionedBytes(r *record.Volume) int64 {
	if r.Trashed() || r.State == api.StateFailed {
		return 0
	}
	return r.SizeBytes
}

// Commit is [Catalog.Commit] for a change that the caller has asked for. It refuses one that leaves the scope, lifts an
// I/O limit or exceeds the quota. It checks under the commit lock, so that concurrent requests cannot exceed the quota
// together.
func (w View) Commit(v *Volume, next record.Volume, checks ...Check) error {
	return w.catalog.Commit(v, next, append(checks, func() error { return w.Admit(v, &next) })...)
}

// Admit is the check of [View.Commit]. Calling it earlier too gives its refusal precedence over a pool's.
func (w View) Admit(v *Volume, next *record.Volume) error {
	if !w.scope.IsSet() {
		return nil
	}
	old := &record.Volume{}
	if v.Listed() {
		if old = v.Record(); !w.Sees(v) {
			return VolumeNotFound(old.Name)
		}
	}
	if err := w.scope.CheckLabels(old.Labels, next.Labels); err != nil {
		return err
	}
	if err := w.scope.CheckIOLimits(next.Name, old.IOLimits, next.IOLimits); err != nil {
		return err
	}
	if added := provisionedBytes(next) - provisionedBytes(old); added > 0 && w.scope.QuotaBytes > 0 {
		return w.scope.CheckQuota(next.Name, *w.Quota(), added)
	}
	return nil
}
