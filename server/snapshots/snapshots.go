// Package snapshots takes, lists, holds and deletes snapshots, and restores volumes to them.
//
// Like a volume, a snapshot is recorded in the inventory before its pool is touched, and an interrupted change is
// finished or undone later: see reconcile.go. Every error that the API's methods return is an [*api.Error].
package snapshots

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/exports"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/reconcile"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/space"
	"stowage.dev/stowage/server/usage"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
)

// Config is what a Service works with.
type Config struct {
	Inventory  *inventory.DB // For listings.
	Catalog    *catalog.Catalog
	Usage      *usage.Tracker
	Space      *space.Accountant
	Exports    *exports.Publisher
	Reconciler *reconcile.Reconciler
	Jobs       *jobs.Runner
	Report     *report.Reporter
	Now        func() time.Time
	// ViewVolume returns a volume as the API shows it.
	ViewVolume func(context.Context, *catalog.Volume) api.Volume
}

// Service manages snapshots. It is a [catalog.Listener], and is safe for concurrent use.
type Service struct {
	Config

	mu      sync.Mutex                      // Guards the rest. No I/O is done under it.
	pending map[*catalog.Snapshot]bool      // The snapshots whose records have pending work.
	copying map[*catalog.Snapshot]*jobs.Job // The snapshots that are being copied.
	groups  map[store.ID]map[*catalog.Snapshot]bool
}

// New returns a Service.
func New(config Config) *Service {
	return &Service{
		Config: config, pending: map[*catalog.Snapshot]bool{}, copying: map[*catalog.Snapshot]*jobs.Job{},
		groups: map[store.ID]map[*catalog.Snapshot]bool{},
	}
}

// VolumeChanged implements [catalog.Listener].
func (*Service) VolumeChanged(*catalog.Volume, *record.Volume) {}

// SnapshotChanged implements [catalog.Listener].
func (s *Service) SnapshotChanged(snapshot *catalog.Snapshot, r *record.Snapshot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.indexLocked(snapshot, r != nil)
	if r != nil && (r.State == api.StateCreating || r.State == api.StateDeleting || r.Pending != 0) {
		s.pending[snapshot] = true
	} else {
		delete(s.pending, snapshot)
	}
}

// job returns the job that is copying a snapshot, or nil.
func (s *Service) job(snapshot *catalog.Snapshot) *jobs.Job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.copying[snapshot]
}

// Get returns a snapshot, by its ID or as VOLUME@SNAPSHOT.
func (s *Service) Get(ctx context.Context, ref string) (api.Snapshot, error) {
	snapshot, err := s.Catalog.For(ctx).FindSnapshot(ref)
	if err != nil {
		return api.Snapshot{}, err
	}
	s.Space.RefreshSnapshots(ctx, snapshot.Pool)
	return s.view(snapshot), nil
}

// List returns a page of snapshots.
func (s *Service) List(ctx context.Context, filter api.SnapshotFilter) (api.Page[api.Snapshot], error) {
	page := api.Page[api.Snapshot]{Items: []api.Snapshot{}}
	size, err := filter.Size()
	if err != nil {
		return page, err
	}
	if err := s.Catalog.For(ctx).ResolveFilter(&filter.Volume); err != nil {
		return page, err
	}
	among, err := s.among(ctx, filter)
	if err != nil {
		return page, err
	}
	found, err := s.page(ctx, api.Fold(filter.Sort), inventory.SnapshotQuery{
		Among:    among,
		Paging:   inventory.Paging{Cursor: filter.Cursor, Size: size, WithTotal: filter.WithTotal},
		VolumeID: filter.Volume, Name: api.Fold(filter.Name), Owner: api.Fold(filter.Owner),
	})
	if err != nil {
		return page, s.Report.Explain(ctx, report.Subject{Title: "the list"}, report.FromInventory(err))
	}
	s.Space.RefreshSnapshots(ctx, s.Space.Pools()...)
	for _, text := range found.IDs {
		id, _ := store.ParseID(text)
		if snapshot := s.Catalog.Snapshot(id); snapshot != nil { // It may just have been deleted.
			page.Items = append(page.Items, s.view(snapshot))
		}
	}
	page.NextCursor, page.Total = found.NextCursor, found.Total
	return page, nil
}

func (s *Service) view(snapshot *catalog.Snapshot) api.Snapshot {
	r := snapshot.Record()
	view := api.Snapshot{
		ID: snapshot.ID.String(), Name: r.Name, VolumeID: r.VolumeID.String(), VolumeName: r.VolumeName,
		Type: api.VolumeType(r.Type), Pool: snapshot.Pool.Name(), State: r.State, Problem: r.Problem,
		SizeBytes: r.SizeBytes, DataBytes: r.UsedBytes,
		Caveat: r.Caveat, Labels: maps.Clone(r.Labels), CreatedAt: r.CreatedAt, Held: r.Held, Owner: r.Owner,
	}
	if r.Unstable.Count > 0 {
		view.UnstableFiles = &api.UnstableFiles{Count: r.Unstable.Count, Paths: slices.Clone(r.Unstable.Paths)}
		view.Caveat = describeUnstable(r.Unstable)
	}
	if r.Group != nil {
		view.Group = r.Group.ID.String()
	}
	view.UsedBytes = s.Space.Ledger(snapshot.Pool).ExclusiveBytes(snapshot.ID)
	if v := s.Catalog.Volume(r.VolumeID); v != nil { // An undelete may have renamed the volume.
		view.VolumeName = v.Record().Name
		if r.State == api.StateReady && v.Record().Serves(api.ProtocolISCSI) && v.Pool == snapshot.Pool &&
			v.RequireLive() == nil {
			view.ISCSITarget = access.SnapshotTarget(v.ID, snapshot.ID)
		}
	}
	if r.State == api.StateCreating {
		view.Progress = s.job(snapshot).Progress()
	}
	if offline := snapshot.Pool.Err(); offline != nil && r.State == api.StateReady {
		view.State, view.Problem = api.StateOffline, offline.Error()
	}
	return view
}

// Alarms returns an error for each failed snapshot of a pool.
func (s *Service) Alarms(p *pools.Pool) []report.Alarm {
	var alarms []report.Alarm
	for _, snapshot := range s.Catalog.SnapshotsOn(p) {
		if r := snapshot.Record(); r.State == api.StateFailed {
			alarms = append(alarms,
				snapshot.Subject().Alarm(api.SeverityError, r.Problem+"; take it again, or delete it"))
		}
	}
	return alarms
}
