package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

// origin is what a clone is asked to copy. One field is set.
type origin struct {
	volume   *volume
	snapshot *snapshot
}

func (o origin) site() *site {
	if o.snapshot != nil {
		return o.snapshot.site
	}
	return o.volume.site
}

func (o origin) source(asked string) source {
	if o.snapshot != nil {
		return source{Volume: o.snapshot.record.Load().VolumeID, Snapshot: o.snapshot.id, Asked: asked}
	}
	return source{Volume: o.volume.id, Asked: asked}
}

// findOrigin takes a volume, VOLUME@SNAPSHOT, or a snapshot's ID.
func (m *Manager) findOrigin(ref string) (origin, error) {
	snap, err := m.findSnapshot(ref)
	from := origin{snapshot: snap}
	if err != nil && !strings.Contains(ref, "@") {
		from.volume, err = m.find(ref)
	}
	return from, at("from", err)
}

func (m *Manager) sameOrigin(asked string, has *source) bool {
	if has == nil || asked == "" {
		return has == nil && asked == ""
	}
	from, err := m.findOrigin(asked)
	if err != nil {
		return asked == has.Asked
	}
	return from.source(has.Asked) == *has
}

// reading is an origin that is held for a copy.
type reading struct {
	source     pool.Source
	title      string
	kind       api.VolumeType
	sizeBytes  int64
	usedBytes  int64
	inodeLimit int64
	content    api.Content
	unpin      func()
}

// leastBytes is the smallest that a clone may be. An adopted folder, which has no limit of inodes, has the
// size of its whole filesystem, and few pools could promise that.
func (r reading) leastBytes() int64 {
	if r.kind == api.TypeFile && r.inodeLimit == 0 {
		return min(r.usedBytes, r.sizeBytes)
	}
	return r.sizeBytes
}

// readSnapshot keeps a snapshot from being deleted until unpin is called.
func (m *Manager) readSnapshot(snap *snapshot) (reading, error) {
	p, err := m.online(snap.site)
	if err != nil {
		return reading{}, err
	}
	m.writing.Lock() // A delete checks for readers and records itself under it.
	defer m.writing.Unlock()
	switch r := snap.current(); r.state {
	case api.StateReady:
		return reading{
			source: p.SnapshotSource(r.Snapshot), title: snap.subject().title, kind: api.VolumeType(r.Type),
			sizeBytes: r.SizeBytes, usedBytes: r.UsedBytes, inodeLimit: r.InodeLimit, content: r.Content, unpin: m.pin(&snap.readers),
		}, nil
	case api.StateCreating:
		return reading{}, api.Errorf(api.CodeBusy, "snapshot %q is still being copied; repeat this when it is ready", r.title())
	case api.StateFailed:
		return reading{}, api.Errorf(api.CodePrecondition, "snapshot %q could not be made: %s; use another", r.title(), r.problem)
	default:
		return reading{}, snapshotNotFound(r.title())
	}
}

// readVolume keeps a volume from being restored or purged until unpin is called. The caller has its turn.
func (m *Manager) readVolume(ctx context.Context, v *volume) (reading, error) {
	p, err := m.requireReady(v)
	if err != nil {
		return reading{}, err
	}
	if err := m.advance(ctx, v); err != nil { // The size may still be owed.
		return reading{}, err
	}
	r := v.current()
	if node := r.directNode(); node != "" {
		return reading{}, api.Errorf(api.CodePrecondition, "volume %q cannot be copied while %s mounts it directly, since the copy "+
			"would not be one point in time; stop the pods that use it first", r.Name, node)
	}
	return reading{
		source: p.VolumeSource(r.Manifest), title: v.subject().title, kind: r.kind(),
		sizeBytes: r.SizeBytes, usedBytes: m.usedBy(v).Bytes, inodeLimit: r.InodeLimit,
		content: copiedContent(r.Content), unpin: m.pin(&v.readers),
	}, nil
}

// clone records v as a copy, fixes its moment, and leaves the copying to a job.
func (m *Manager) clone(ctx context.Context, v *volume, p *pool.Pool, request api.CreateVolume) error {
	from, err := m.findOrigin(request.From)
	if err != nil {
		return err
	}
	var read reading
	if from.snapshot != nil {
		read, err = m.readSnapshot(from.snapshot)
	} else if err = m.take(ctx, from.volume.turn, from.volume.subject()); err == nil {
		// Nobody can be waiting for v's turn, since v has no record yet.
		defer from.volume.turn.release()
		read, err = m.readVolume(ctx, from.volume)
	}
	if err != nil {
		return err
	}
	r, err := m.draftClone(v.id, request, read)
	if err == nil {
		r.Source = new(from.source(request.From))
		err = m.admit(ctx, v, p, r, v.site.mayCopyLocked)
	}
	if err != nil {
		read.unpin()
		return err
	}
	if err := m.beginClone(ctx, v, p, read); err != nil {
		// Nothing has been acknowledged, so nothing need remain.
		if m.discard(ctx, v) != nil {
			m.setUnsettled(v, true)
		}
		return err
	}
	return nil
}

