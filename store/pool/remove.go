package pool

import (
	"errors"
	"path/filepath"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/quota"
	"stowage.dev/stowage/store/tree"
)

// Remove permanently deletes a volume, complete or not, and frees its project ID. It keeps the volume's snapshots and
// its adopted path, never crosses a mount point, and works on a full pool. It fails with [ErrInUse] if the volume is
// open.
func (p *Pool) Remove(m Manifest) error {
	if err := p.ready(); err != nil {
		return err
	}
	s := p.lock(m.ID)
	defer p.unlockSlot(m.ID, s)
	if err := s.requireClosed(m); err != nil {
		return err
	}
	if err := p.removeWithManifest(p.volumeDir(m.ID)); err != nil {
		return err
	}
	return errors.Join(p.forgetCache(m), p.setLimit(m, quota.Amount{}))
}

// RemoveSnapshot permanently deletes a snapshot, complete or not. It first waits for any snapshot in progress that
// links to this one's files.
func (p *Pool) RemoveSnapshot(id store.ID) error {
	defer p.awaitSharers(id)()
	if err := p.ready(); err != nil {
		return err
	}
	return p.removeWithManifest(p.snapshotDir(id))
}

// removeWithManifest deletes the manifest first, so that recovery never imports something that is partly removed.
func (p *Pool) removeWithManifest(dir string) error {
	if err := p.record(dir, manifestName).remove(); err != nil {
		return err
	}
	if err := p.removeTree(dir); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(dir))
}

func (p *Pool) removeTree(dir string) error {
	if found, err := exists(dir); !found {
		return err
	}
	if err := p.step("remove a directory"); err != nil {
		return err
	}
	err := p.withReserve(func() error { return tree.RemoveAll(p.life, dir) })
	if errors.Is(err, tree.ErrMounted) {
		return errorf(ErrUnsuitable, "%w", err)
	}
	return err
}
