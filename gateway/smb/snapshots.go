package smb

import (
	"errors"
	"sync"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store/tree"
)

// snapshotMountTimeout is how long a new connection waits for its snapshots, so that a hung pool delays no other share.
const snapshotMountTimeout = 2 * time.Second

// snapshotMounts is the gateway's state for the snapshots of one share. [snapshotDir] does the mounting.
type snapshotMounts struct {
	// Gateway.mu guards these.
	queued chan struct{} // Closed when the update that has yet to begin has ended. Nil if there is none.
	used   bool          // The share has had snapshots, so there may be something to unmount.
	inRoot bool          // The snapshots are mounted in the volume's root.

	updating sync.Mutex // Held during an update, which can block on the pool. Take it before Gateway.mu.
}

// FollowSnapshots implements [access.Follower].
func (g *Gateway) FollowSnapshots(volume *access.Volume) {
	go func() { // Others hold g.mu while they write files.
		g.mu.Lock()
		defer g.mu.Unlock()
		if s := g.shares[volume.Export().ID]; s != nil {
			g.queueSnapshotsLocked(s)
		}
	}()
}

// awaitSnapshots brings the snapshots of a client's shares up to date. That is needed after every start of smbd.
func (g *Gateway) awaitSnapshots(c *client) {
	var updates []<-chan struct{}
	g.mu.Lock()
	for id := range c.sections {
		if done := g.queueSnapshotsLocked(g.shares[id]); done != nil {
			updates = append(updates, done)
		}
	}
	g.mu.Unlock()
	timeout := time.After(snapshotMountTimeout)
	for _, done := range updates {
		select {
		case <-done:
		case <-timeout:
			return
		}
	}
}

func snapshotsOf(export *access.Export) []tree.ServedSnapshot {
	if !shared(export) || export.Snapshots == nil {
		return nil
	}
	return export.Snapshots()
}

// queueSnapshotsLocked has a share's mounts updated in the background, and returns a channel that is closed afterwards.
// It returns nil if there is nothing to do.
func (g *Gateway) queueSnapshotsLocked(s *share) <-chan struct{} {
	if s == nil || !g.smbd.ownMounts || g.ctx.Err() != nil {
		return nil
	}
	m := &s.snapshots
	if m.used = m.used || len(snapshotsOf(s.volume.Export())) > 0; m.used && m.queued == nil {
		done := make(chan struct{})
		m.queued = done
		g.background.Go(func() {
			defer close(done)
			g.updateSnapshots(s)
		})
	}
	return m.queued
}

func (g *Gateway) updateSnapshots(s *share) {
	m := &s.snapshots
	m.updating.Lock()
	defer m.updating.Unlock()
	g.mu.Lock()
	m.queued = nil
	volume, root := s.volume, s.path
	g.mu.Unlock()

	export := volume.Export()
	dir := snapshotDir{path: g.dir.snapshots(export.ID), volumeRoot: root, smbd: g.smbd}
	mayWrite := shared(export) && export.Lease.Hold() == nil
	inRoot, err := dir.update(snapshotsOf(export), mayWrite)

	g.mu.Lock()
	changed := m.inRoot != inRoot
	m.inRoot = inRoot
	g.mu.Unlock()
	if changed {
		err = errors.Join(err, g.refresh(g.ctx, volume))
	}
	if err != nil && g.ctx.Err() == nil {
		g.Log.Warn("cannot show a volume's snapshots over SMB", "volume", export.Name, "cause", err)
	}
}
