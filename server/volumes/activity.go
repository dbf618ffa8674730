package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
)

// maxConcerns bounds the volumes and snapshots that Attention names.
const maxConcerns = 100

// Connections returns a page of the clients that are using volumes now.
func (m *Manager) Connections(ctx context.Context, filter api.ConnectionFilter) (api.Page[api.Connection], error) {
	list := m.config.Access.Connections
	if filter.Volume != "" {
		v, err := m.find(filter.Volume)
		if err != nil {
			return api.Page[api.Connection]{}, at("volume", err)
		}
		published := m.config.Access.ByID(v.id)
		if published == nil {
			return api.Page[api.Connection]{Items: []api.Connection{}}, nil
		}
		list = published.Connections
	}
	connections, err := list(ctx)
	if err != nil {
		return api.Page[api.Connection]{}, api.Errorf(api.CodeUnavailable, "the connections cannot be listed: %v; repeat this later", err)
	}
	return pageOf(connections, filter.Paging, func(c access.Connection) string {
		return fmt.Sprint(c.Volume.Export().Name, " ", c.Client.Address, " ", c.Client.Protocol, " ", c.Since.UnixNano())
	}, func(c access.Connection) api.Connection {
		export := c.Volume.Export()
		return api.Connection{
			VolumeID: export.ID.String(), VolumeName: export.Name, Protocol: api.Protocol(c.Client.Protocol),
			Address: c.Client.Address.Addr().Unmap().String(), Client: c.Client.Name,
			ReadOnly: c.ReadOnly, Since: c.Since.UTC(), Counters: api.Counters(c.Totals),
		}
	})
}

// Events returns a page of events, the newest first. A volume that has been purged is found by its ID.
func (m *Manager) Events(_ context.Context, filter api.EventFilter) (api.Page[api.Event], error) {
	if filter.Volume != "" {
		id, err := m.idOf(filter.Volume)
		if err != nil {
			return api.Page[api.Event]{}, at("volume", err)
		}
		filter.Volume = id.String()
	}
	return m.config.Events.Events(filter)
}

// Summary is the little about a volume that is cheap to give for all.
type Summary struct {
	ID         store.ID
	Name, Pool string
	Type       api.VolumeType
	State      api.State
	SizeBytes  int64
	UsedBytes  int64             // A few seconds old at most, while its pool answers.
	Labels     map[string]string // The caller must not change it.
}

// Summaries returns the volumes outside the trash, in no order. It reads only memory.
func (m *Manager) Summaries() []Summary {
	m.mu.RLock()
	defer m.mu.RUnlock()
	summaries := make([]Summary, 0, len(m.byName))
	for _, v := range m.byName {
		r := v.record.Load()
		state, _ := m.conditionLocked(v)
		summaries = append(summaries, Summary{
			ID: v.id, Name: r.Name, Pool: v.site.name, Type: r.kind(), State: state,
			SizeBytes: r.SizeBytes, UsedBytes: v.used.Bytes, Labels: r.Labels,
		})
	}
	return summaries
}

// Concern is something that needs an administrator's attention.
type Concern struct {
	Severity       api.Severity
	Message        string
	VolumeID, Pool string // Either may be empty.
}

// Attention returns what is wrong now, the errors first. It reads only memory.
func (m *Manager) Attention() []Concern {
	var concerns, ofData []Concern
	if err := m.config.Events.Err(); err != nil {
		concerns = append(concerns, Concern{Severity: api.SeverityError, Message: err.Error()})
	}
	m.mu.RLock()
	for _, s := range m.sites {
		if problem := s.problemLocked(); problem != "" {
			concerns = append(concerns, Concern{Severity: api.SeverityError, Pool: s.name, Message: s.offlineError(problem).Error()})
			continue
		}
		if s.fullness > 0 {
			concerns = append(concerns, fullnessConcern(s.name, s.fullness, s.space))
		}
		for _, finding := range s.survey {
			concerns = append(concerns, Concern{Severity: api.SeverityWarning, Pool: s.name, Message: s.subject().title + " " + finding})
		}
		for _, warning := range s.pool.Info().Warnings() {
			concerns = append(concerns, Concern{Severity: api.SeverityWarning, Pool: s.name, Message: s.subject().title + ": " + warning})
		}
		ofData = m.appendDataConcernsLocked(ofData, s)
	}
	m.mu.RUnlock()
	worstFirst := func(a, b Concern) int { // "error" sorts before "warning".
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), cmp.Compare(a.Message, b.Message))
	}
	slices.SortFunc(ofData, worstFirst)
	concerns = append(concerns, ofData[:min(len(ofData), maxConcerns)]...)
	slices.SortFunc(concerns, worstFirst)
	return concerns
}

func (m *Manager) appendDataConcernsLocked(concerns []Concern, s *site) []Concern {
	const nearlyFull = 0.95
	add := func(severity api.Severity, about subject, problem string) {
		concerns = append(concerns, Concern{Severity: severity, Message: about.title + ": " + problem, VolumeID: about.volume.String(), Pool: s.name})
	}
	for v := range s.volumes {
		r := v.record.Load()
		_, problem := m.conditionLocked(v)
		switch {
		case r.trashed():
		case problem != "":
			add(api.SeverityError, v.subject(), problem)
		case r.kind() == api.TypeFile && float64(v.used.Bytes) >= nearlyFull*float64(r.SizeBytes):
			add(api.SeverityWarning, v.subject(), "it is nearly full; delete files, or resize it")
		case r.InodeLimit > 0 && float64(v.used.Inodes) >= nearlyFull*float64(r.InodeLimit):
			add(api.SeverityWarning, v.subject(), "it has nearly as many files as it may; delete some, or raise its limit of inodes")
		}
	}
	for snap := range s.snapshots {
		if r := snap.record.Load(); r.state == api.StateFailed {
			add(api.SeverityError, snap.subject(), r.problem+"; take it again, or delete it")
		}
	}
	return concerns
}
