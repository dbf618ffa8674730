package pool

import (
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/lustre"
)

// CheckStripes refuses a layout that the pool can't give. It does no I/O.
func (p *Pool) CheckStripes(stripes lustre.Stripes) error {
	if stripes != (lustre.Stripes{}) && p.info.Lustre == nil {
		return errorf(ErrUnsuitable, "stripes need Lustre, and %s is on %s; leave them out or choose another pool", p.info.Path, p.info.Filesystem)
	}
	if err := stripes.Validate(); err != nil {
		return errorf(ErrUnsuitable, "%w", err)
	}
	return nil
}

// Create makes an empty volume, or adopts m.AdoptedPath. Data that an earlier call made is kept.
// [Pool.Remove] undoes it.
func (p *Pool) Create(m Manifest) error {
	dir, whole, err := p.beginVolume(m)
	switch {
	case err != nil || whole:
		return err
	case m.AdoptedPath != "":
		return p.noteAdoptedMount(m)
	}
	incoming, err := p.makeIncoming(dir, m)
	if err != nil {
		return err
	}
	if m.Type == Block {
		err = makeImage(incoming, m.SizeBytes)
	}
	if err != nil {
		return err
	}
	if err := durable.SyncDir(incoming); err != nil {
		return err
	}
	return p.commitVolume(m, Usage{})
}

// beginVolume makes a volume's folder and manifest, and reports whether its data is there already.
func (p *Pool) beginVolume(m Manifest) (dir string, whole bool, err error) {
	if err := p.CheckStripes(m.Stripes); err != nil {
		return "", false, err
	}
	dir = p.volumeDir(m.ID)
	if err := p.makeFolder(dir, passMode); err != nil {
		return "", false, err
	}
	if err := saveManifest(p, dir, m.ID, m); err != nil {
		return "", false, err
	}
	whole, err = exists(filepath.Join(dir, dataName))
	return dir, whole, err
}

func (p *Pool) makeFolder(dir string, mode os.FileMode) error {
	if err := p.ready(); err != nil {
		return err
	}
	if err := p.step("make the folder"); err != nil {
		return err
	}
	if err := makeDir(dir, mode); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(dir))
}

// makeIncoming makes a fresh folder for m's data, whose project and stripes all in it will inherit.
func (p *Pool) makeIncoming(dir string, m Manifest) (string, error) {
	incoming := filepath.Join(dir, incomingName)
	if err := p.removeTree(incoming); err != nil {
		return "", err
	}
	mode := exportMode
	if m.Type == Block {
		mode = privateDirMode
	}
	if err := makeDir(incoming, mode); err != nil {
		return "", err
	}
	if p.hasProject(m) {
		// If the pool lies in a project of its own, dir has inherited it, and would refuse the rename.
		if err := errors.Join(p.projects.Tag(dir, 0), p.projects.Tag(incoming, m.ProjectID)); err != nil {
			return "", err
		}
	}
	return incoming, m.Stripes.Apply(incoming)
}

func createImage(folder string) (*os.File, error) {
	return os.OpenFile(filepath.Join(folder, imageName), os.O_RDWR|os.O_CREATE|os.O_EXCL, privateMode)
}

func makeImage(folder string, sizeBytes int64) error {
	image, err := createImage(folder)
	if err != nil {
		return err
	}
	return errors.Join(growImage(image, sizeBytes), image.Close())
}

// growImage makes an image at least sizeBytes long, and syncs it.
func growImage(image *os.File, sizeBytes int64) error {
	info, err := image.Stat()
	if err == nil && info.Size() < sizeBytes {
		err = image.Truncate(sizeBytes)
	}
	if err != nil {
		return explainTooLarge(err)
	}
	return image.Sync()
}

func explainTooLarge(err error) error {
	if errors.Is(err, unix.EFBIG) {
		return errorf(ErrUnsuitable, "the pool's filesystem can't hold a file of that size; ask for less, or on Lustre for more stripes: %w", err)
	}
	return err
}

// commitVolume makes the incoming folder, which is whole and synced, the data of a new volume.
func (p *Pool) commitVolume(m Manifest, used Usage) error {
	if err := p.holdToSize(m); err != nil {
		return err
	}
	if err := p.saveUsage(m, used); err != nil {
		return err
	}
	return p.rename(p.volumeDir(m.ID), incomingName, dataName)
}

// LoadManifest returns a volume's manifest as it lies on the pool.
func (p *Pool) LoadManifest(id store.ID) (Manifest, error) {
	if err := p.ready(); err != nil {
		return Manifest{}, err
	}
	return loadManifest[Manifest](p, p.volumeDir(id), id)
}

// SaveManifest replaces the manifest of a volume that exists. That is all there is to moving it to the
// trash and back. It works on a full pool. A new size or inode limit needs [Pool.Resize] instead.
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
		if err := p.doubtUsage(m); err != nil {
			return err
		}
	}
	if err := saveManifest(p, p.volumeDir(m.ID), m.ID, m); err != nil {
		return err
	}
	if opened != nil && opened.Tree != nil {
		opened.Tree.SetLimits(limitsOf(m))
		opened.Tree.SetShared(p.HasOutsideWriters(m))
	}
	return nil
}

// Resize gives a volume, in use or not, the size and inode limit in m, and saves m. A disk never shrinks.
// Whether a file volume may is for the caller to judge, by its [Pool.Usage].
func (p *Pool) Resize(m Manifest) error {
	if err := p.ready(); err != nil {
		return err
	}
	if m.Type == Block {
		if err := p.growDisk(m); err != nil {
			return err
		}
	}
	// Between the two, an opening would put the old manifest's limits back.
	s := p.lock(m.ID)
	defer p.unlockSlot(m.ID, s)
	if err := p.holdToSize(m); err != nil {
		return err
	}
	return p.saveLocked(s, m)
}

func (p *Pool) growDisk(m Manifest) error {
	opened, err := p.Acquire(m)
	if err != nil {
		return err
	}
	defer opened.Release()
	if err := p.step("grow the image"); err != nil {
		return err
	}
	return explainTooLarge(opened.Disk.Grow(m.SizeBytes))
}
