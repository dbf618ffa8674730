package snapshots

import (
	"context"
	"maps"
	"math"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/paging"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/scope"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
)

// among applies the caller's scope and the filter's selector, for which the inventory has no column.
func (s *Service) among(ctx context.Context, filter api.SnapshotFilter) (ids inventory.IDSet, err error) {
	var selector api.Selector
	if filter.Selector != "" {
		if selector, err = api.ParseSelector("selector", filter.Selector); err != nil {
			return nil, err
		}
	} else if !scope.Of(ctx).IsSet() {
		return nil, nil
	}
	ids = inventory.IDSet{}
	for _, snapshot := range s.Catalog.For(ctx).Snapshots() {
		if r := snapshot.Record(); filter.Selector != "" {
			labels, ofVolume := map[string]string{}, r.VolumeLabels
			if v := s.Catalog.Volume(r.VolumeID); v != nil {
				ofVolume = v.Record().Labels
			}
			maps.Copy(labels, ofVolume)
			if maps.Copy(labels, r.Labels); !selector.Matches(labels) {
				continue
			}
		}
		ids[snapshot.ID.String()] = true
	}
	return ids, nil
}

// page runs a query in an order. The inventory does not know what snapshots use, so that order is made in memory.
func (s *Service) page(ctx context.Context, order string, query inventory.SnapshotQuery) (inventory.Page, error) {
	switch order {
	case "", "created", "-created":
		query.NewestFirst = order == "-created"
		return s.Inventory.Snapshots(query)
	case "used", "-used":
	default:
		return inventory.Page{}, report.Invalid("sort",
			"snapshots can be sorted by created or used, and with a minus in reverse")
	}
	wanted := api.Paging{Cursor: query.Cursor, Limit: query.Size, WithTotal: query.WithTotal}
	query.Paging = inventory.Paging{Size: math.MaxInt32}
	all, err := s.Inventory.Snapshots(query)
	if err != nil {
		return all, err
	}
	s.Space.RefreshSnapshots(ctx, s.Space.Pools()...)
	page, err := paging.Of(all.IDs, wanted, func(text string) string {
		id, _ := store.ParseID(text)
		var usedBytes int64
		if snapshot := s.Catalog.Snapshot(id); snapshot != nil {
			usedBytes = s.Space.Ledger(snapshot.Pool).ExclusiveBytes(id)
		}
		return paging.ByAmount(usedBytes, order == "-used", text)
	}, func(text string) string { return text })
	return inventory.Page{IDs: page.Items, NextCursor: page.NextCursor, Total: page.Total}, err
}
