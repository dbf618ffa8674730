package catalog

import (
	"slices"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
)

// findListedAs returns the one snapshot that listings show as volumeName@own, where own is its name or its ID. It finds
// those of an earlier volume with that name too, whether that volume is in the trash or purged.
func (w View) findListedAs(volumeName, own string) (*Snapshot, error) {
	w.catalog.mu.RLock()
	defer w.catalog.mu.RUnlock()
	var candidates []*Snapshot
	if id, isID := store.ParseID(own); isID {
		candidates = append(candidates, w.catalog.snapshots[id])
	} else {
		for _, byName := range w.catalog.ofVolume {
			if s := byName[strings.ToLower(own)]; s != nil {
				candidates = append(candidates, s)
			}
		}
	}
	found := slices.DeleteFunc(candidates, func(s *Snapshot) bool {
		if !w.seesSnapshotLocked(s) {
			return true
		}
		listedUnder := s.Record().VolumeName
		if v := w.catalog.volumes[s.Record().VolumeID]; v != nil {
			listedUnder = v.Record().Name
		}
		return !strings.EqualFold(listedUnder, volumeName)
	})
	switch ref := volumeName + "@" + own; len(found) {
	case 0:
		return nil, snapshotNotFound(ref)
	case 1:
		return found[0], nil
	default:
		oldest := slices.MinFunc(found, func(a, b *Snapshot) int {
			return a.Record().CreatedAt.Compare(b.Record().CreatedAt)
		})
		return nil, api.Errorf(api.CodePrecondition, "%d snapshots of deleted volumes are named %q; give the ID of "+
			"one, such as %s for the oldest", len(found), ref, oldest.ID)
	}
}
