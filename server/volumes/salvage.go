package volumes

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
)

// salvage is what one pool gives back.
type salvage struct {
	manager *Manager
	site    *site
	report  api.Recovery

	volumes   []record
	snapshots []snapshotRecord
	nodes     map[string]inventory.Node // The known ones too.
	names     set[string]               // Of volumes, and of snapshots as VOLUME-ID@NAME.
	rewrites  []*volume
}

// salvage reads a pool's manifests and records what is new, all or nothing.
func (m *Manager) salvage(s *site, p *pool.Pool) (*salvage, error) {
	s.surveying.Lock()
	defer s.surveying.Unlock()
	expected := m.wholeOn(s)
	contents, err := p.Scan()
	if err != nil {
		return nil, err
	}
	m.writing.Lock()
	defer m.writing.Unlock()
	found := &salvage{manager: m, site: s, names: set[string]{}}
	if err := m.check(func() error { found.sortOutLocked(contents, expected); return m.requireSiteLocked(s) }); err != nil {
		return nil, err
	}
	rows, err := found.rows()
	if err != nil {
		return nil, err
	}
	if err := m.write(m.config.Inventory.Save, rows); err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.nodes = found.nodes
	for _, r := range found.volumes {
		v := newVolume(r.ID, s)
		m.placeLocked(v, &r)
		s.unsettled.put(v, m.nextStepLocked(v) != nil)
	}
	for _, r := range found.snapshots {
		m.placeSnapshotLocked(newSnapshot(r.ID, s), &r)
	}
	for _, v := range found.rewrites {
		v.manifestLost = true
		s.unsettled.put(v, true)
	}
	return found, nil
}

func (f *salvage) rows() (inventory.Records, error) {
	rows := inventory.Records{Nodes: slices.Collect(maps.Values(f.nodes))}
	for i := range f.volumes {
		row, err := f.volumes[i].seal(f.site.name)
		if err != nil {
			return rows, err
		}
		rows.Volumes = append(rows.Volumes, row)
	}
	for i := range f.snapshots {
		row, err := f.snapshots[i].seal(f.site.name)
		if err != nil {
			return rows, err
		}
		rows.Snapshots = append(rows.Snapshots, row)
	}
	return rows, nil
}

func (f *salvage) problem(format string, args ...any) {
	f.report.Problems = append(f.report.Problems, fmt.Sprintf("pool %q: ", f.site.name)+fmt.Sprintf(format, args...))
}

func (f *salvage) sortOutLocked(contents pool.Contents, expected set[store.ID]) {
	m := f.manager
	f.nodes = maps.Clone(m.nodes)
	// Of two with one name, the later is the one that clients have been using.
	slices.SortFunc(contents.Volumes, func(a, b pool.Manifest) int { return b.CreatedAt.Compare(a.CreatedAt) })
	for _, manifest := range contents.Volumes {
		if !f.isNewLocked(manifest.ID) {
			continue
		}
		if err := f.addVolumeLocked(manifest); err != nil {
			f.problem("volume %s was left alone: %v", manifest.ID, err)
		}
	}
	for _, manifest := range contents.Snapshots {
		if !f.isNewLocked(manifest.ID) {
			continue
		}
		if err := f.addSnapshotLocked(manifest); err != nil {
			f.problem("snapshot %s was left alone: %v", manifest.ID, err)
		}
	}
	for _, problem := range contents.Problems {
		_, wasWhole := expected[problem.ID]
		_, whole := m.wholeLocked(problem.ID)
		switch v := m.volumes[problem.ID]; {
		case m.siteOfLocked(problem.ID) == f.site && (!wasWhole || !whole): // It was being made or removed.
		case v != nil && v.site == f.site && isLostManifest(problem.Err):
			f.rewrites = append(f.rewrites, v)
			f.problem("%s: %v; if its manifest is at fault, that is written again from the inventory", v.subject().title, problem.Err)
		default:
			f.problem("%v; it was left alone", problem.Err)
		}
	}
}

func (f *salvage) isNewLocked(id store.ID) bool {
	known := f.manager.siteOfLocked(id)
	if known != nil && known != f.site {
		f.problem("%s was left alone, since pool %q has it too", id, known.name)
	}
	return known == nil
}