func (m *Manager) draftClone(id store.ID, request api.CreateVolume, from reading) (record, error) {
	if request.Type != "" && request.Type != from.kind {
		return record{}, invalid("type", "volume %q: %s has the type %s, which a clone keeps; leave the type out", request.Name, from.title, from.kind)
	}
	request.Type, request.SizeBytes = from.kind, cmp.Or(request.SizeBytes, from.sizeBytes)
	r, err := m.draft(id, request)
	switch {
	case err != nil:
		return r, err
	case r.SizeBytes < from.leastBytes():
		return r, api.Errorf(api.CodeOutOfRange, "volume %q: %s has %s, and a clone cannot be smaller; ask for at least that",
			r.Name, from.title, api.FormatSize(from.leastBytes())).At("size_bytes")
	case r.OwnInodes && r.InodeLimit < from.inodeLimit:
		return r, api.Errorf(api.CodeOutOfRange, "volume %q: %s may have %d inodes, and a clone cannot have fewer; ask for at least that",
			r.Name, from.title, from.inodeLimit).At("inode_limit")
	case !r.OwnInodes && from.inodeLimit == 0: // As an adopted folder has.
		r.InodeLimit, r.OwnInodes = 0, true
	}
	r.InodeLimit, r.Content = max(r.InodeLimit, from.inodeLimit), from.content
	return r, nil
}

// beginClone starts the copy of a volume that is recorded as creating, and sees to from.unpin.
func (m *Manager) beginClone(ctx context.Context, v *volume, p *pool.Pool, from reading) error {
	begun, err := p.BeginClone(v.current().Manifest, from.source)
	if err != nil {
		from.unpin()
		return err
	}
	m.startJob(ctx, v.site, &v.job, func(copying, ctx context.Context, j *job) {
		used, err := begun.Run(copying, j.report)
		from.unpin()
		v.turn <- struct{}{}
		defer v.turn.release()
		v.job.Store(nil)
		switch {
		case err == nil:
			err = m.finishClone(ctx, v, used, from.title)
		case v.site.life.Err() != nil: // The next start deals with it.
			return
		default:
			err = m.failClone(ctx, v, err)
		}
		if err == nil {
			err = m.settle(ctx, v)
		}
		if m.explain(ctx, v.subject(), err) != nil {
			m.setUnsettled(v, true)
		}
	})
	return nil
}

func (m *Manager) finishClone(ctx context.Context, v *volume, used pool.Usage, from string) error {
	r := v.current()
	r.state = api.StateReady
	if err := m.commit(v, r); err != nil {
		return err
	}
	m.mu.Lock()
	m.setUsedLocked(v, used)
	m.mu.Unlock()
	m.note(ctx, v.subject(), "volume.cloned", "was cloned from %s: %s, in pool %q", from, api.FormatSize(r.SizeBytes), v.site.name)
	return nil
}

// failClone keeps the record, so that whoever waits for the clone learns why it failed.
func (m *Manager) failClone(ctx context.Context, v *volume, cause error) error {
	r := v.current()
	r.state, r.pending, r.problem, r.problemAt = api.StateFailed, pendingCleanup, cause.Error(), m.now()
	r.dropGrants(isNodeGrant)
	if err := m.commit(v, r); err != nil {
		return err
	}
	if !errors.Is(cause, errCancelled) {
		m.raise(ctx, v.subject(), api.SeverityError, "volume.failed", fmt.Sprintf("volume %q could not be cloned: %v; create it again", r.Name, cause))
	}
	return nil
}

// resumeClone keeps a clone that is whole, and begins another again if its source is a snapshot. The moment
// of a live volume is gone.
func (m *Manager) resumeClone(ctx context.Context, v *volume, p *pool.Pool) error {
	// It may have been in use for long, if this inventory is an old one.
	if whole, err := p.HasVolume(v.id); err != nil {
		return err
	} else if whole {
		used, err := p.Usage(v.current().Manifest)
		if err != nil {
			return err
		}
		return m.finishClone(ctx, v, used, fmt.Sprintf("%q", v.record.Load().Source.Asked))
	}
	m.mu.RLock()
	snap := m.snapshots[v.record.Load().Source.Snapshot]
	m.mu.RUnlock()
	if snap == nil {
		return m.failClone(ctx, v, errInterrupted)
	}
	read, err := m.readSnapshot(snap)
	if err == nil {
		err = m.beginClone(ctx, v, p, read)
	}
	if err == nil || api.CodeOf(err) == api.CodeUnavailable || errors.Is(err, pool.ErrOffline) {
		return err
	}
	return m.failClone(ctx, v, err)
}

func (m *Manager) removeFailedClone(_ context.Context, v *volume, p *pool.Pool) error {
	r := v.current()
	if err := p.Remove(r.Manifest); err != nil {
		return err
	}
	// The project is free now, and may be another volume's by the time that this record is deleted.
	r.pending, r.ProjectID = 0, 0
	return m.commit(v, r)
}
