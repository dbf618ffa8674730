package pool

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/durable"
)

// marker is the content of the file that identifies a directory as a pool. The appliance that owns the pool holds a
// lock on that file, so it is never replaced.
type marker struct {
	ID       store.ID     `json:"id"`
	Projects ProjectRange `json:"projects"`
}

func (marker) formatVersion() int { return 2 }

// format creates the layout of a new pool. It returns false if the directory already is a pool.
func (d *directory) format(projects *ProjectRange) (bool, error) {
	if found, err := exists(d.path(markerName)); found || err != nil {
		return false, err
	}
	content := marker{ID: store.NewID()}
	if content.Projects = defaultProjects(content.ID); projects != nil {
		content.Projects = *projects
	}
	data, err := encode(content)
	if err != nil {
		return false, err
	}
	if err := d.guard.step("format"); err != nil {
		return false, err
	}
	for name, mode := range map[string]fs.FileMode{volumesName: passMode, snapshotsName: privateDirMode} {
		if err := d.claimDir(name, mode); err != nil {
			return false, err
		}
	}
	draft := d.path(markerName + "." + content.ID.String())
	defer os.Remove(draft)
	if err := writeSynced(draft, data); err != nil {
		return false, err
	}
	// If two appliances format the directory at once, the second link fails. Lustre has no RENAME_NOREPLACE.
	if err := os.Link(draft, d.path(markerName)); errors.Is(err, fs.ErrExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, durable.SyncDir(d.root)
}

// claimDir creates one of the pool's top-level directories. It accepts an existing one only if every entry in it is
// named by an ID, as in a pool that has lost its marker.
func (d *directory) claimDir(name string, mode fs.FileMode) error {
	_, strays, err := listIDs(d.path(name))
	if err := ignoreMissing(err); err != nil {
		return err
	}
	if len(strays) > 0 {
		return fmt.Errorf("it needs the directory %q, which holds other files; give an empty directory", name)
	}
	return makeDir(d.path(name), mode)
}

// upgradeMarker raises the marker's format version, so that older releases, which know nothing of epochs, refuse the
// pool. The file carries the lock, so it is overwritten in place. Its length stays the same and fits in one sector,
// so a power cut leaves either version intact.
func (d *directory) upgradeMarker() error {
	if _, err := d.guard.marker.Seek(0, io.SeekStart); err != nil {
		return err
	}
	old, err := readRecord(d.guard.marker)
	if err != nil {
		return err
	}
	var stored versioned[marker]
	if err := json.Unmarshal(old, &stored); err != nil || stored.Version == stored.Content.formatVersion() {
		return err
	}
	data, err := encode(stored.Content)
	if err != nil {
		return err
	}
	if err := d.guard.step("upgrade the marker"); err != nil {
		return err
	}
	data = append(data, bytes.Repeat([]byte{' '}, max(0, len(old)-len(data)))...) // It may have been edited by hand.
	return d.reserve.Retry(func() error {
		if _, err := d.guard.marker.WriteAt(data, 0); err != nil {
			return err
		}
		return d.guard.marker.Sync()
	})
}
