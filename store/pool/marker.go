package pool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/store/durable"
)

// marker is what makes a directory a pool. Its file carries the owner's lock, so it is never replaced.
type marker struct {
	ID       store.ID     `json:"id"`
	Projects ProjectRange `json:"projects"`
}

// owner is on disk while the pool is open, and after a crash.
type owner struct {
	Host string `json:"host"`
	// HiddenLock says that other machines can't see this owner's lock, so its absence proves nothing.
	HiddenLock bool `json:"hidden_lock,omitempty"`
}

// format lays out a new pool, and reports false if the directory is one already.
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
	// Of two appliances that format at once, one fails to link. Lustre has no RENAME_NOREPLACE.
	if err := os.Link(draft, p.path(markerName)); errors.Is(err, fs.ErrExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, durable.SyncDir(p.info.Path)
}

// claimDir makes one of the pool's folders. One that exists is taken only if all in it is named by an ID,
// as in a pool that has lost its marker.
func (p *Pool) claimDir(name string, mode fs.FileMode) error {
	_, strays, err := listIDs(p.path(name))
	if err := ignoreMissing(err); err != nil {
		return err
	}
	if len(strays) > 0 {
		return fmt.Errorf("it needs the folder %q, which holds other files; give an empty folder", name)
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
		err = errorf(ErrOffline, "%s holds another pool (%s); mount the right filesystem there", p.info.Path, content.ID)
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	p.marker, p.id, p.info.Projects, p.nextProject = file, content.ID, content.Projects, content.Projects.First
	return nil
}

// explain words a failure to open the marker.
func (p *Pool) explain(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s has no %s, so its filesystem is probably not mounted; mount it", p.info.Path, markerName)
	case errors.Is(err, unix.EROFS):
		return fmt.Errorf("%s is on a %w; see `dmesg`, repair it, and mount it for writing", p.info.Path, unix.EROFS)
	}
	return err
}

// locksAreShared reports whether every user of the filesystem sees this machine's locks.
func (p *Pool) locksAreShared() bool { return p.info.Lustre == nil || p.info.Lustre.SharedLocks }

func lockCall(file *os.File, command int, kind int16) (found int16, err error) {
	lock := unix.Flock_t{Type: kind}
	err = unix.FcntlFlock(file.Fd(), command, &lock)
	return lock.Type, err
}

// own takes the lock, and makes sure that no other appliance can be using the pool.
func (p *Pool) own() error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	if p.info.TakenOver && !p.locksAreShared() {
		return errorf(ErrLocked, "%s is a pool already, and is mounted with localflock or noflock, so nothing shows whether "+
			"its appliance still runs; mount it with -o flock", p.info.Path)
	}
	_, lockErr := lockCall(p.marker, unix.F_OFD_SETLK, unix.F_WRLCK)
	record := p.record(p.info.Path, ownerName)
	last, err := load[owner](record)
	if errors.Is(err, ErrDamaged) { // The lock decides; the record only adds doubt.
		last = owner{}
	} else if err := ignoreMissing(err); err != nil {
		return err
	}
	switch {
	case errors.Is(lockErr, unix.EAGAIN), errors.Is(lockErr, unix.EACCES):
		return errorf(ErrLocked, "%s is in use by the appliance on host %q; stop that one first", p.info.Path, last.Host)
	case lockErr != nil && p.locksAreShared():
		return errorf(ErrOffline, "lock %s: %w", p.marker.Name(), lockErr)
	case last.HiddenLock && p.info.TakenOver,
		last.Host != "" && last.Host != host && (last.HiddenLock || !p.locksAreShared()):
		return errorf(ErrLocked, "%s was last used by the appliance on host %q, and with localflock or noflock nothing shows "+
			"whether that still runs; once it is surely stopped, delete %s", p.info.Path, last.Host, record.path)
	}
	now := owner{Host: host, HiddenLock: !p.locksAreShared()}
	if now == last {
		return nil
	}
	// A full pool must open, or nothing could be deleted from it.
	if err := save(record, now); err != nil && (now.HiddenLock || !disk.IsFull(err)) {
		return err
	}
	return nil
}

// unlock is explicit because a child that is being started shares the descriptor until it execs.
func (p *Pool) unlock() error {
	_, _ = lockCall(p.marker, unix.F_OFD_SETLK, unix.F_UNLCK)
	return p.marker.Close()
}

// verify checks that the path still leads to the marker, that it could be written, and that the lock stands.
func (p *Pool) verify() error {
	again, err := os.OpenFile(p.path(markerName), os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return p.explain(err)
	}
	defer again.Close()
	held, heldErr := p.marker.Stat()
	found, foundErr := again.Stat()
	if err := errors.Join(heldErr, foundErr); err != nil {
		return err
	}
	if !os.SameFile(held, found) {
		return fmt.Errorf("another filesystem or marker has appeared at %s", p.info.Path)
	}
	if !p.locksAreShared() {
		return nil
	}
	// Lustre drops the locks of a client that it evicts. Ours stands if the marker looks locked from
	// outside, and free to its holder.
	outside, outsideErr := lockCall(again, unix.F_OFD_GETLK, unix.F_WRLCK)
	inside, insideErr := lockCall(p.marker, unix.F_OFD_GETLK, unix.F_WRLCK)
	if err := errors.Join(outsideErr, insideErr); err != nil {
		return fmt.Errorf("test the lock on %s: %w", p.marker.Name(), err)
	}
	if outside == unix.F_UNLCK || inside != unix.F_UNLCK {
		return fmt.Errorf("the lock on %s has been lost, so another appliance may have taken the pool over", p.marker.Name())
	}
	return nil
}
