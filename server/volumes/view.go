package volumes

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

// problemShownFor is how long a volume that is served shows a past failure. Its event stays.
const problemShownFor = time.Hour

// Volume returns a volume, by name or ID, without its secrets. One in the trash is not found.
func (m *Manager) Volume(ctx context.Context, ref string) (api.Volume, error) {
	v, err := m.find(ref)
	return m.show(ctx, v, err)
}

// VolumeWithSecrets is Volume with the CHAP secrets and the SMB password filled in.
func (m *Manager) VolumeWithSecrets(ctx context.Context, ref string) (api.Volume, error) {
	v, err := m.find(ref)
	return m.showSecrets(ctx, v, err)
}

// Volumes returns a page of volumes.
func (m *Manager) Volumes(ctx context.Context, filter api.VolumeFilter) (api.Page[api.Volume], error) {
	page := api.Page[api.Volume]{Items: []api.Volume{}}
	query, err := m.volumeQuery(filter)
	if err != nil {
		return page, err
	}
	found, err := m.config.Inventory.Volumes(query)
	if err != nil {
		return page, m.explainList(ctx, err)
	}
	volumes := pick(m, m.volumes, found.IDs)
	m.freshen(ctx, volumes...)
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, v := range volumes {
		if v.listed && v.record.Load().trashed() == filter.Deleted {
			page.Items = append(page.Items, m.viewLocked(v))
		}
	}
	page.NextCursor = found.NextCursor
	return page, nil
}

func (m *Manager) volumeQuery(filter api.VolumeFilter) (inventory.VolumeQuery, error) {
	size, err := filter.Size()
	if err != nil {
		return inventory.VolumeQuery{}, err
	}
	query := inventory.VolumeQuery{
		Paging:  inventory.Paging{Cursor: filter.Cursor, Size: size},
		Trashed: filter.Deleted, Search: fold(filter.Search), Order: cmp.Or(fold(filter.Sort), "name"),
	}
	if filter.Type != "" {
		kind, err := cleanType(filter.Type)
		if err != nil {
			return query, err
		}
		query.Type = string(kind)
	}
	if filter.Pool != "" {
		s, problem := m.findSite(filter.Pool)
		if problem != nil {
			return query, problem.At("pool")
		}
		query.Pool = s.name
	}
	return query, nil
}

func (m *Manager) explainList(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, inventory.ErrCursor):
		return api.BadCursor()
	case errors.Is(err, inventory.ErrOrder):
		return invalid("sort", "volumes can be sorted by name, size, created, pool or type, and with a minus in reverse")
	}
	return m.explain(ctx, subject{title: "the list"}, inventoryError{err})
}

// pick returns the items with these IDs from a map that Manager.mu guards, without those that have just gone.
func pick[T any](m *Manager, items map[store.ID]*T, ids []string) []*T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	picked := make([]*T, 0, len(ids))
	for _, text := range ids {
		if id, _ := store.ParseID(text); items[id] != nil {
			picked = append(picked, items[id])
		}
	}
	return picked
}

// show is the reply of a call that has ended with v and err.
func (m *Manager) show(ctx context.Context, v *volume, err error) (api.Volume, error) {
	if err != nil {
		return api.Volume{}, err
	}
	m.freshen(ctx, v)
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.viewLocked(v), nil
}

// showSecrets is show with the secrets.
func (m *Manager) showSecrets(ctx context.Context, v *volume, err error) (api.Volume, error) {
	view, err := m.show(ctx, v, err)
	if err != nil {
		return view, err
	}
	r := v.current()
	if view.ISCSI != nil && r.CHAP != nil {
		view.ISCSI.CHAP = new(*r.CHAP)
	}
	if view.SMB != nil {
		view.SMB.Password = r.SMBPassword
	}
	return view, nil
}

func (m *Manager) viewLocked(v *volume) api.Volume {
	r, config := v.record.Load(), &m.config
	view := api.Volume{
		ID: v.id.String(), Name: r.Name, Type: r.kind(), Pool: v.site.name, Progress: v.job.Load().progress(),
		SizeBytes: r.SizeBytes, UsedBytes: v.used.Bytes, InodeLimit: r.InodeLimit, UsedInodes: v.used.Inodes,
		SizeMethod: sizeMethod(r, v.site.pool), Content: contentLocked(v),
		Protocols: append([]api.Protocol{}, r.Protocols...), Grants: append([]api.Grant{}, r.Grants...),
		Labels: maps.Clone(r.Labels), AdoptedPath: r.AdoptedPath, CreatedAt: r.CreatedAt,
	}
	view.State, view.Problem = m.conditionLocked(v)
	if r.Source != nil {
		view.Source = &api.Source{VolumeID: r.Source.Volume.String()}
		if r.Source.Snapshot != (store.ID{}) {
			view.Source.SnapshotID = r.Source.Snapshot.String()
		}
	}
	if r.trashed() {
		view.DeletedAt, view.PurgeAt = new(*r.DeletedAt), new(r.DeletedAt.Add(config.TrashKeep))
	}
	if r.Type == pool.Block {
		view.ISCSI = &api.ISCSI{Target: access.TargetPrefix + view.ID, Host: cmp.Or(config.ISCSIHost, config.Host), Port: config.ISCSIPort}
		if r.CHAP != nil {
			view.ISCSI.CHAP = &api.CHAP{User: r.CHAP.User, TargetUser: r.CHAP.TargetUser}
		}
	}
	if r.serves(api.ProtocolNFS4) || r.serves(api.ProtocolNFS3) {
		view.NFS = &api.NFS{Path: "/" + r.Name, Host: cmp.Or(config.NFSHost, config.Host), Port: config.NFSPort}
	}
	if r.serves(api.ProtocolSMB) {
		view.SMB = &api.SMB{Share: r.Name, Host: cmp.Or(config.SMBHost, config.Host), Port: config.SMBPort, User: r.smbUser(), Encrypt: r.SMBEncrypt}
	}
	if p := v.site.pool; p != nil && p.LustrePath(r.Manifest) != "" {
		view.Lustre = &api.LustreFolder{MGS: p.Info().Lustre.MGS, FSName: p.Info().Lustre.FSName, Path: p.LustrePath(r.Manifest)}
	}
	return view
}

// conditionLocked returns the state and the problem that a volume shows.
func (m *Manager) conditionLocked(v *volume) (api.State, string) {
	r := v.record.Load()
	outage := v.site.problemLocked()
	switch {
	case r.state == api.StateFailed:
		return r.state, r.problem
	case outage != "" && r.state == api.StateReady:
		return api.StateOffline, v.site.offlineError(outage).Error()
	case outage != "":
		return r.state, v.site.offlineError(outage).Error()
	}
	var problems []string
	if r.problem != "" && m.now().Sub(r.problemAt) < problemShownFor {
		problems = append(problems, r.problem)
	}
	if v.fault != "" && m.now().Sub(v.faultAt) < problemShownFor {
		problems = append(problems, v.fault)
	}
	return r.state, strings.Join(problems, "; ")
}

// sizeMethod goes by the record alone where the pool has not been open yet.
func sizeMethod(r *record, p *pool.Pool) api.SizeMethod {
	switch {
	case p != nil:
		return api.SizeMethod(p.Method(r.Manifest))
	case r.Type == pool.Block:
		return api.SizeByImage
	case r.ProjectID != 0:
		return api.SizeByQuota
	}
	return api.SizeByCounting
}
