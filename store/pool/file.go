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
func (fileDriver) resize(*Volumes, Manifest) error { return nil }

func (fileDriver) validate(m Manifest) error {
	if len(m.HandleKey) == 0 {
		return errors.New("it has no handle key")
	}
	return nil
}

func (fileDriver) projectLimit(m Manifest) quota.Amount {
	return quota.Amount{Bytes: m.SizeBytes, Inodes: m.InodeLimit}
}

func (fileDriver) sizeMethod(vs *Volumes, m Manifest) Method {
	switch {
	case m.ProjectID != 0 && vs.info.Capabilities.ProjectQuota && !vs.projects.isUntagged(m.ID):
		return ByQuota
	case vs.info.HasOutsideWriters(m):
		return ByMeasure
	}
	return ByCounting
}

func (fileDriver) open(o *Opened, m Manifest, capabilities store.Capabilities) (_ openContent, err error) {
	o.Tree, err = openTree(o.volumes(), m, capabilities)
	return openDirectory{o.Tree}, err
}

func openTree(vs *Volumes, m Manifest, capabilities store.Capabilities) (*tree.Tree, error) {
	if err := vs.projects.checkTag(m); err != nil {
		return nil, err
	}
	record, count := vs.usageRecord(m), vs.Method(m) != ByQuota
	if !count {
		// The volume may have been resized while quotas were off. And a saved count would be out of date if they were
		// turned off again.
		if err := errors.Join(vs.projects.enforceQuota(m), record.remove()); err != nil {
			return nil, err
		}
	}
	return tree.Open(tree.Options{
		ID: m.ID, Directory: vs.DataPath(m), Key: m.HandleKey, Capabilities: capabilities, Lease: vs.guard.lease,
		Limits: limitsOf(m), Count: count, OutsideWriters: vs.info.HasOutsideWriters(m), Record: record,
		// An adopted directory may be on any filesystem.
		LazyBlockCount: vs.info.hasLazyBlockCount() || m.AdoptedPath != "",
		WaitForSpace:   vs.spaceWaiter(m.ID),
		OnFault:        func(err error) { vs.fault(m.ID, err) },
	})
}

type openDirectory struct{ *tree.Tree }

func (d openDirectory) apply(vs *Volumes, m Manifest) {
	d.SetLimits(limitsOf(m))
	d.SetOutsideWriters(vs.info.HasOutsideWriters(m))
}

func limitsOf(m Manifest) tree.Limits { return tree.Limits{Bytes: m.SizeBytes, Inodes: m.InodeLimit} }

func (fileDriver) beginCopy(j *Job, from Source, to *Volumes, dataDir string, _ Manifest) error {
	options := tree.CopyOptions{Reflink: to.info.Capabilities.Reflink, Progress: j.report}
	if from.snapshot != nil {
		j.totalBytes = from.snapshot.UsedBytes
		j.fill = func(ctx context.Context) (Usage, error) {
			return tree.Copy(ctx, from.snapshots.Path(from.snapshot.ID), dataDir, options)
		}
		return nil
	}
	if err := prepareTreeCopy(j, from.volumes, *from.volume, dataDir, options); err != nil {
		return err
	}
	return FixTogether(context.Background(), j)
}

// snapshotStripes returns the volume's layout, because that limits the size of its files.
func (fileDriver) snapshotStripes(m Manifest) lustre.Stripes { return m.Stripes }

// prepareTreeCopy prepares j to copy a volume that may be in use.
func prepareTreeCopy(j *Job, from *Volumes, m Manifest, dataDir string, options tree.CopyOptions) error {
	opened, err := from.Acquire(m)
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
