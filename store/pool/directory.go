package pool

import (
	"errors"
	"os"
	"path/filepath"

	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/reserve"
	"stowage.dev/stowage/store/tree"
)

// directory is the pool's root directory. It knows the paths in it, and makes the durable changes that the other parts
// are built from. Each change first checks with the [guard] that this appliance still owns the pool. Removals, renames
// and saves of a [Record] work on a full pool.
type directory struct {
	root    string
	guard   *guard
	reserve *reserve.Reserve
}

func (d *directory) record(dir, name string) Record { return Record{d, filepath.Join(dir, name)} }

func (d *directory) createDir(dir string, mode os.FileMode) error {
	if err := d.guard.ready(); err != nil {
		return err
	}
	if err := d.guard.step("make the directory"); err != nil {
		return err
	}
	if err := makeDir(dir, mode); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(dir))
}

// rename durably renames an entry of dir.
func (d *directory) rename(dir, from, to string) error {
	if err := d.guard.step("rename " + from + " to " + to); err != nil {
		return err
	}
	err := d.reserve.Retry(func() error { return os.Rename(filepath.Join(dir, from), filepath.Join(dir, to)) })
	if err != nil {
		return err
	}
	return durable.SyncDir(dir)
}

// removeWithManifest deletes the manifest first, so that recovery never imports something that is partly removed.
func (d *directory) removeWithManifest(dir string) error {
	if err := d.record(dir, manifestName).remove(); err != nil {
		return err
	}
	if err := d.removeTree(dir); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(dir))
}

func (d *directory) removeTree(dir string) error {
	if found, err := exists(dir); !found {
		return err
	}
	if err := d.guard.step("remove a directory"); err != nil {
		return err
	}
	err := d.reserve.Retry(func() error { return tree.RemoveAll(d.guard.life, dir) })
	if errors.Is(err, tree.ErrMounted) {
		return errorf(ErrUnsuitable, "%w", err)
	}
	return err
}

func (d *directory) hasData(dir string) (bool, error) {
	if err := d.guard.ready(); err != nil {
		return false, err
	}
	if complete, err := exists(filepath.Join(dir, dataName)); !complete {
		return false, err
	}
	return true, durable.SyncDir(dir)
}
