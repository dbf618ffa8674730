package storage

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/report"
)

// maxVolumeAlarms bounds the volumes and snapshots that Alarms names.
const maxVolumeAlarms = 100

// Events returns a page of events, the newest first. The events of a purged volume are found by its ID.
func (s *Storage) Events(ctx context.Context, filter api.EventFilter) (api.Page[api.Event], error) {
	typed := filter.Volume
	if err := s.Catalog.For(ctx).ResolveFilter(&filter.Volume); err != nil {
		if filter.Volume = s.purgedVolumeID(ctx, typed); filter.Volume == "" || api.CodeOf(err) != api.CodeNotFound {
			return api.Page[api.Event]{}, err
		}
	}
	return s.events.EventsFor(s.readerOf(ctx), filter)
}

// AwaitEvents returns when [Storage.Events] would list an event or fail, or when ctx ends.
func (s *Storage) AwaitEvents(ctx context.Context, filter api.EventFilter) {
	const restBetweenLooks = 100 * time.Millisecond // A flood of other events must not keep the inventory busy.
	for filter.Limit, filter.WithTotal = 1, false; ctx.Err() == nil; {
		lastID := s.events.LastID()
		if page, err := s.Events(ctx, filter); err != nil || len(page.Items) > 0 {
			return
		}
		filter.After = max(filter.After, lastID)
		select {
		case <-time.After(restBetweenLooks):
			s.events.AwaitAfter(ctx, lastID)
		case <-ctx.Done():
		}
	}
}

// purgedVolumeID returns the ID of the volume that the log last mentions by this name, or "". Only the log remembers
// the name of a purged volume.
func (s *Storage) purgedVolumeID(ctx context.Context, name string) string {
	title := fmt.Sprintf("volume %q", api.Fold(name))
	mentions, _ := s.events.EventsFor(s.readerOf(ctx), api.EventFilter{Search: title}) // An error finds none.
	for _, event := range mentions.Items {
		if strings.HasPrefix(event.Message, title) && event.VolumeID != "" {
			return event.VolumeID
		}
	}
	return ""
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

// Alarms returns what is wrong now, the errors first. It reads only memory.
func (s *Storage) Alarms() []report.Alarm {
	var alarms, ofVolumes []report.Alarm
	if err := s.events.Err(); err != nil {
		alarms = append(alarms, report.Alarm{Severity: api.SeverityError, Message: err.Error()})
	}
	for _, source := range s.moreAlarms {
		alarms = append(alarms, source()...)
	}
	for _, p := range s.Pools.All() {
		alarms = append(alarms, s.poolAlarms(p)...)
		if p.Err() == nil { // An offline pool is one alarm, and not one for each of its volumes.
			ofPool, filling := s.Space.Alarms(p)
			alarms = append(alarms, ofPool...)
			ofVolumes = slices.Concat(ofVolumes, filling, s.Volumes.Alarms(p), s.Snapshots.Alarms(p))
		}
	}
	slices.SortFunc(ofVolumes, worstFirst)
	alarms = append(alarms, ofVolumes[:min(len(ofVolumes), maxVolumeAlarms)]...)
	slices.SortFunc(alarms, worstFirst)
	return alarms
}

func (s *Storage) poolAlarms(p *pools.Pool) []report.Alarm {
	onDisk, err := p.Online()
	if err != nil {
		return []report.Alarm{{Severity: api.SeverityError, Pool: p.Name(), Message: err.Error()}}
	}
	var alarms []report.Alarm
	about := p.Subject()
	for _, mismatch := range s.Recovery.Mismatches(p) {
		alarms = append(alarms,
			report.Alarm{Severity: api.SeverityWarning, Pool: p.Name(), Message: about.Title + " " + mismatch})
	}
	for _, warning := range s.Catalog.InfoOf(p, onDisk).Warnings() {
		alarms = append(alarms, about.Alarm(api.SeverityWarning, warning))
	}
	return alarms
}

// worstFirst relies on "error" sorting before "warning".
func worstFirst(a, b report.Alarm) int {
	return cmp.Or(cmp.Compare(a.Severity, b.Severity), cmp.Compare(a.Message, b.Message))
}
