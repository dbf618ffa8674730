package volumes

import (
	"cmp"
	"context"
	"errors"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
)

// List returns a page of volumes.
func (s *Service) List(ctx context.Context, filter api.VolumeFilter) (api.Page[api.Volume], error) {
	page := api.Page[api.Volume]{Items: []api.Volume{}}
	query, err := s.query(filter)
	if err != nil {
		return page, err
	}
	if query.Among, err = s.among(ctx, filter); err != nil {
		return page, err
	}
	found, err := s.page(ctx, query)
	if errors.Is(err, inventory.ErrOrder) {
		return page, report.Invalid("sort",
			"volumes can be sorted by name, size, used, created, pool or type, and with a minus in reverse")
	} else if err != nil {
		return page, s.Report.Explain(ctx, report.Subject{Title: "the list"}, report.FromInventory(err))
	}
	volumes := make([]*catalog.Volume, 0, len(found.IDs))
	for _, text := range found.IDs {
		id, _ := store.ParseID(text)
		if v := s.Catalog.Volume(id); v != nil { // It may just have been purged.
			volumes = append(volumes, v)
		}
	}
	s.Usage.Refresh(ctx, volumes...)
	for _, v := range volumes {
		if view := s.ViewFor(ctx, v); v.Listed() && (view.DeletedAt != nil) == filter.Deleted {
			page.Items = append(page.Items, view)
		}
	}
	page.NextCursor, page.Total = found.NextCursor, found.Total
	return page, nil
}

func (s *Service) query(filter api.VolumeFilter) (inventory.VolumeQuery, error) {
	size, err := filter.Size()
	if err != nil {
		return inventory.VolumeQuery{}, err
	}
	query := inventory.VolumeQuery{
		Paging:  inventory.Paging{Cursor: filter.Cursor, Size: size, WithTotal: filter.WithTotal},
		Trashed: filter.Deleted, Search: api.Fold(filter.Search), Order: cmp.Or(api.Fold(filter.Sort), "name"),
	}
	if searchesLabel(filter) {
		query.Search = ""
	}
	if filter.Type != "" {
		volumeType, err := api.CleanVolumeType(filter.Type)
		if err != nil {
			return query, err
		}
		query.Type = string(volumeType)
	}
	if filter.Pool != "" {
		p, err := s.Pools.Find(filter.Pool)
		if err != nil {
			return query, report.At("pool", err)
		}
		query.Pool = p.Name()
	}
	return query, nil
}

// Summary holds the facts about a volume that are cheap to collect for all volumes at once.
type Summary struct {
	ID         store.ID
	Name, Pool string
	Type       api.VolumeType
	State      api.State
	SizeBytes  int64
	UsedBytes  int64             // A few seconds old at most, while its pool answers.
	Faulted    bool              // Some initiator may have lost acknowledged writes.
	Labels     map[string]string // The caller must not change it.

	InodeLimit, UsedInodes int64 // The limit is zero if there is none.
}

// Summaries returns the volumes outside the trash, in no order. It reads only memory.
func (s *Service) Summaries() []Summary {
	live := s.Catalog.Live()
	summaries := make([]Summary, len(live))
	for i, v := range live {
		r := v.Record()
		state, _ := s.Catalog.Condition(v)
		summaries[i] = Summary{
			ID: v.ID, Name: r.Name, Pool: v.Pool.Name(), Type: r.Kind().Type(), State: state,
			SizeBytes: r.SizeBytes, UsedBytes: s.Usage.Of(v).Bytes, Labels: r.Labels,
			Faulted:    len(v.CacheStatus().Faults) > 0,
			InodeLimit: r.InodeLimit, UsedInodes: s.Usage.Of(v).Inodes,
		}
	}
	return summaries
}

// Alarms returns what is wrong with the volumes of a pool. It reads only memory.
func (s *Service) Alarms(p *pools.Pool) []report.Alarm {
	var alarms []report.Alarm
	for _, v := range s.Catalog.VolumesOn(p) {
		r := v.Record()
		if r.Trashed() {
			continue
		}
		if _, problem := s.Catalog.Condition(v); problem != "" {
			alarms = append(alarms, v.Subject().Alarm(api.SeverityError, problem))
		}
	}
	return alarms
}
