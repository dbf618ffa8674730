package web

import (
	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/recipe"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store"
)

const (
	recentEvents    = 8
	busiestVolumes  = 5
	alarmsShown     = 10
	recentSnapshots = 10

	newestFirst = "-created"
)

type overviewData struct {
	Alarms      []report.Alarm
	MoreAlarms  int64
	Pools       []api.Pool
	Volumes     int64
	Throughput  chart
	Busiest     []load
	Failover    *api.Failover
	Unprotected unprotectedData
	Jobs        api.Page[api.Job]
	Events      []api.Event
}

func (s *Site) allPools(v *visit) ([]api.Pool, error) {
	page, err := s.config.Storage.ListPools(v.ctx, api.Paging{Limit: api.MaxPageSize})
	return page.Items, err
}

func (s *Site) overview(v *visit) error {
	if v.caller.Scope.IsSet() {
		return s.scopeOverview(v)
	}
	pools, err := s.allPools(v)
	if err != nil {
		return err
	}
	events, err := s.config.Storage.Events(v.ctx, api.EventFilter{Paging: api.Paging{Limit: recentEvents}})
	if err != nil {
		return err
	}
	span, alarms := spanOf(v), s.config.Storage.Alarms()
	shown := min(len(alarms), alarmsShown)
	data := overviewData{
		Alarms: alarms[:shown], MoreAlarms: int64(len(alarms) - shown), Pools: pools, Events: events.Items,
		Throughput: span.throughput(s.history.ofAll(span.samples)),
	}
	if data.Jobs, err = s.activeJobs(v, ""); err != nil {
		return err
	}
	if data.Unprotected, err = s.firstUnprotected(); err != nil {
		return err
	}
	if s.config.Failover != nil {
		data.Failover = s.config.Failover()
	}
	for _, pool := range pools {
		data.Volumes += int64(pool.Volumes)
	}
	for _, load := range s.history.busiest(busiestVolumes) {
		if volume := s.config.Access.ByID(load.ID); volume != nil {
			load.Name = volume.Export().Name
			data.Busiest = append(data.Busiest, load)
		}
	}
	v.render("overview", "Overview", data)
	return nil
}

type volumeData struct {
	api.Volume
	HasSecrets  bool
	Charts      []chart
	Recipes     []recipe.Recipe
	MoreRecipes []recipe.Recipe // For hypervisors and desktops.
	BrowseHint  string
	Connections api.Page[api.Connection]
	Snapshots   api.Page[api.Snapshot]
	Jobs        api.Page[api.Job]
	Events      []api.Event
}

func (s *Site) volumePage(v *visit) error {
	storage := s.config.Storage
	read := storage.Volumes.Get
	if v.FormValue("secrets") != "" {
		if err := v.caller.Check(auth.ReadSecrets); err != nil {
			return err
		}
		read = storage.Volumes.GetWithSecrets
	}
	volume, err := read(v.ctx, v.PathValue("volume"))
	if err != nil {
		return err
	}
	id, _ := store.ParseID(volume.ID)
	span := spanOf(v)
	samples := s.history.ofVolume(id, span.samples)
	data := volumeData{
		Volume: volume, Recipes: recipe.For(volume), BrowseHint: recipe.BrowseHint(volume),
		MoreRecipes: recipe.ForOtherSystems(volume),
		HasSecrets:  volume.SMB != nil && volume.SMB.User != "" || hasCHAP(volume),
		Charts:      []chart{span.throughput(samples), span.operations(samples), span.latency(samples)},
	}
	if data.Jobs, err = s.activeJobs(v, volume.ID); err != nil {
		return err
	}
	first := api.Paging{Limit: rowsPerPage}
	data.Connections, err = storage.Exports.Connections(v.ctx, api.ConnectionFilter{Paging: first, Volume: volume.ID})
	if err != nil {
		return err
	}
	data.Snapshots, err = storage.Snapshots.List(v.ctx, api.SnapshotFilter{
		Paging: api.Paging{Limit: recentSnapshots, WithTotal: true}, Volume: volume.ID, Sort: newestFirst,
	})
	if err != nil {
		return err
	}
	events, err := storage.Events(v.ctx, api.EventFilter{Paging: api.Paging{Limit: recentEvents}, Volume: volume.ID})
	data.Events = events.Items
	return show(v, "volume", volume.Name, data, err)
}

// show renders a page, unless getting its data has failed.
func show[Data any](v *visit, name, title string, data Data, err error) error {
	if err == nil {
		v.render(name, title, data)
	}
	return err
}

func (v *visit) volumeFilter(deleted bool) api.VolumeFilter {
	return api.VolumeFilter{
		Paging: v.paging(), Deleted: deleted, Search: trimPasted(v.FormValue("search")), Pool: v.FormValue("pool"),
		Sort: v.FormValue("sort"), Selector: trimPasted(v.FormValue("selector")),
		Client: trimPasted(v.FormValue("client")),
	}
}

type volumeListData struct {
	api.Page[api.Volume]
	Filtered bool
	Problem  string // What is wrong with the filter.
}

// listVolumes reports a mistyped filter on the page itself, where the user can correct it.
func (s *Site) listVolumes(v *visit, deleted bool) (volumeListData, error) {
	filter := v.volumeFilter(deleted)
	page, err := s.config.Storage.Volumes.List(v.ctx, filter)
	data := volumeListData{Page: page, Filtered: filter.Search+filter.Pool+filter.Selector+filter.Client != ""}
	if code := api.CodeOf(err); data.Filtered &&
		(code == api.CodeInvalid || code == api.CodeNotFound || code == api.CodeNodeNotFound) {
		data.Problem, err = err.Error(), nil
	}
	return data, err
}

func (s *Site) volumeList(v *visit) error {
	data, err := s.listVolumes(v, false)
	return show(v, "volumes", "Volumes", data, err)
}

func (s *Site) trashList(v *visit) error {
	data, err := s.listVolumes(v, true)
	return show(v, "trash", "Trash", data, err)
}

func (s *Site) snapshotList(v *visit) error {
	page, err := s.config.Storage.Snapshots.List(v.ctx, api.SnapshotFilter{
		Paging: v.paging(), Volume: v.FormValue("volume"), Sort: newestFirst,
	})
	return show(v, "snapshots", "Snapshots", page, err)
}

func (s *Site) poolList(v *visit) error {
	page, err := s.config.Storage.Pools.List(v.ctx, v.paging())
	return show(v, "pools", "Pools", page, err)
}

func (s *Site) clientList(v *visit) error {
	page, err := s.config.Storage.Exports.Connections(v.ctx, api.ConnectionFilter{
		Paging: v.paging(), Volume: v.FormValue("volume"),
	})
	return show(v, "clients", "Clients", page, err)
}

func (s *Site) nodeList(v *visit) error {
	page, err := s.config.Storage.Nodes.List(v.ctx, v.paging())
	return show(v, "nodes", "Kubernetes nodes", page, err)
}

func (s *Site) eventList(v *visit) error {
	page, err := s.config.Storage.Events(v.ctx, api.EventFilter{
		Paging: v.paging(), Volume: v.FormValue("volume"), Severity: api.Severity(v.FormValue("severity")),
		Search: trimPasted(v.FormValue("search")),
	})
	return show(v, "events", "Events", page, err)
}

func (s *Site) tokenList(v *visit) error {
	page, err := s.config.Tokens.Tokens(v.ctx, v.paging())
	return show(v, "tokens", "Tokens", page, err)
}