// addVolumeLocked checks a manifest as a request would be checked, since anything may have written it.
func (f *salvage) addVolumeLocked(manifest pool.Manifest) error {
	m := f.manager
	r := record{Manifest: manifest, state: api.StateReady}
	if err := json.Unmarshal(manifest.Settings, &r.settings); err != nil {
		return fmt.Errorf("its settings are damaged: %w", err)
	}
	if err := r.clean(); err != nil {
		return err
	}
	if r.trashed() {
		r.state = api.StateDeleted
		r.dropGrants(isNodeGrant)
		// Whoever has just recovered it should have time to look.
		if m.now().Sub(*r.DeletedAt) >= m.config.TrashKeep {
			r.DeletedAt, r.pending = new(m.now()), pendingManifest
		}
	} else {
		if _, taken := f.names[r.Name]; taken || m.byName[r.Name] != nil {
			r.Name, r.pending = freshName(r.Name, r.ID), pendingManifest
			f.problem("the name %q is taken, so volume %s is now %q", manifest.Name, r.ID, r.Name)
		}
		if err := m.checkAdoptionLocked(r.Name, r.AdoptedPath); err != nil {
			return err
		}
		f.names.put(r.Name, true)
	}
	f.addNodes(&r)
	f.volumes = append(f.volumes, r)
	f.report.Volumes = append(f.report.Volumes, r.Name)
	return nil
}

// clean brings a record from outside into the form that this package gives its own.
func (r *record) clean() error {
	var errs [4]error
	r.Name, errs[0] = api.CleanName("volume", "name", r.Name)
	r.Labels, errs[1] = cleanLabels(r.Labels)
	r.Protocols, errs[2] = cleanProtocols(r.kind(), r.Protocols)
	switch {
	case r.SizeBytes > maxSizeBytes:
		errs[3] = fmt.Errorf("its size is %d bytes", r.SizeBytes)
	case r.CHAP != nil && (r.CHAP.User == "" || r.CHAP.Secret == ""):
		errs[3] = errors.New("its CHAP secret is damaged")
	case r.serves(api.ProtocolSMB) && (r.SMBPassword == "" || !isOneLine(r.SMBPassword)):
		errs[3] = errors.New("its SMB password is damaged")
	case r.serves(api.ProtocolSMB):
		errs[3] = checkShareName(r.Name, "name")
	}
	if r.Type == pool.Block && r.Content != api.ContentBlank && r.Content != api.ContentFormatting {
		r.Content = api.ContentWritten
	}
	grants, content := r.Grants, r.Content
	r.Grants = nil
	for _, grant := range grants {
		if _, err := r.allow("grants", grant); err != nil {
			return err
		}
	}
	r.Content = content
	return errors.Join(errs[:]...)
}

// addNodes registers the nodes that r grants, so that their mounts carry on before they register themselves.
func (f *salvage) addNodes(r *record) {
	r.dropGrants(func(grant api.Grant) bool {
		name, isNode := strings.CutPrefix(grant.Who, api.NodePrefix)
		if _, known := f.nodes[name]; known || !isNode {
			return false
		}
		var saved inventory.Node
		if i := slices.IndexFunc(r.Nodes, func(n grantedNode) bool { return n.Name == name }); i >= 0 {
			saved = inventory.Node{IQN: r.Nodes[i].IQN, Addresses: r.Nodes[i].Addresses}
		}
		node, err := cleanNode(name, api.RegisterNode{IQN: saved.IQN, Addresses: viewNode(saved).Addresses})
		if err == nil {
			err = checkNode(f.nodes, node)
		}
		if err != nil {
			f.problem("volume %q lost its grant to %s: %v", r.Name, grant.Who, err)
			r.pending = pendingManifest
			return true
		}
		node.RegisteredAt = f.manager.now()
		f.nodes[name] = node
		return false
	})
}

func (f *salvage) addSnapshotLocked(manifest pool.Snapshot) (err error) {
	r := snapshotRecord{Snapshot: manifest, state: api.StateReady}
	if err := json.Unmarshal(manifest.Settings, &r.snapshotSettings); err != nil {
		return fmt.Errorf("its settings are damaged: %w", err)
	}
	if r.Name, err = api.CleanName("snapshot", "name", r.Name); err != nil {
		return err
	}
	if r.VolumeName, err = api.CleanName("volume", "name", r.VolumeName); err != nil {
		return err
	}
	if r.Labels, err = cleanLabels(r.Labels); err != nil {
		return err
	}
	if r.Type == pool.Block && r.Content != api.ContentBlank {
		r.Content = api.ContentWritten
	}
	prefix := r.VolumeID.String() + "@"
	if _, taken := f.names[prefix+r.Name]; taken || f.manager.ofVolume[r.VolumeID][r.Name] != nil {
		r.Name = freshName(r.Name, r.ID)
		f.problem("the name %q is taken, so snapshot %s is now %q", manifest.Name, r.ID, r.title())
	}
	f.names.put(prefix+r.Name, true)
	f.snapshots = append(f.snapshots, r)
	f.report.Snapshots = append(f.report.Snapshots, r.title())
	return nil
}

// freshName returns a name that starts as the old one does, and that the ID keeps apart from all others.
func freshName(name string, id store.ID) string {
	const keep = 63 - len("-") - 2*len(id)
	return name[:min(keep, len(name))] + "-" + id.String()
}
