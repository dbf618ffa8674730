package pool

import (
	"errors"
	"os"
	"path/filepath"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/lustre"
)

// CheckStripes refuses a Lustre layout that the pool does not support. It does no I/O.
func (p *Pool) CheckStripes(stripes lustre.Stripes) error {
	if stripes != (lustre.Stripes{}) && p.info.Lustre == nil {
		return errorf(ErrUnsuitable, "stripes need Lustre, and %s is on %s; leave them out or choose another pool",
			p.info.Path, p.info.Filesystem)
	}
	if err := stripes.Validate(); err != nil {
		return errorf(ErrUnsuitable, "%w", err)
	}
	return nil
}

// Create creates an empty volume, or adopts m.AdoptedPath. It keeps the data of an earlier attempt that completed.
// [Pool.Remove] undoes it.
func (p *Pool) Create(m Manifest) error {
	dir, complete, err := p.beginVolume(m)
	switch {
	case err != nil || complete:
		return err
	case m.AdoptedPath != "":
		return p.noteAdoptedMount(m)
	}
	incoming, err := p.makeIncoming(dir, m)
	if err != nil {
		return err
	}
	if err := drivers[m.Type].initialize(incoming, m); err != nil {
		return err
	}
	if err := durable.SyncDir(incoming); err != nil {
		return err
	}
	return p.commitVolume(m, Usage{})
}

// beginVolume creates a volume's directory and manifest, and reports whether its data already exists.
func (p *Pool) beginVolume(m Manifest) (dir string, complete bool, err error) {
	if err := p.CheckStripes(m.Stripes); err != nil {
		return "", false, err
	}
	dir = p.volumeDir(m.ID)
	if err := p.createDir(dir, passMode); err != nil {
		return "", false, err
	}
	if err := saveManifest(p, dir, m.ID, m); err != nil {
		return "", false, err
	}
	complete, err = exists(filepath.Join(dir, dataName))
	return dir, complete, err
}

func (p *Pool) createDir(dir string, mode os.FileMode) error {
	if err := p.ready(); err != nil {
		return err
	}
	if err := p.step("make the directory"); err != nil {
		return err
	}
	if err := makeDir(dir, mode); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(dir))
}

// makeIncoming creates an empty directory for m's data. The files in it inherit its project and stripes.
func (p *Pool) makeIncoming(dir string, m Manifest) (string, error) {
	incoming := filepath.Join(dir, incomingName)
	if err := p.removeTree(incoming); err != nil {
		return "", err
	}
	if err := makeDir(incoming, drivers[m.Type].dataMode()); err != nil {
		return "", err
	}
	if p.hasProject(m) {
		// If the pool itself is inside a project, dir has inherited that ID, and the kernel would refuse to rename a
		// directory of another project in it.
		if err := errors.Join(p.projects.Tag(dir, 0), p.projects.Tag(incoming, m.ProjectID)); err != nil {
			return "", err
		}
	}
	return incoming, m.Stripes.Apply(incoming)
}

// commitVolume turns the incoming directory, which is complete and synced, into the data of a new volume.
func (p *Pool) commitVolume(m Manifest, used Usage) error {
	if err := p.enforceQuota(m); err != nil {
		return err
	}
	if err := p.saveUsage(m, used); err != nil {
		return err
	}
	return p.rename(p.volumeDir(m.ID), incomingName, dataName)
}

// LoadManifest reads a volume's manifest from the pool.
func (p *Pool) LoadManifest(id store.ID) (Manifest, error) {
	if err := p.ready(); err != nil {
		return Manifest{}, err
	}
	return loadManifest[Manifest](p, p.volumeDir(id), id)
}

// SaveManifest replaces the manifest of an existing volume. Moving a volume to the trash or back needs nothing more. It
// works on a full pool. To change the size or the inode limit, use [Pool.Resize] instead.
func (p *Pool) SaveManifest(m Manifest) error {
	if err := p.ready(); err != nil {
		return err
	}
	s := p.lock(m.ID)
	defer p.unlockSlot(m.ID, s)
	return p.saveLocked(s, m)
}

func (p *Pool) saveLocked(s *slot, m Manifest) error {
	opened := s.opened.Load()
	if opened == nil {
		if err := p.invalidateUsage(m); err != nil {
			return err
		}
	}
	if err := saveManifest(p, p.volumeDir(m.ID), m.ID, m); err != nil {
		return err
	}
	if opened != nil {
		opened.content.apply(p, m)
	}
	return nil
}

// Resize gives a volume the size and inode limit in m, and saves m. The volume may be in use. A block volume never
// shrinks. Before shrinking a file volume, the caller must check its [Pool.Usage].
func (p *Pool) Resize(m Manifest) error {
	if err := p.ready(); err != nil {
		return err
	}
	if err := drivers[m.Type].resize(p, m); err != nil {
		return err
	}
	// Hold the lock across both steps: opening the volume between them would reapply the old manifest's quota.
	s := p.lock(m.ID)
	defer p.unlockSlot(m.ID, s)
	if err := p.enforceQuota(m); err != nil {
		return err
	}
	return p.saveLocked(s, m)
}

// FitStripes returns the layout that a volume has after a move to this pool. Only Lustre keeps one.
func (p *Pool) FitStripes(stripes lustre.Stripes) lustre.Stripes {
	if p.info.Lustre == nil {
		return lustre.Stripes{}
	}
	return stripes
}
