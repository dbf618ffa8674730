package pool

import (
	"context"
	"errors"
	"path/filepath"

	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/quota"
)

// Restore puts a closed volume back to a snapshot in this pool, all or nothing. The volume keeps its size.
// The snapshot is copied aside first, which without reflinks needs room for it.
//
// Whatever it returns, and after a crash, [Pool.Restored] tells the outcome, and then [Pool.Tidy] is due.
func (p *Pool) Restore(ctx context.Context, m Manifest, s Snapshot, progress func(doneBytes, totalBytes int64)) error {
	if m.AdoptedPath != "" {
		return errorf(ErrUnsuitable, "volume %q serves %s in place, which Stowage never replaces; clone the snapshot instead", m.Name, m.AdoptedPath)
	}
	if err := p.Tidy(m); err != nil {
		return err
	}
	// For a while the project holds both the old data and the new.
	if err := p.setLimit(m, quota.Amount{}); err != nil {
		return err
	}
	job, err := p.begin(p.SnapshotSource(s), p.volumeDir(m.ID), m, func(used Usage) error { return p.swap(m, used) })
	if err != nil {
		return err
	}
	_, err = job.Run(ctx, progress)
	return err
}

func (p *Pool) swap(m Manifest, used Usage) error {
	s := p.lock(m.ID)
	defer p.unlockSlot(m.ID, s)
	if err := s.requireClosed(m); err != nil {
		return err
	}
	if err := p.usageRecord(m).remove(); err != nil {
		return err
	}
	// This rename decides. Lustre has no RENAME_EXCHANGE, so two more follow, which anyone may finish.
	dir := p.volumeDir(m.ID)
	if err := p.rename(dir, incomingName, restoredName); err != nil {
		return err
	}
	if err := p.finishSwap(dir); err != nil {
		return err
	}
	return p.saveUsage(m, used)
}

// finishSwap completes a restore that has been decided, if there is one. The volume's slot is locked.
func (p *Pool) finishSwap(dir string) error {
	if decided, err := exists(filepath.Join(dir, restoredName)); !decided {
		return err
	}
	if err := ignoreMissing(p.rename(dir, dataName, outgoingName)); err != nil {
		return err
	}
	return p.rename(dir, restoredName, dataName)
}

// Restored reports whether a restore has taken effect since the last Tidy. If not, the volume is as it was.
func (p *Pool) Restored(m Manifest) (bool, error) {
	if err := p.ready(); err != nil {
		return false, err
	}
	s := p.lock(m.ID)
	defer p.unlockSlot(m.ID, s)
	dir := p.volumeDir(m.ID)
	if err := p.finishSwap(dir); err != nil {
		return false, err
	}
	return exists(filepath.Join(dir, outgoingName))
}

// Tidy removes what a restore has left, the old data or half of the new, and puts the quota back.
func (p *Pool) Tidy(m Manifest) error {
	if _, err := p.Restored(m); err != nil {
		return err
	}
	dir := p.volumeDir(m.ID)
	for _, name := range []string{incomingName, outgoingName} {
		if err := p.removeTree(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return errors.Join(p.holdToSize(m), durable.SyncDir(dir))
}
