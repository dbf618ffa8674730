package pool

import (
	"context"
	"errors"
	"path/filepath"

	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/quota"
)

// A restore keeps its state in the names of three directories in the volume's directory. "incoming" exists while the
// snapshot is copied. Renaming it to "restored" commits the restore. "outgoing" exists once the new data is in place.
// For an ordinary volume these directories hold the data. For an adopted one they are empty: see [staging].

// Restore atomically replaces the data of a closed volume with a snapshot from the same pool. The volume keeps its
// size. The snapshot is copied first, which needs space for it unless the filesystem has reflinks.
//
// Whatever Restore returns, and also after a crash, call [Volumes.Restored] for the outcome and then
// [Volumes.CleanUpRestore].
func (p *Pool) Restore(ctx context.Context, m Manifest, s Snapshot, progress func(doneBytes, totalBytes int64)) error {
	if err := p.Volumes.CleanUpRestore(m); err != nil {
		return err
	}
	// Lift the quota, because the project holds both the old and the new data for a while.
	if err := p.Projects.setLimit(m, quota.Amount{}); err != nil {
		return err
	}
	copyAndSwap := func(dir string, beforeCommit func() error) error {
		commit := func(used Usage) error { return p.Volumes.swap(m, used, beforeCommit) }
		job, err := p.Volumes.beginCopy(p.Snapshots.Source(s), dir, m, commit)
		if err != nil {
			return err
		}
		_, err = job.Run(ctx, progress)
		return err
	}
	if m.AdoptedPath == "" {
		return copyAndSwap(p.dir.volumeDir(m.ID), func() error { return nil })
	}
	return p.Volumes.adopted.withStaging(m, func(staged *staging) error {
		if err := p.dir.createDir(filepath.Join(p.dir.volumeDir(m.ID), incomingName), privateDirMode); err != nil {
			return err
		}
		if err := staged.create(); err != nil {
			return err
		}
		return copyAndSwap(pathIn(staged.dir, ""), staged.moveOldOut)
	})
}

// swap commits a restore whose copy is complete, and puts the copy in place.
func (vs *Volumes) swap(m Manifest, used Usage, beforeCommit func() error) error {
	s := vs.slots.lock(m.ID)
	defer vs.slots.unlock(m.ID, s)
	if err := s.requireClosed(m); err != nil {
		return err
	}
	if err := vs.usageRecord(m).remove(); err != nil {
		return err
	}
	if err := beforeCommit(); err != nil {
		return err
	}
	// This rename commits the restore. Lustre has no RENAME_EXCHANGE, so finishSwap needs two more.
	if err := vs.dir.rename(vs.dir.volumeDir(m.ID), incomingName, restoredName); err != nil {
		return err
	}
	if err := vs.finishSwap(m); err != nil {
		return err
	}
	return vs.saveUsage(m, used)
}

// finishSwap leaves a volume with all of its old data or all of the new, however far a restore has got. The caller
// has locked the volume's slot.
func (vs *Volumes) finishSwap(m Manifest) error {
	dir := vs.dir.volumeDir(m.ID)
	committed, err := exists(filepath.Join(dir, restoredName))
	switch {
	case err != nil:
		return err
	case m.AdoptedPath != "":
		return vs.adopted.finishSwap(m, committed)
	case !committed:
		return nil
	}
	if err := ignoreMissing(vs.dir.rename(dir, dataName, outgoingName)); err != nil {
		return err
	}
	return vs.dir.rename(dir, restoredName, dataName)
}

func (a *adoptedPaths) finishSwap(m Manifest, committed bool) error {
	dir := a.dir.volumeDir(m.ID)
	if committed {
		if err := a.withStaging(m, (*staging).moveNewIn); err != nil {
			return err
		}
		return a.dir.rename(dir, restoredName, outgoingName)
	}
	if begun, err := exists(filepath.Join(dir, incomingName)); !begun {
		return err
	}
	return a.withStaging(m, (*staging).rollBack)
}

// Restored reports whether a restore has taken effect since the last CleanUpRestore. If not, the volume has its old
// data.
func (vs *Volumes) Restored(m Manifest) (bool, error) {
	if err := vs.guard.ready(); err != nil {
		return false, err
	}
	s := vs.slots.lock(m.ID)
	defer vs.slots.unlock(m.ID, s)
	if err := vs.finishSwap(m); err != nil {
		return false, err
	}
	return exists(filepath.Join(vs.dir.volumeDir(m.ID), outgoingName))
}

// CleanUpRestore removes what a restore has left behind, which is either the old data or an unfinished copy, and
// enforces the volume's quota again.
func (vs *Volumes) CleanUpRestore(m Manifest) error {
	if _, err := vs.Restored(m); err != nil {
		return err
	}
	dir := vs.dir.volumeDir(m.ID)
	if leftovers, err := hasRestoreLeftovers(dir); err != nil {
		return err
	} else if leftovers && m.AdoptedPath != "" {
		if err := vs.adopted.withStaging(m, (*staging).remove); err != nil {
			return err
		}
	}
	for _, name := range []string{incomingName, outgoingName} {
		if err := vs.dir.removeTree(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	return errors.Join(vs.projects.enforceQuota(m), durable.SyncDir(dir))
}

// hasRestoreLeftovers reports whether the directory of a complete volume shows a restore that has not been cleaned up.
func hasRestoreLeftovers(dir string) (bool, error) {
	for _, name := range []string{incomingName, restoredName, outgoingName} {
		if found, err := exists(filepath.Join(dir, name)); found || err != nil {
			return found, err
		}
	}
	return false, nil
}
