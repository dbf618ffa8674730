package pool

import (
	"errors"
	"io/fs"
	"os"
	"strings"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/quota"
)

// movesName is the directory of the markers, in the pool's root. It is created with the first one.
const movesName = "moves"

const moveMarkerSuffix = ".json"

// MoveMarker hides a pool's copy of a volume that is being moved, and of its snapshots. A hidden copy is neither
// listed, imported nor opened. The markers of a move are written and removed in this order:
//
//  1. The target gets its marker, and then the data.
//  2. The source gets its marker. Both copies are complete, identical and hidden.
//  3. The target loses its marker. Only now can its copy be written to.
//  4. The source loses its data, and then its marker.
//
// At most one copy is therefore visible, and the two pools alone show how far a move has come.
type MoveMarker struct {
	MoveID    store.ID   `json:"move_id"` // The same in both pools.
	VolumeID  store.ID   `json:"volume_id"`
	Name      string     `json:"name"`
	Outgoing  bool       `json:"outgoing,omitempty"` // This pool is the source.
	OtherPool store.ID   `json:"other_pool"`
	Snapshots []store.ID `json:"snapshots,omitempty"`
}

func (MoveMarker) formatVersion() int { return 1 }

// MoveMarkerPath returns the path of a volume's marker. It does no I/O.
func (p *Pool) MoveMarkerPath(volume store.ID) string {
	return p.path(movesName, volume.String()+moveMarkerSuffix)
}

func (p *Pool) moveRecord(volume store.ID) Record { return Record{p, p.MoveMarkerPath(volume)} }

func (p *Pool) saveMoveMarker(marker MoveMarker) error {
	return save(p.moveRecord(marker.VolumeID), marker)
}

// MarkedVolumes returns the volumes that have a [MoveMarker].
func (p *Pool) MarkedVolumes() (volumes []store.ID, err error) {
	entries, err := os.ReadDir(p.path(movesName))
	for _, entry := range entries {
		if id, ok := store.ParseID(strings.TrimSuffix(entry.Name(), moveMarkerSuffix)); ok {
			volumes = append(volumes, id)
		}
	}
	return volumes, ignoreMissing(err)
}

// LoadMoveMarker returns a volume's marker, or nil if it has none.
func (p *Pool) LoadMoveMarker(volume store.ID) (*MoveMarker, error) {
	if err := p.ready(); err != nil { // An empty mount point has no markers either.
		return nil, err
	}
	marker, err := load[MoveMarker](p.moveRecord(volume))
	if err != nil {
		return nil, ignoreMissing(err)
	}
	if marker.VolumeID != volume {
		return nil, errorf(ErrDamaged, "%s is damaged: it belongs to %s", p.MoveMarkerPath(volume), marker.VolumeID)
	}
	return &marker, nil
}

// addHidden adds the volumes and snapshots that the markers hide. A damaged marker still hides its volume.
func (p *Pool) addHidden(hidden map[store.ID]bool) error {
	volumes, err := p.MarkedVolumes()
	for _, volume := range volumes {
		marker, err := load[MoveMarker](p.moveRecord(volume))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil && !errors.Is(err, ErrDamaged) {
			return err
		}
		hidden[volume] = true
		for _, id := range marker.Snapshots {
			hidden[id] = true
		}
	}
	return err
}

func (p *Pool) requireNotHidden(m Manifest) error {
	if hidden, err := exists(p.MoveMarkerPath(m.ID)); !hidden {
		return err
	}
	return errorf(ErrOffline, "volume %q is being moved, and comes back when both of its pools are online", m.Name)
}

// RevealCopy removes a volume's marker, so that this pool's copy is the volume.
func (p *Pool) RevealCopy(volume store.ID) error {
	if err := p.ready(); err != nil {
		return err
	}
	return p.moveRecord(volume).remove()
}

// DiscardCopy permanently deletes what a marker hides, and then the marker. It is safe to repeat. Unlike [Pool.Remove],
// it keeps the volume's spooled faults, which the other copy needs.
func (p *Pool) DiscardCopy(marker MoveMarker) error {
	for _, id := range marker.Snapshots {
		if err := p.RemoveSnapshot(id); err != nil {
			return err
		}
	}
	// Free the project while the manifest exists. After that, the ID may be another volume's.
	m, err := p.LoadManifest(marker.VolumeID)
	if err == nil {
		err = p.setLimit(m, quota.Amount{})
	}
	if err := ignoreMissing(err); err != nil && !errors.Is(err, ErrDamaged) {
		return err
	}
	s := p.lock(marker.VolumeID)
	defer p.unlockSlot(marker.VolumeID, s)
	if err := s.requireClosed(Manifest{Name: marker.Name}); err != nil {
		return err
	}
	if err := p.removeWithManifest(p.volumeDir(marker.VolumeID)); err != nil {
		return err
	}
	return p.moveRecord(marker.VolumeID).remove()
}
