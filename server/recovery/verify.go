package recovery

import (
	"encoding/json"
	"fmt"

	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

// Verify makes sure that the inventory is up to date for a pool that has just been opened and is not yet online. If
// another appliance or a later copy of the inventory has changed the pool, Verify rebuilds the pool's records from its
// manifests. After an error, the pool must stay offline.
func (s *Service) Verify(p *pools.Pool, onDisk *pool.Pool) error {
	contents, err := onDisk.Scan()
	if err != nil {
		return err
	}
	if evidence := s.findChangeByOthers(p, onDisk.Epochs.Current(), contents); evidence != "" {
		if err := s.rebuild(p, onDisk, contents, evidence); err != nil {
			return fmt.Errorf("the inventory is out of date (%s), and could not be rebuilt from the pool: %w",
				evidence, err)
		}
	}
	found := map[store.ID]pool.Manifest{}
	for _, manifest := range contents.Volumes {
		found[manifest.ID] = manifest
	}
	for _, v := range s.Catalog.VolumesOn(p) {
		switch manifest, isFound := found[v.ID]; {
		case !isFound:
			s.checkData(v, onDisk)
		// An older manifest means that the pool has been rolled back, and the manifest may still have a grant to a
		// client that has been denied since. But a volume that the rollback has brought back must not go to the trash
		// and be purged again.
		case manifest.Generation < v.Record().Generation && !v.Record().Trashed():
			s.Reconciler.RewriteManifest(v)
		}
	}
	return nil
}

// findChangeByOthers describes a change of the pool that this inventory did not make, or returns "".
func (s *Service) findChangeByOthers(p *pools.Pool, epoch pool.Epoch, contents pool.Contents) (evidence string) {
	if known := p.Row().Epoch; epoch.Number > known {
		return fmt.Sprintf("the pool has had another owner: it is in epoch %d, and the inventory knows epoch %d",
			epoch.Number, known)
	}
	// What is unknown and older than the epoch was there when the pool was added, and waits for `stowage recover`.
	hasEpoch := !epoch.BeganAt.IsZero()
	for _, manifest := range contents.Volumes {
		switch v := s.Catalog.Volume(manifest.ID); {
		case v == nil && hasEpoch && manifest.CreatedAt.After(epoch.BeganAt):
			return fmt.Sprintf("it lacks volume %.63q", manifest.Name)
		case v != nil && v.Pool == p && isNewer(manifest, v.Record()):
			return "the pool has a newer manifest of " + v.Subject().Title
		}
	}
	for _, manifest := range contents.Snapshots {
		if s.Catalog.Snapshot(manifest.ID) == nil && hasEpoch && manifest.CreatedAt.After(epoch.BeganAt) {
			return fmt.Sprintf("it lacks snapshot %.63q", manifest.Name)
		}
	}
	return ""
}

// isNewer reports whether a manifest holds a change that a record lacks. A record has the generation of the last
// manifest that is known to have been written from it.
func isNewer(manifest pool.Manifest, r *record.Volume) bool {
	switch ahead := manifest.Generation - r.Generation; {
	case ahead < 0:
		return false
	case ahead == 0 && (r.Pending != 0 || !record.IsComplete(r.State)):
		return false // The record holds a change that the pool has yet to get.
	case ahead == 0, ahead == 1 && r.Pending != 0:
		// Either the manifest is from a release that counted no generations, or a crash may have come between writing
		// it and recording that. Only the content can tell.
		return !hasSameContent(manifest, *r)
	}
	return true
}

// hasSameContent compares the two as this release would write them, whatever their generations.
func hasSameContent(manifest pool.Manifest, r record.Volume) bool {
	stored := record.Volume{Manifest: manifest}
	if json.Unmarshal(manifest.Settings, &stored.VolumeSettings) != nil {
		return true // The manifest is damaged, so it has nothing to replace the record with.
	}
	stored.Generation = r.Generation
	storedRow, storedErr := stored.Encode("")
	row, err := r.Encode("")
	return storedErr == nil && err == nil && storedRow.Manifest == row.Manifest
}
