package pool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/durable"
)

// Listing is the names in a pool, with no manifest read.
type Listing struct {
	Volumes   []store.ID
	Snapshots []store.ID
	Strays    []string // Paths that no ID names.
}

// List returns what lies in the pool, whole or not.
func (p *Pool) List() (Listing, error) {
	if err := p.ready(); err != nil {
		return Listing{}, err
	}
	volumes, strays, err := listIDs(p.path(volumesName))
	if err != nil {
		return Listing{}, err
	}
	snapshots, moreStrays, err := listIDs(p.path(snapshotsName))
	return Listing{Volumes: volumes, Snapshots: snapshots, Strays: append(strays, moreStrays...)}, err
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

// Contents is what can be rebuilt from a pool.
type Contents struct {
	Volumes   []Manifest // Whole ones, those in the trash included.
	Snapshots []Snapshot // Whole ones.
	Restoring []store.ID // The volumes with a restore that is running, or was interrupted and needs [Pool.Tidy].
	Problems  []Problem
}

// Problem is something in a pool that can't be served.
type Problem struct {
	ID  store.ID // Of the volume or snapshot. Zero for a stray.
	Err error
}

// Scan reads every manifest. It changes nothing: what it doesn't understand it reports. A copy that is
// under way shows as unfinished.
func (p *Pool) Scan() (Contents, error) {
	listing, err := p.List()
	if err != nil {
		return Contents{}, err
	}
	var contents Contents
	for _, stray := range listing.Strays {
		contents.Problems = append(contents.Problems, Problem{Err: fmt.Errorf("%q is neither a volume nor a snapshot", stray)})
	}
	for _, id := range listing.Volumes {
		m, err := p.scanVolume(id)
		if err != nil {
			contents.Problems = append(contents.Problems, Problem{id, err})
			continue
		}
		contents.Volumes = append(contents.Volumes, m)
		if leftovers, err := hasRestoreLeftovers(p.volumeDir(id)); leftovers || err != nil {
			contents.Restoring = append(contents.Restoring, id)
		}
	}
	for _, id := range listing.Snapshots {
		if s, err := p.scanSnapshot(id); err != nil {
			contents.Problems = append(contents.Problems, Problem{id, err})
		} else {
			contents.Snapshots = append(contents.Snapshots, s)
		}
	}
	return contents, p.Err()
}

func (p *Pool) scanVolume(id store.ID) (Manifest, error) {
	dir := p.volumeDir(id)
	m, err := loadManifest[Manifest](p, dir, id)
	if err != nil || m.AdoptedPath != "" {
		return m, explainNoManifest(dir, err)
	}
	info, err := wholeContent(dir, m.Name, m.Type)
	if err == nil && m.Type == Block {
		// A resize grows the image first.
		m.SizeBytes = max(m.SizeBytes, info.Size())
	}
	return m, err
}

func (p *Pool) scanSnapshot(id store.ID) (Snapshot, error) {
	dir := p.snapshotDir(id)
	s, err := loadManifest[Snapshot](p, dir, id)
	if err != nil {
		return s, explainNoManifest(dir, err)
	}
	_, err = wholeContent(dir, s.Name, s.Type)
	return s, err
}

// HasVolume reports whether the making of a volume got as far as whole data, which then survives a power cut.
func (p *Pool) HasVolume(id store.ID) (bool, error) { return p.hasData(p.volumeDir(id)) }

// WholeSnapshot is HasVolume for a snapshot, and returns its manifest or nil.
func (p *Pool) WholeSnapshot(id store.ID) (*Snapshot, error) {
	if whole, err := p.hasData(p.snapshotDir(id)); !whole || err != nil {
		return nil, err
	}
	s, err := p.scanSnapshot(id)
	if errors.Is(err, ErrDamaged) {
		return nil, nil
	}
	return &s, err
}

func (p *Pool) hasData(dir string) (bool, error) {
	if err := p.ready(); err != nil {
		return false, err
	}
	if whole, err := exists(filepath.Join(dir, dataName)); !whole {
		return false, err
	}
	return true, durable.SyncDir(dir)
}

func explainNoManifest(dir string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return errorf(ErrDamaged, "%s has no manifest: it was being made or purged, or the manifest has been lost", dir)
	}
	return err
}

func wholeContent(dir, name string, kind Type) (fs.FileInfo, error) {
	for _, folder := range []string{restoredName, dataName} {
		if info, err := os.Lstat(contentIn(filepath.Join(dir, folder), kind)); !errors.Is(err, fs.ErrNotExist) {
			return info, err
		}
	}
	return nil, errorf(ErrDamaged, "%s (%q) has no data: its copy was never finished, or the data has been removed", dir, name)
}
