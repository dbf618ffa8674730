package volumes

import (
	"context"
	"slices"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/paging"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/scope"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
)

// searchesLabel reports whether a search has the form KEY=VALUE. The inventory's index holds no keys.
func searchesLabel(filter api.VolumeFilter) bool { return strings.Contains(filter.Search, "=") }

// among applies the caller's scope and those parts of a filter that the inventory has no column for.
func (s *Service) among(ctx context.Context, filter api.VolumeFilter) (inventory.IDSet, error) {
	var tests []func(*record.Volume) bool
	if searchesLabel(filter) {
		key, value, _ := strings.Cut(filter.Search, "=")
		text := api.Fold(key) + "=" + api.Fold(value)
		tests = append(tests, func(r *record.Volume) bool {
			for key, value := range r.Labels {
				if strings.Contains(strings.ToLower(key+"="+value), text) {
					return true
				}
			}
			return false
		})
	}
	if filter.Selector != "" {
		selector, err := api.ParseSelector("selector", filter.Selector)
		if err != nil {
			return nil, err
		}
		tests = append(tests, func(r *record.Volume) bool { return selector.Matches(r.Labels) })
	}
	if filter.Client != "" {
		admits, err := s.lists.admitting(scope.Of(ctx), filter.Client)
		if err != nil {
			return nil, err
		}
		tests = append(tests, admits)
	}
	if len(tests) == 0 && !scope.Of(ctx).IsSet() {
		return nil, nil
	}
	ids := inventory.IDSet{}
	for _, v := range s.Catalog.For(ctx).Volumes() {
		r := s.Exports.Enforced(v)
		if !slices.ContainsFunc(tests, func(passes func(*record.Volume) bool) bool { return !passes(&r) }) {
			ids[v.ID.String()] = true
		}
	}
	return ids, nil
}

// admitting returns the test of whether a volume admits a host, or has a grant to a network or a group.
func (l *accessLists) admitting(caller scope.Scope, client string) (func(*record.Volume) bool, error) {
	if who, err := api.ParseWho("client", client); err == nil &&
		(who.Group != "" || who.Network.IsValid() && !who.Network.IsSingleIP()) {
		return func(r *record.Volume) bool {
			_, granted := r.Grants.To(who.String())
			return granted
		}, nil
	}
	asked, err := l.parseHost(caller, client)
	return func(r *record.Volume) bool {
		_, admitted := l.decidingGrant(r, asked)
		return admitted
	}, err
}

// page runs a query. The inventory does not know what volumes use, so that order is made in memory.
func (s *Service) page(ctx context.Context, query inventory.VolumeQuery) (inventory.Page, error) {
	order, largestFirst := strings.CutPrefix(query.Order, "-")
	if order != "used" {
		return s.Inventory.Volumes(query)
	}
	wanted := api.Paging{Cursor: query.Cursor, Limit: query.Size, WithTotal: query.WithTotal}
	query.Order, query.Paging = "name", inventory.Paging{Size: catalog.MaxVolumes}
	all, err := s.Inventory.Volumes(query)
	if err != nil {
		return all, err
	}
	var volumes []*catalog.Volume
	for _, text := range all.IDs {
		id, _ := store.ParseID(text)
		if v := s.Catalog.Volume(id); v != nil {
			volumes = append(volumes, v)
		}
	}
	if wanted.Cursor == "" {
		s.Usage.Refresh(ctx, volumes...)
	}
	page, err := paging.Of(volumes, wanted, func(v *catalog.Volume) string {
		return paging.ByAmount(s.Usage.Of(v).Bytes, largestFirst, v.Record().Name+" "+v.ID.String())
	}, func(v *catalog.Volume) string { return v.ID.String() })
	return inventory.Page{IDs: page.Items, NextCursor: page.NextCursor, Total: page.Total}, err
}

// nameSource adds the names of a clone's source, as far as the caller sees it.
func (s *Service) nameSource(ctx context.Context, source *api.Source) {
	view := s.Catalog.For(ctx)
	if snapshot, err := view.FindSnapshot(source.SnapshotID); err == nil {
		source.VolumeName, source.SnapshotName = snapshot.Record().VolumeName, snapshot.Record().Name
	}
	if v := view.Lookup(source.VolumeID); v != nil {
		source.VolumeName = v.Record().Name
	}
}
