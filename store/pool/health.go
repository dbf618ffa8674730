package pool

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Check verifies that the pool is still mounted, writable and owned by this process, and stops it if not. It blocks
// for as long as a client's I/O would, so a caller that times it can detect a pool that hangs.
func (p *Pool) Check() error {
	if err := p.guard.ready(); err != nil {
		return err
	}
	p.dir.waitWhileFrozen()
	p.dir.waitForDevice()
	p.refillReserve()
	return nil
}

// CheckData verifies that a volume's image or directory is where its manifest says. It opens nothing.
func (vs *Volumes) CheckData(m Manifest) error {
	if err := vs.guard.Err(); err != nil {
		return err
	}
	if err := vs.moveMarkers.requireNotHidden(m); err != nil {
		return err
	}
	path := vs.dir.volumeDir(m.ID) // An adopted path outlives its volume.
	_, err := os.Lstat(path)
	if err == nil && m.AdoptedPath != "" {
		path, err = m.AdoptedPath, vs.adopted.verifyLocation(m, m.AdoptedPath)
	} else if err == nil {
		path = vs.DataPath(m)
		_, err = os.Lstat(path)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) {
		return errorf(ErrDamaged, "%s is missing; put it back, or delete the volume", path)
	}
	return err
}

// waitWhileFrozen blocks while the filesystem is frozen, without writing to it. The kernel takes write access to a
// filesystem before it looks up the name that rmdir is given. The call then fails, since the marker is a file.
func (d *directory) waitWhileFrozen() { _ = unix.Rmdir(d.path(markerName)) }

// WaitWhileAdoptedPathIsFrozen is waitWhileFrozen for an adopted volume, which may be on another filesystem than its
// pool. It returns at once for any other volume.
func (vs *Volumes) WaitWhileAdoptedPathIsFrozen(m Manifest) {
	if m.AdoptedPath == "" {
		return
	}
	dir := m.AdoptedPath
	if m.Type == Block {
		dir = filepath.Dir(dir)
	}
	_ = unix.Rmdir(filepath.Join(dir, ".stowage-check-"+m.ID.String())) // Nothing has this name.
}

// waitForDevice blocks while the storage under the filesystem does not answer, by reading the marker past the page
// cache. Only the wait matters: some filesystems refuse O_DIRECT, and a volume's own I/O reports a failing disk.
func (d *directory) waitForDevice() {
	file, err := os.OpenFile(d.path(markerName), os.O_RDONLY|unix.O_DIRECT|unix.O_NOFOLLOW, 0)
	if err != nil {
		return
	}
	defer file.Close()
	// O_DIRECT needs an aligned buffer.
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return
	}
	_, _ = unix.Pread(int(file.Fd()), page, 0)
	_ = unix.Munmap(page)
}
