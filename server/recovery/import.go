package recovery

import (
	"fmt"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/grants"
	"stowage.dev/stowage/server/nodes"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

// importer sorts out the manifests of one pool, under the catalog's commit lock.
type importer struct {
	Config
	pool  *pools.Pool
	batch *catalog.Batch
	names map[string]bool // The imported volumes, and the imported snapshots as VOLUME-ID@NAME.
	// updatesNodes lets a manifest replace a registered node's IQN and addresses with later ones.
	updatesNodes bool

	result   api.Recovery
	rewrites []*catalog.Volume // Known volumes whose manifests are lost.
}

func (s *Service) newImporter(p *pools.Pool) *importer {
	return &importer{Config: s.Config, pool: p, names: map[string]bool{}}
}

// importPool reads a pool's manifests and records those that are new, all or nothing.
func (s *Service) importPool(p *pools.Pool) (api.Recovery, error) {
	onDisk, err := p.Online()
	if err != nil {
		return api.Recovery{}, err
	}
	defer s.Catalog.BeginScan(p)()
	expected := expectedOn(s.Catalog, p)
	contents, err := onDisk.Scan()
	if err != nil {
		return api.Recovery{}, err
	}
	i := s.newImporter(p)
	err = s.Catalog.Import(p, func(batch *catalog.Batch) {
		i.addAll(batch, contents)
		i.sortOutProblems(contents, expected)
	})
	if err != nil {
		return api.Recovery{}, err
	}
	for _, v := range i.rewrites {
		s.Reconciler.RewriteManifest(v)
	}
	for _, id := range contents.Restoring {
		if err := s.removeRestoreLeftovers(p, id, onDisk); err != nil {
			i.problem("the leftovers of a restore of volume %s could not be removed: %v", id, err)
		}
	}
	return i.result, nil
}

// removeRestoreLeftovers cleans up after a restore that a volume's record knows nothing of. It skips a volume that is
// being changed.
func (s *Service) removeRestoreLeftovers(p *pools.Pool, id store.ID, onDisk *pool.Pool) error {
	v := s.Catalog.Volume(id)
	if v == nil || v.Pool != p || !v.Lock.TryLock() {
		return nil
	}
	defer v.Lock.Unlock()
	if !record.IsComplete(v.Record().State) {
		return nil
	}
	return onDisk.Volumes.CleanUpRestore(v.Record().Manifest)
}

func (i *importer) problem(format string, args ...any) {
	i.result.Problems = append(i.result.Problems, i.pool.Subject().Title+": "+fmt.Sprintf(format, args...))
}

func (i *importer) addAll(batch *catalog.Batch, contents pool.Contents) {
	i.batch = batch
	// Of two volumes with one name, the later is the one that clients have been using, so it keeps the name.
	slices.SortFunc(contents.Volumes, func(a, b pool.Manifest) int { return b.CreatedAt.Compare(a.CreatedAt) })
	for _, manifest := range contents.Volumes {
		if !i.isNew(manifest.ID) {
			continue
		}
		if err := i.addVolume(manifest, slices.Contains(contents.Restoring, manifest.ID)); err != nil {
			i.problem("volume %s was left alone: %v", manifest.ID, err)
		}
	}
	for _, manifest := range contents.Snapshots {
		if !i.isNew(manifest.ID) {
			continue
		}
		if err := i.addSnapshot(manifest); err != nil {
			i.problem("snapshot %s was left alone: %v", manifest.ID, err)
		}
	}
}

func (i *importer) sortOutProblems(contents pool.Contents, expected map[store.ID]bool) {
	for _, problem := range contents.Problems {
		switch known, v := lookUp(i.Catalog, problem.ID), i.Catalog.Volume(problem.ID); {
		case known.pool == i.pool && (!expected[problem.ID] || !known.complete): // It was being created or removed.
		case known.pool == i.pool && v != nil && record.IsManifestLost(problem.Err):
			i.rewrites = append(i.rewrites, v)
			i.problem("%s: %v; if its manifest is at fault, that is written again from the inventory", known.title,
				problem.Err)
		default:
			i.problem("%v; it was left alone", problem.Err)
		}
	}
}

func (i *importer) isNew(id store.ID) bool {
	known := i.batch.PoolOf(id)
	if known != nil && known != i.pool {
		i.problem("%s was left alone, because pool %q has it too", id, known.Name())
	}
	return known == nil
}

func (i *importer) addVolume(manifest pool.Manifest, restoring bool) error {
	r, err := record.ImportVolume(manifest)
	if err != nil {
		return err
	}
	if restoring && !r.Trashed() {
		r.State = api.StateRestoring // The reconciler finishes or undoes the restore, as after any crash.
	}
	return i.addRecord(r)
}

// addRecord adds a volume to the batch, under another name if its own is taken.
func (i *importer) addRecord(r record.Volume) error {
	if r.Trashed() {
		// Restart its time in the trash if that is over, so that it is not purged right after it was recovered.
		if i.Now().Sub(*r.DeletedAt) >= i.TrashKeep {
			r.DeletedAt, r.Pending = new(i.Now()), record.PendingManifest
		}
	} else {
		if name := r.Name; i.names[name] || i.batch.HasVolumeNamed(name) {
			r.Name, r.Pending = uniqueName(r.Name, r.ID), record.PendingManifest
			i.problem("the name %q is taken, so volume %s is now %q", name, r.ID, r.Name)
		}
		if err := i.batch.CheckAdoption(r.Name, r.AdoptedPath); err != nil {
			return err
		}
		i.names[r.Name] = true
	}
	i.addNodes(&r)
	i.addGroups(&r)
	i.batch.Volumes = append(i.batch.Volumes, r)
	i.result.Volumes = append(i.result.Volumes, r.Name)
	return nil
}

// addNodes registers the nodes that r's grants name, so that their mounts work before they have registered themselves
// again. It drops the grant of a node that cannot be registered.
func (i *importer) addNodes(r *record.Volume) {
	register := i.batch.Nodes.Add
	if i.updatesNodes {
		register = i.batch.Nodes.Update
	}
	r.Grants = r.Grants.Without(func(grant api.Grant) bool {
		name, isNode := grants.NodeOf(grant)
		if !isNode {
			return false
		}
		saved := nodes.Identity{Name: name}
		if n := slices.IndexFunc(r.Nodes, func(node nodes.Identity) bool { return node.Name == name }); n >= 0 {
			saved = r.Nodes[n]
		}
		err := register(saved)
		if err != nil {
			i.problem("volume %q lost its grant to %s: %v", r.Name, grant.Who, err)
			r.Pending = record.PendingManifest
		}
		return err != nil
	})
}

func (i *importer) addSnapshot(manifest pool.Snapshot) error {
	r, err := record.ImportSnapshot(manifest)
	if err != nil {
		return err
	}
	prefix := r.VolumeID.String() + "@"
	if i.names[prefix+r.Name] || i.batch.HasSnapshotNamed(r.VolumeID, r.Name) {
		r.Name = uniqueName(r.Name, r.ID)
		i.problem("the name %q is taken, so snapshot %s is now %q", manifest.Name, r.ID, r.FullName())
	}
	i.names[prefix+r.Name] = true
	i.batch.Snapshots = append(i.batch.Snapshots, r)
	i.result.Snapshots = append(i.result.Snapshots, r.FullName())
	return nil
}

// uniqueName returns a name that starts like the old one and ends with the ID.
func uniqueName(name string, id store.ID) string {
	const keep = 63 - len("-") - 2*len(id)
	return name[:min(keep, len(name))] + "-" + id.String()
}
