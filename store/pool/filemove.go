package pool

import (
	"context"
	"errors"
	"path/filepath"

	"stowage.dev/stowage/store/quota"
	"stowage.dev/stowage/store/tree"
)

// The names of a moving file volume's previous pass, in the volume's directory.
const (
	previousName      = "previous"
	previousIndexName = "previous-index"
)

// treeMover moves a file volume in passes. Each pass is a point-in-time copy that hard-links the unchanged files of the
// pass before, which is then removed. The source pool needs no space for it.
type treeMover struct {
	opened   *Opened
	from, to *Volumes
	target   Manifest
	last     string // The name of the last complete pass in the volume's directory, or "".
	unstable tree.UnstableFiles
}

func (fileDriver) beginMove(from *Opened, to *Volumes, _ string, target Manifest) (mover, error) {
	return &treeMover{opened: from, from: from.volumes(), to: to, target: target}, nil
}

func (*treeMover) close() {}

func (m *treeMover) catchUp(ctx context.Context, progress func(int64)) error {
	dir := m.to.dir.volumeDir(m.target.ID)
	history := &tree.History{IndexPath: filepath.Join(dir, fileIndexName), Epoch: m.from.timestamps.of(m.target)}
	if m.last != "" {
		var err error
		if history.Previous, err = m.retireLastPass(ctx, dir); err != nil {
			return err
		}
	}
	incoming, err := m.to.makeIncoming(dir, m.target)
	if err != nil {
		return err
	}
	options := tree.CopyOptions{Reflink: m.to.info.Capabilities.Reflink, Progress: progress, History: history}
	pass, err := m.opened.Tree.StartSnapshot(incoming, options)
	if err != nil {
		return err
	}
	if _, err = pass.Finish(ctx); err != nil {
		return err
	}
	m.last, m.unstable = incomingName, pass.Unstable()
	// No file may keep a second link, so this can't wait until after the switch.
	if err := m.to.dir.removeTree(filepath.Join(dir, previousName)); err != nil {
		return err
	}
	return m.to.dir.record(dir, previousIndexName).remove()
}

// retireLastPass makes the last pass the previous one, and opens it.
func (m *treeMover) retireLastPass(ctx context.Context, dir string) (*tree.Stored, error) {
	if m.last == dataName { // A switch has failed. The quota would count both passes.
		if err := m.to.projects.setLimit(m.target, quota.Amount{}); err != nil {
			return nil, err
		}
	}
	if err := m.to.dir.rename(dir, m.last, previousName); err != nil {
		return nil, err
	}
	if found, err := exists(filepath.Join(dir, fileIndexName)); found {
		if err := m.to.dir.rename(dir, fileIndexName, previousIndexName); err != nil {
			return nil, err
		}
	} else if err != nil {
		return nil, err
	}
	return tree.OpenStored(ctx, filepath.Join(dir, previousName), filepath.Join(dir, previousIndexName), m.target.ID)
}

func (m *treeMover) prepareSwitch(ctx context.Context, target Manifest) error {
	m.target = target
	if err := m.catchUp(ctx, nil); err != nil {
		return err
	}
	if m.unstable.Count > 0 {
		return errorf(ErrUnsuitable, "another program keeps changing %d of its files, such as %.200q; stop that first",
			m.unstable.Count, m.unstable.Paths[0])
	}
	dir := m.to.dir.volumeDir(target.ID)
	used, err := tree.Measure(ctx, filepath.Join(dir, incomingName))
	if err := errors.Join(err, m.to.dir.record(dir, fileIndexName).remove()); err != nil {
		return err
	}
	if err := m.to.commit(target, used); err != nil {
		return err
	}
	m.last = dataName
	return nil
}

func (*treeMover) switchOver(_ context.Context, _ Manifest, commit func() error) error {
	return commit()
}
