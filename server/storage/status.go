package storage

import (
	"cmp"
	"context"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/report"
)

// maxVolumeConcerns bounds the volumes and snapshots that Concerns names.
const maxVolumeConcerns = 100

// Events returns a page of events, the newest first. The events of a purged volume are found by its ID.
func (s *Storage) Events(ctx context.Context, filter api.EventFilter) (api.Page[api.Event], error) {
	if err := s.Catalog.For(ctx).ResolveFilter(&filter.Volume); err != nil {
		return api.Page[api.Event]{}, err
	}
	return s.events.EventsOf(s.visibleVolumeIDs(ctx), filter)
}

// ListJobs returns a page of jobs, the newest first.
func (s *Storage) ListJobs(ctx context.Context, filter api.JobFilter) (api.Page[api.Job], error) {
	if err := s.Catalog.For(ctx).ResolveFilter(&filter.Volume); err != nil {
		return api.Page[api.Job]{}, err
	}
	return s.Jobs.List(ctx, filter)
}

// CountPendingGrants returns how many changes of grants and groups apply to new requests, but still wait for requests
// in flight or for a manifest.
func (s *Storage) CountPendingGrants() int {
	return s.Exports.Revocations().Count() + s.Groups.CountPending()
}

// Concerns returns what is wrong now, the errors first. It reads only memory.
func (s *Storage) Concerns() []report.Concern {
	var concerns, ofVolumes []report.Concern
	if err := s.events.Err(); err != nil {
		concerns = append(concerns, report.Concern{Severity: api.SeverityError, Message: err.Error()})
	}
	for _, source := range s.moreConcerns {
		concerns = append(concerns, source()...)
	}
	for _, p := range s.Pools.All() {
		concerns = append(concerns, s.poolConcerns(p)...)
		if p.Err() == nil { // An offline pool is one concern, and not one for each of its volumes.
			ofPool, filling := s.Space.Concerns(p)
			concerns = append(concerns, ofPool...)
			ofVolumes = slices.Concat(ofVolumes, filling, s.Volumes.Concerns(p), s.Snapshots.Concerns(p))
		}
	}
	slices.SortFunc(ofVolumes, worstFirst)
	concerns = append(concerns, ofVolumes[:min(len(ofVolumes), maxVolumeConcerns)]...)
	slices.SortFunc(concerns, worstFirst)
	return concerns
}

func (s *Storage) poolConcerns(p *pools.Pool) []report.Concern {
	onDisk, err := p.Online()
	if err != nil {
		return []report.Concern{{Severity: api.SeverityError, Pool: p.Name(), Message: err.Error()}}
	}
	var concerns []report.Concern
	about := p.Subject()
	for _, mismatch := range s.Recovery.Mismatches(p) {
		concerns = append(concerns,
			report.Concern{Severity: api.SeverityWarning, Pool: p.Name(), Message: about.Title + " " + mismatch})
	}
	for _, warning := range s.Catalog.InfoOf(p, onDisk).Warnings() {
		concerns = append(concerns, about.Concern(api.SeverityWarning, warning))
	}
	return concerns
}

// worstFirst relies on "error" sorting before "warning".
func worstFirst(a, b report.Concern) int {
	return cmp.Or(cmp.Compare(a.Severity, b.Severity), cmp.Compare(a.Message, b.Message))
}
