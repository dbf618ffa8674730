package pool

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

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
func (p *Pool) format(projects *ProjectRange) (bool, error) {
	if found, err := exists(p.path(markerName)); found || err != nil {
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
	if err := p.step("format"); err != nil {
		return false, err
	}
	for name, mode := range map[string]fs.FileMode{volumesName: passMode, snapshotsName: privateDirMode} {
		if err := p.claimDir(name, mode); err != nil {
			return false, err
		}
	}
	draft := p.path(markerName + "." + content.ID.String())
	defer os.Remove(draft)
	if err := writeSynced(draft, data); err != nil {
		return false, err
	}
	// If two appliances format the directory at once, the second link fails. Lustre has no RENAME_NOREPLACE.
	if err := os.Link(draft, p.path(markerName)); errors.Is(err, fs.ErrExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, durable.SyncDir(p.info.Path)
}

// claimDir creates one of the pool's top-level directories. It accepts an existing one only if every entry in it is
// named by an ID, as in a pool that has lost its marker.
func (p *Pool) claimDir(name string, mode fs.FileMode) error {
	_, strays, err := listIDs(p.path(name))
	if err := ignoreMissing(err); err != nil {
		return err
	}
	if len(strays) > 0 {
		return fmt.Errorf("it needs the directory %q, which holds other files; give an empty directory", name)
	}
	return makeDir(p.path(name), mode)
}

func (p *Pool) openMarker(want *store.ID) error {
	path := p.path(markerName)
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return errorf(ErrOffline, "%w", p.explain(err))
	}
	data, err := readRecord(file)
	var content marker
	if err == nil {
		content, err = decode[marker](path, data)
	}
	switch {
	case err != nil:
	case content.ID == store.ID{} || content.Projects.validate() != nil:
		err = errorf(ErrDamaged, "%s is damaged: it lacks an ID or a range of project IDs", path)
	case want != nil && content.ID != *want:
		err = errorf(ErrOffline, "%s holds another pool (%s); mount the right filesystem there",
			p.info.Path, content.ID)
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	p.marker, p.id, p.info.Projects, p.nextProject = file, content.ID, content.Projects, content.Projects.First
	return nil
}

// upgradeMarker raises the marker's format version, so that older releases, which know nothing of epochs, refuse the
// pool. The file carries the lock, so it is overwritten in place. Its length stays the same and fits in one sector,
// so a power cut leaves either version intact.
func (p *Pool) upgradeMarker() error {
	if _, err := p.marker.Seek(0, io.SeekStart); err != nil {
		return err
	}
	old, err := readRecord(p.marker)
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
	if err := p.step("upgrade the marker"); err != nil {
		return err
	}
	data = append(data, bytes.Repeat([]byte{' '}, max(0, len(old)-len(data)))...) // It may have been edited by hand.
	return p.withReserve(func() error {
		if _, err := p.marker.WriteAt(data, 0); err != nil {
			return err
		}
		return p.marker.Sync()
	})
}

// explain adds the likely cause and remedy to a failure to open the marker.
func (p *Pool) explain(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s has no %s, so its filesystem is probably not mounted; mount it",
			p.info.Path, markerName)
	case errors.Is(err, unix.EROFS):
		return fmt.Errorf("%s is on a %w; see `dmesg`, repair it, and mount it for writing",
			p.info.Path, unix.EROFS)
	}
	return err
}
