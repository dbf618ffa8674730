package volumes

import (
	"cmp"
	"context"
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/space"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

// origin is the volume or the snapshot that a request asks to clone. Exactly one field is set.
type origin struct {
	volume   *catalog.Volume
	snapshot *catalog.Snapshot
}

func (o origin) pool() *pools.Pool {
	if o.snapshot != nil {
		return o.snapshot.Pool
	}
	return o.volume.Pool
}

func (o origin) source(ref string) record.Source {
	if o.snapshot != nil {
		return record.Source{Volume: o.snapshot.Record().VolumeID, Snapshot: o.snapshot.ID, Ref: ref}
	}
	return record.Source{Volume: o.volume.ID, Ref: ref}
}

// findOrigin accepts a volume, VOLUME@SNAPSHOT, or a snapshot's ID.
func (c *creator) findOrigin(ctx context.Context, ref string) (origin, error) {
	snapshot, err := c.catalog.For(ctx).FindSnapshot(ref)
	from := origin{snapshot: snapshot}
	if err != nil && !strings.Contains(ref, "@") {
		from.volume, err = c.catalog.For(ctx).Find(ref)
	}
	return from, report.At("from", err)
}

// clone records v as a copy, captures the source's point in time, and leaves the copying to a job.
func (c *creator) clone(ctx context.Context, v *catalog.Volume, onDisk *pool.Pool, request api.CreateVolume) error {
	from, err := c.findOrigin(ctx, request.From)
	if err != nil {
		return err
	}
	var source catalog.Source
	if from.snapshot != nil {
		source, err = c.catalog.PinSnapshot(from.snapshot)
	} else if err = from.volume.Pool.Lock(ctx, from.volume.Lock, from.volume.Subject()); err == nil {
		// Holding two volumes' locks cannot deadlock: v has no record yet, so nobody can be waiting for its lock.
		defer from.volume.Lock.Unlock()
		source, err = c.reconciler.PinVolume(ctx, from.volume)
	}
	if err != nil {
		return err
	}
	r, err := c.newCloneRecord(v.ID, request, source)
	if onDisk.Info().Lustre != nil {
		r.Stripes = r.Stripes.Or(source.Stripes)
	}
	var reserved *space.Copy
	if err == nil {
		reserved, err = c.space.ReserveClone(ctx, v, &r, source)
	}
	if err == nil {
		r.Source = new(from.source(request.From))
		err = c.commitNew(ctx, v, onDisk, r, func() error { return c.jobs.CheckQueue(jobs.CopyQueue(v.Pool.Name())) })
	}
	if err != nil {
		source.Unpin()
		reserved.Release()
		return err
	}
	if err := c.reconciler.StartClone(ctx, v, onDisk, source, reserved); err != nil {
		// No caller has been told of success, so nothing needs to remain.
		if c.reconciler.Discard(ctx, v) != nil {
			c.reconciler.Enqueue(v)
		}
		return err
	}
	return nil
}

func (c *creator) newCloneRecord(id store.ID, request api.CreateVolume, from catalog.Source) (record.Volume, error) {
	if request.Type != "" && request.Type != from.Kind.Type() {
		return record.Volume{}, report.Invalid("type", "volume %q: %s has the type %s, which a clone keeps; leave the "+
			"type out", request.Name, from.Title, from.Kind.Type())
	}
	request.Type, request.SizeBytes = from.Kind.Type(), cmp.Or(request.SizeBytes, from.SizeBytes)
	request.Protocols = defaultProtocols(request, from.Security.Ownership)
	r, err := c.newRecord(id, request)
	switch minBytes := from.Kind.MinCloneBytes(from.SizeBytes, from.UsedBytes, from.InodeLimit); {
	case err != nil:
		return r, err
	case r.SizeBytes < minBytes:
		return r, api.Errorf(api.CodeOutOfRange,
			"volume %q: %s has %s, and a clone cannot be smaller; ask for at least "+
				"that", r.Name, from.Title, api.FormatSize(minBytes)).At("size_bytes")
	case r.FixedInodeLimit && r.InodeLimit < from.InodeLimit:
		return r, api.Errorf(api.CodeOutOfRange,
			"volume %q: %s may have %d inodes, and a clone cannot have fewer; ask "+
				"for at least that", r.Name, from.Title, from.InodeLimit).At("inode_limit")
	case !r.FixedInodeLimit && from.InodeLimit == 0: // The source has no limit, like an adopted directory.
		r.InodeLimit, r.FixedInodeLimit = 0, true
	}
	r.InodeLimit, r.Content = max(r.InodeLimit, from.InodeLimit), from.Content
	if r.Private() && !from.Security.Private() {
		c.sharing.defaultPermissions(&r)
	}
	return r, r.Inherit(from.Security)
}
