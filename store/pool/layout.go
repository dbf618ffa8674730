package pool

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/durable"
)

// In a pool.
const (
	markerName    = "stowage-pool.json"
	ownerName     = "stowage-owner.json"
	epochName     = "stowage-epoch.json"
	abilitiesName = "stowage-abilities.json"
	reserveName   = "stowage-reserve"
	scratchName   = "stowage-probe"
	volumesName   = "volumes"
	snapshotsName = "snapshots"
)

// In the folder of a volume or a snapshot, which its ID names.
const (
	manifestName     = "manifest.json"
	reservationsName = "reservations"
	usageName        = "usage"
	adoptedMountName = "adopted-mount"
	dataName         = "data"     // The exported tree, or the folder of the image. It is always whole.
	incomingName     = "incoming" // Becomes data or restored once it is whole.
	restoredName     = "restored" // Whole, and about to replace data.
	outgoingName     = "outgoing" // The data that a restore has replaced.
	imageName        = "disk.img"
)

const (
	// passMode lets Samba and Lustre clients pass through to a volume whose ID they know, and list nothing.
	passMode fs.FileMode = 0o711
	// exportMode lets a pod that runs as any user write to a new volume.
	exportMode     fs.FileMode = 0o777
	privateDirMode fs.FileMode = 0o700
	privateMode    fs.FileMode = 0o600
)

func (p *Pool) path(elements ...string) string {
	return filepath.Join(p.info.Path, filepath.Join(elements...))
}

func (p *Pool) volumeDir(id store.ID) string   { return p.path(volumesName, id.String()) }
func (p *Pool) snapshotDir(id store.ID) string { return p.path(snapshotsName, id.String()) }

// contentIn returns the image or tree in a data folder.
func contentIn(folder string, kind Type) string {
	if kind == Block {
		return filepath.Join(folder, imageName)
	}
	return folder
}

// DataPath returns a volume's image or exported folder. It does no I/O.
func (p *Pool) DataPath(m Manifest) string {
	if m.AdoptedPath != "" {
		return m.AdoptedPath
	}
	return contentIn(filepath.Join(p.volumeDir(m.ID), dataName), m.Type)
}

// LustrePath returns a file volume's folder from the root of the pool's Lustre filesystem, or "" if it
// doesn't lie in one. It does no I/O.
func (p *Pool) LustrePath(m Manifest) string {
	path := p.DataPath(m)
	if p.info.Lustre == nil || m.Type != File || !Within(path, p.mount.Mountpoint) {
		return ""
	}
	return p.info.Lustre.PathInFilesystem(path)
}

// Within reports whether a clean path is folder or lies below it.
func Within(path, folder string) bool {
	relative, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(relative)
}

// makeDir makes a folder whatever the umask, unless it exists. It never makes the folders above, which an
// empty mount point lacks.
func makeDir(path string, mode fs.FileMode) error {
	if err := os.Mkdir(path, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return os.Chmod(path, mode)
}

func exists(path string) (bool, error) {
	_, err := os.Lstat(path)
	return err == nil, ignoreMissing(err)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// rename renames within dir, so that it survives a power cut.
func (p *Pool) rename(dir, from, to string) error {
	if err := p.step("rename " + from + " to " + to); err != nil {
		return err
	}
	err := p.withReserve(func() error { return os.Rename(filepath.Join(dir, from), filepath.Join(dir, to)) })
	if err != nil {
		return err
	}
	return durable.SyncDir(dir)
}
