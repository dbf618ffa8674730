package exports

import (
	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/store/tree"
)

// VolumeChanged implements [catalog.Listener]. Whoever changes a volume publishes it.
func (*Publisher) VolumeChanged(*catalog.Volume, *record.Volume) {}

// SnapshotChanged implements [catalog.Listener]. A delete is committed before it touches the pool, so the snapshot's
// NFS handles are stale before its first file is removed.
func (p *Publisher) SnapshotChanged(snapshot *catalog.Snapshot, _ *record.Snapshot) {
	v := p.config.Catalog.Volume(snapshot.Record().VolumeID)
	if v == nil {
		return
	}
	state := p.lock(v)
	current := state.backing
	p.unlock(v, state)
	if current != nil {
		current.serveSnapshots()
		p.config.Access.SnapshotsChanged(v.ID)
	}
}

// servedSnapshots returns the snapshots that a file volume's clients can read: the complete ones in the volume's pool.
func (b *backing) servedSnapshots() (served []tree.ServedSnapshot) {
	if b.onDisk == nil {
		return nil
	}
	for _, s := range b.catalog.SnapshotsOf(b.volume.ID) {
		if r := s.Record(); r.State == api.StateReady && s.Pool == b.volume.Pool {
			served = append(served, tree.ServedSnapshot{
				ID: s.ID, Name: r.Name, Path: b.onDisk.Snapshots.Path(s.ID), CreatedAt: r.CreatedAt,
			})
		}
	}
	return served
}

// serveSnapshots tells an open file volume which snapshots it has.
func (b *backing) serveSnapshots() {
	b.serving.Lock()
	defer b.serving.Unlock()
	if opened := b.opened.Load(); opened != nil && opened.Tree != nil {
		opened.Tree.SetSnapshots(b.servedSnapshots())
	}
}
