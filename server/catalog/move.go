package catalog

import (
	"context"
	"errors"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/inventory"
)

// errMoved refuses a call that found a volume or a snapshot before a move replaced it.
var errMoved = api.Errorf(api.CodeBusy, "the volume has just moved to another pool; repeat the call")

// SnapshotEdit is a snapshot and its next record.
type SnapshotEdit struct {
	Snapshot *Snapshot
	Next     record.Snapshot
}

// Current returns the Volume that has taken v's place through moves, or else v, and whether that one is listed.
func (v *Volume) Current() (_ *Volume, listed bool) {
	for !v.Listed() {
		next := v.movedTo.Load()
		if next == nil {
			return v, false
		}
		v = next
	}
	return v, true
}

// RunCurrent is [Volume.Run] for work that follows the volume to its new pool if it has waited for a move.
func (v *Volume) RunCurrent(ctx context.Context, work func(context.Context, *Volume) error) error {
	err := v.Run(ctx, func(ctx context.Context) error { return work(ctx, v) })
	if moved := v.movedTo.Load(); moved != nil && errors.Is(err, errMoved) {
		return moved.RunCurrent(ctx, work)
	}
	return err
}

// PinForMove keeps a volume from being restored or purged until unpin is called. The caller holds its Lock.
func (v *Volume) PinForMove() (unpin func()) { return pin(&v.readers) }

// HoldScans waits for a recovery scan of the pool to end, and keeps the next from starting until release is called.
func (c *Catalog) HoldScans(p *pools.Pool) (release func()) {
	scan := &c.index(p).scanMu
	scan.RLock()
	return scan.RUnlock
}

// Move records that a volume and its snapshots are in another pool, all or nothing. The pool of a [Volume] or a
// [Snapshot] never changes, so each is replaced by a new one with the same ID and Lock, and no look-up misses both. The
// caller holds all these Locks.
func (c *Catalog) Move(
	v *Volume, to *pools.Pool, next record.Volume, snapshots []SnapshotEdit, checks ...Check,
) (*Volume, error) {
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	if err := c.checkLocked(v.Pool, checks); err != nil {
		return nil, err
	}
	if err := c.saveAllLocked(to, &next, snapshots); err != nil {
		return nil, err
	}
	moved := &Volume{ID: v.ID, Pool: to, Lock: v.Lock}
	moved.record.Store(&next)
	moved.confirmedEpoch.Store(v.confirmedEpoch.Load())
	moved.listed.Store(true)
	from, into := c.index(v.Pool), c.index(to)
	replacements := make([]*Snapshot, len(snapshots))

	c.mu.Lock()
	c.indexLocked(from, v, false)
	c.indexLocked(into, moved, true)
	v.movedTo.Store(moved)
	v.listed.Store(false)
	for i, edit := range snapshots {
		old := edit.Snapshot
		s := &Snapshot{ID: old.ID, Pool: to, Lock: old.Lock}
		s.record.Store(&edit.Next)
		s.listed.Store(true)
		c.snapshots[s.ID], c.ofVolume[v.ID][edit.Next.Name], replacements[i] = s, s, s
		from.snapshots.put(old, false)
		into.snapshots.put(s, true)
		old.moved.Store(true)
		old.listed.Store(false)
	}
	c.mu.Unlock()

	for _, listener := range c.listeners {
		listener.VolumeChanged(v, nil)
		listener.VolumeChanged(moved, &next)
		for i, s := range replacements {
			listener.SnapshotChanged(snapshots[i].Snapshot, nil)
			listener.SnapshotChanged(s, s.Record())
		}
	}
	return moved, nil
}

// CommitWithSnapshots is [Catalog.Commit] for a volume and some of its pool's snapshots, all or nothing. The caller
// holds all their Locks.
func (c *Catalog) CommitWithSnapshots(v *Volume, next record.Volume, snapshots []SnapshotEdit) error {
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	if other := c.Named(next.Name); other != nil && other != v {
		return ErrNameTaken
	}
	if err := c.saveAllLocked(v.Pool, &next, snapshots); err != nil {
		return err
	}
	c.setVolume(v, &next)
	for _, edit := range snapshots {
		c.setSnapshot(edit.Snapshot, &edit.Next)
	}
	return nil
}

// saveAllLocked encodes the records, and saves them as a pool's in one transaction. The caller holds commitMu.
func (c *Catalog) saveAllLocked(p *pools.Pool, volume *record.Volume, snapshots []SnapshotEdit) error {
	row, err := volume.Encode(p.Name())
	rows := inventory.Records{Volumes: []inventory.Volume{row}}
	for i := range snapshots {
		row, encodeErr := snapshots[i].Next.Encode(p.Name())
		rows.Snapshots, err = append(rows.Snapshots, row), errors.Join(err, encodeErr)
	}
	if err != nil {
		return err
	}
	if err := c.config.Pools.RequireMember(p); err != nil {
		return err
	}
	return report.FromInventory(c.config.Inventory.Save(rows))
}
