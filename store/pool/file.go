package pool

import (
	"context"
	"errors"
	"io/fs"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/lustre"
	"stowage.dev/stowage/store/quota"
	"stowage.dev/stowage/store/tree"
)

// fileDriver stores a volume as a plain directory tree.
type fileDriver struct{}

func (fileDriver) contentPath(dataDir string) string          { return dataDir }
func (fileDriver) dataMode() fs.FileMode                      { return exportMode }
func (fileDriver) storedSize(m Manifest, _ fs.FileInfo) int64 { return m.SizeBytes }
func (fileDriver) usesProject(Info) bool                      { return true }
func (fileDriver) initialize(string, Manifest) error          { return nil }

// resize has nothing to do, because a file volume's size is only a limit.
func (fileDriver) resize(*Pool, Manifest) error { return nil }

func (fileDriver) validate(m Manifest) error {
	if len(m.HandleKey) == 0 {
		return errors.New("it has no handle key")
	}
	return nil
}

func (fileDriver) projectLimit(m Manifest) quota.Amount {
	return quota.Amount{Bytes: m.SizeBytes, Inodes: m.InodeLimit}
}

func (fileDriver) sizeMethod(p *Pool, m Manifest) Method {
	switch {
	case m.ProjectID != 0 && p.info.Capabilities.ProjectQuota && !p.isUntagged(m.ID):
		return ByQuota
	case p.HasOutsideWriters(m):
		return ByMeasure
	}
	return ByCounting
}

func (fileDriver) open(o *Opened, m Manifest, capabilities store.Capabilities) (_ openContent, err error) {
	o.Tree, err = openTree(o.pool(), m, capabilities)
	return openDirectory{o.Tree}, err
}

func openTree(p *Pool, m Manifest, capabilities store.Capabilities) (*tree.Tree, error) {
	if err := p.checkTag(m); err != nil {
		return nil, err
	}
	record, count := p.usageRecord(m), p.Method(m) != ByQuota
	if !count {
		// The volume may have been resized while quotas were off. And a saved count would be out of date if they were
		// turned off again.
		if err := errors.Join(p.enforceQuota(m), record.remove()); err != nil {
			return nil, err
		}
	}
	return tree.Open(tree.Options{
		ID: m.ID, Directory: p.DataPath(m), Key: m.HandleKey, Capabilities: capabilities, Lease: p.lease,
		Limits: limitsOf(m), Count: count, OutsideWriters: p.HasOutsideWriters(m), Record: record,
		// An adopted directory may be on any filesystem.
		LazyBlockCount: p.info.hasLazyBlockCount() || m.AdoptedPath != "",
		WaitForSpace:   p.spaceWaiter(m.ID),
		OnFault:        func(err error) { p.fault(m.ID, err) },
	})
}

type openDirectory struct{ *tree.Tree }

func (d openDirectory) apply(p *Pool, m Manifest) {
	d.SetLimits(limitsOf(m))
	d.SetOutsideWriters(p.HasOutsideWriters(m))
}

func limitsOf(m Manifest) tree.Limits { return tree.Limits{Bytes: m.SizeBytes, Inodes: m.InodeLimit} }

func (fileDriver) beginCopy(j *Job, from Source, dataDir string, _ Manifest) error {
	options := tree.CopyOptions{Reflink: j.to.info.Capabilities.Reflink, Progress: j.report}
	if from.snapshot != nil {
		j.totalBytes = from.snapshot.UsedBytes
		j.fill = func(ctx context.Context) (Usage, error) {
			return tree.Copy(ctx, from.pool.SnapshotPath(from.snapshot.ID), dataDir, options)
		}
		return nil
	}
	if err := prepareTreeCopy(j, *from.volume, dataDir, options); err != nil {
		return err
	}
	return FixTogether(context.Background(), j)
}

// snapshotStripes returns the volume's layout, because that limits the size of its files.
func (fileDriver) snapshotStripes(m Manifest) lustre.Stripes { return m.Stripes }

// prepareTreeCopy prepares j to copy a volume that may be in use.
func prepareTreeCopy(j *Job, m Manifest, dataDir string, options tree.CopyOptions) error {
	opened, err := j.from.Acquire(m)
	if err != nil {
		return err
	}
	used, err := opened.Tree.Usage()
	var live *tree.Snapshot
	if err == nil {
		j.totalBytes = used.Bytes
		live, err = opened.Tree.PrepareSnapshot(dataDir, options)
	}
	if err != nil {
		opened.Release()
		return err
	}
	j.pending = live
	j.fill = func(ctx context.Context) (Usage, error) {
		defer opened.Release()
		used, err := live.Finish(ctx)
		j.unstable = live.Unstable()
		return used, err
	}
	return nil
}
