package catalog

import (
	"sync/atomic"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store/lustre"
	"stowage.dev/stowage/store/pool"
)

// Source is a volume or a snapshot that is pinned for a copy to read. A pinned snapshot cannot be deleted, and a pinned
// volume cannot be restored or purged.
type Source struct {
	// Exactly one of these two is set.
	Volume   *Volume
	Snapshot *Snapshot

	Data       pool.Source
	Title      string
	Kind       record.Kind
	SizeBytes  int64
	UsedBytes  int64
	InodeLimit int64
	Stripes    lustre.Stripes
	Content    api.Content
	Security   record.Security
	// Unpin must be called once, when the copy has ended.
	Unpin func()
}

// Pool returns the pool that holds the source.
func (s Source) Pool() *pools.Pool {
	if s.Volume != nil {
		return s.Volume.Pool
	}
	return s.Snapshot.Pool
}

// PinSnapshot returns a snapshot as the source of a copy.
func (c *Catalog) PinSnapshot(s *Snapshot) (Source, error) {
	onDisk, err := s.Pool.Online()
	if err != nil {
		return Source{}, err
	}
	c.commitMu.Lock() // A delete checks for readers and commits under this lock.
	defer c.commitMu.Unlock()
	if err := s.RequireReady(); err != nil {
		return Source{}, err
	}
	r := s.Record()
	return Source{
		Snapshot: s, Data: onDisk.Snapshots.Source(r.Snapshot), Title: s.Subject().Title, Kind: record.KindOf(r.Type),
		SizeBytes: r.SizeBytes, UsedBytes: r.UsedBytes, InodeLimit: r.InodeLimit, Content: r.Content,
		Stripes: r.Stripes, Security: c.securityOf(r), Unpin: pin(&s.readers),
	}, nil
}

// securityOf returns what a snapshot's volume required when the snapshot was taken, and what it requires now.
func (c *Catalog) securityOf(r *record.Snapshot) record.Security {
	security := r.Security
	if v := c.Volume(r.VolumeID); v != nil {
		now := v.Record().Security()
		security.CHAP, security.SMBEncrypt = security.CHAP || now.CHAP, security.SMBEncrypt || now.SMBEncrypt
		security.PrivateUseNames = security.PrivateUseNames || now.PrivateUseNames
		if now.Private() { // Users who have been removed since must not get the clone.
			security.Ownership = now.Ownership
		}
	}
	return security
}

// Pin returns a ready volume, which uses usedBytes, as the source of a copy. The caller holds its Lock.
func (v *Volume) Pin(onDisk *pool.Pool, usedBytes int64) (Source, error) {
	r := v.Record()
	if node := r.Grants.DirectNode(); node != "" {
		return Source{}, api.Errorf(api.CodePrecondition, "volume %q cannot be copied while %s mounts it directly, "+
			"because the copy would not be one point in time; stop the pods that use it first", r.Name, node)
	}
	return Source{
		Volume: v, Data: onDisk.Volumes.Source(r.Manifest), Title: v.Subject().Title, Kind: r.Kind(),
		SizeBytes: r.SizeBytes, UsedBytes: usedBytes, InodeLimit: r.InodeLimit, Content: r.ContentOfCopy(),
		Stripes: r.Stripes, Security: r.Security(), Unpin: pin(&v.readers),
	}, nil
}

func pin(readers *atomic.Int64) (unpin func()) {
	readers.Add(1)
	return func() { readers.Add(-1) }
}

func requireUnread(about report.Subject, readers *atomic.Int64) error {
	if readers.Load() > 0 {
		return api.Errorf(api.CodeBusy, "%s is being copied; try again when the copy has ended", about.Title)
	}
	return nil
}
