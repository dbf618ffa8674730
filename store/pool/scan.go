package pool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"stowage.dev/stowage/store"
)

// Listing holds the IDs that name a pool's directories.
type Listing struct {
	Volumes   []store.ID
	Snapshots []store.ID
	Strays    []string // The paths of entries that are not named by an ID.
}

// List returns the pool's volumes and snapshots, complete or not, without reading their manifests. It leaves out those
// that a [MoveMarker] hides.
func (p *Pool) List() (Listing, error) {
	if err := p.guard.ready(); err != nil {
		return Listing{}, err
	}
	hidden := map[store.ID]bool{} // A move may begin or end during the listing, so its marker is read twice.
	if err := p.MoveMarkers.addHidden(hidden); err != nil {
		return Listing{}, err
	}
	volumes, strays, err := listIDs(p.dir.path(volumesName))
	if err != nil {
		return Listing{}, err
	}
	snapshots, moreStrays, err := listIDs(p.dir.path(snapshotsName))
	if err == nil {
		err = p.MoveMarkers.addHidden(hidden)
	}
	isHidden := func(id store.ID) bool { return hidden[id] }
	return Listing{
		Volumes: slices.DeleteFunc(volumes, isHidden), Snapshots: slices.DeleteFunc(snapshots, isHidden),
		Strays: append(strays, moreStrays...),
	}, err
}

func listIDs(dir string) (ids []store.ID, strays []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if id, ok := store.ParseID(entry.Name()); ok && entry.IsDir() && id.String() == entry.Name() {
			ids = append(ids, id)
		} else {
			strays = append(strays, filepath.Join(dir, entry.Name()))
		}
	}
	return ids, strays, err
}

// Contents is the result of reading all of a pool's manifests.
type Contents struct {
	Volumes   []Manifest // The complete volumes, including those in the trash.
	Snapshots []Snapshot // The complete snapshots.
	Restoring []store.ID // The volumes with a restore that is running, or needs [Volumes.CleanUpRestore].
	Problems  []Problem
}

// Problem is something in a pool that can't be served.
type Problem struct {
	ID  store.ID // Of the volume or snapshot. Zero for a stray.
	Err error
}

// Scan reads every manifest, and modifies nothing. Anything damaged or incomplete is reported as a problem, including a
// copy that is still running.
func (p *Pool) Scan() (Contents, error) {
	listing, err := p.List()
	if err != nil {
		return Contents{}, err
	}
	var contents Contents
	for _, stray := range listing.Strays {
		err := fmt.Errorf("%q is neither a volume nor a snapshot", stray)
		contents.Problems = append(contents.Problems, Problem{Err: err})
	}
	for _, id := range listing.Volumes {
		m, err := p.Volumes.scan(id)
		if err != nil {
			contents.Problems = append(contents.Problems, Problem{id, err})
			continue
		}
		contents.Volumes = append(contents.Volumes, m)
		if leftovers, err := hasRestoreLeftovers(p.dir.volumeDir(id)); leftovers || err != nil {
			contents.Restoring = append(contents.Restoring, id)
		}
	}
	for _, id := range listing.Snapshots {
		if s, err := p.Snapshots.scan(id); err != nil {
			contents.Problems = append(contents.Problems, Problem{id, err})
		} else {
			contents.Snapshots = append(contents.Snapshots, s)
		}
	}
	return contents, p.Err()
}

func (vs *Volumes) scan(id store.ID) (Manifest, error) {
	dir := vs.dir.volumeDir(id)
	m, err := loadManifest[Manifest](vs.dir, dir, id)
	if err != nil || m.AdoptedPath != "" {
		return m, explainNoManifest(dir, err)
	}
	info, err := statContent(dir, m.Name, m.Type)
	if err == nil {
		m.SizeBytes = drivers[m.Type].storedSize(m, info)
	}
	return m, err
}

func (ss *Snapshots) scan(id store.ID) (Snapshot, error) {
	dir := ss.dir.snapshotDir(id)
	s, err := loadManifest[Snapshot](ss.dir, dir, id)
	if err != nil {
		return s, explainNoManifest(dir, err)
	}
	if _, err = os.Lstat(ss.Path(id)); errors.Is(err, fs.ErrNotExist) {
		err = noDataError(dir, s.Name)
	}
	return s, err
}

// IsComplete reports whether a volume's data is complete. If so, the data is also durable.
func (vs *Volumes) IsComplete(id store.ID) (bool, error) { return vs.dir.hasData(vs.dir.volumeDir(id)) }

// LoadIfComplete returns a snapshot's manifest if its data is complete, and otherwise nil.
func (ss *Snapshots) LoadIfComplete(id store.ID) (*Snapshot, error) {
	if complete, err := ss.dir.hasData(ss.dir.snapshotDir(id)); !complete || err != nil {
		return nil, err
	}
	s, err := ss.scan(id)
	if errors.Is(err, ErrDamaged) {
		return nil, nil
	}
	return &s, err
}

func explainNoManifest(dir string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errorf(ErrDamaged, "%s has no manifest: it was being created or purged, or the file is lost", dir)
	}
	return err
}

func statContent(dir, title string, kind Type) (fs.FileInfo, error) {
	for _, name := range []string{restoredName, dataName} {
		if info, err := os.Lstat(drivers[kind].contentPath(filepath.Join(dir, name))); !errors.Is(err, fs.ErrNotExist) {
			return info, err
		}
	}
	return nil, noDataError(dir, title)
}

func noDataError(dir, title string) error {
	return errorf(ErrDamaged, "%s (%q) has no data: its copy was never finished, or the data has been removed",
		dir, title)
}
