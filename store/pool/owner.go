package pool

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/store/filelock"
)

// leaseTerm is longer than the interval between calls of [Pool.Check], so that writers seldom have to confirm the lock
// themselves. It must never be raised: a new owner that runs an older release would still wait only this long before it
// writes.
const leaseTerm = 3 * time.Second

// owner records which host has the pool open. A clean shutdown removes it, and a crash leaves it behind.
type owner struct {
	Host string `json:"host"`
	// HiddenLock is set if other hosts can't see this owner's lock. They can then acquire the lock while it runs.
	HiddenLock bool `json:"hidden_lock,omitempty"`
}

func (owner) formatVersion() int { return 1 }

// Failover holds the options of an appliance that has a standby.
type Failover struct {
	Enabled bool // The pool's locks must be shared between hosts.
	// FencedHost has just been fenced. If it was the pool's last owner, there is no need to wait for its lease.
	FencedHost string
}

// acquire takes the pool's lock, verifies that no other appliance can be using the pool, and saves this host as the
// [owner] in record.
func (g *guard) acquire(record Record, options Options) error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	if g.info.TakenOver && !g.info.locksAreShared() {
		return errorf(ErrLocked, "%s is already a pool, and is mounted with localflock or noflock, "+
			"so Stowage can't tell whether its appliance still runs; mount it with -o flock", g.info.Path)
	}
	lockErr := filelock.TryLock(g.marker)
	last, err := load[owner](record)
	if errors.Is(err, ErrDamaged) { // The lock alone is sufficient on most filesystems.
		last = owner{}
	} else if err := ignoreMissing(err); err != nil {
		return err
	}
	switch {
	case errors.Is(lockErr, filelock.ErrHeld):
		return errorf(ErrLocked, "%s is in use by the appliance on host %q; stop that one first",
			g.info.Path, last.Host)
	case lockErr != nil && g.info.locksAreShared():
		return errorf(ErrOffline, "lock %s: %w", g.marker.Name(), lockErr)
	case last.HiddenLock && g.info.TakenOver,
		last.Host != "" && last.Host != host && (last.HiddenLock || !g.info.locksAreShared()):
		return errorf(ErrLocked, "%s was last used by the appliance on host %q, and with localflock or noflock "+
			"Stowage can't tell whether that still runs; once you are sure that it has stopped, delete %s",
			g.info.Path, last.Host, record.path)
	}
	// Only Lustre revokes the lock of a running process, when it evicts that client.
	if g.info.Lustre != nil && g.info.locksAreShared() {
		term := cmp.Or(options.leaseTerm, leaseTerm)
		g.lease = store.NewLease(term, g.confirm)
		if last.Host != "" && last.Host != options.Failover.FencedHost && (last.Host != host || g.info.TakenOver) {
			time.Sleep(term + term/3) // The last owner may still be running: wait until its lease has expired.
		}
	}
	now := owner{Host: host, HiddenLock: !g.info.locksAreShared()}
	if now == last {
		return nil
	}
	// A full pool must open, or nothing could be deleted from it.
	if err := save(record, now); err != nil && (now.HiddenLock || !disk.IsFull(err)) {
		return err
	}
	return nil
}

// unlock releases the lock and closes the marker.
func (g *guard) unlock() error { return filelock.Close(g.marker) }

// openMarker opens and reads the pool's marker. If want is not nil, the marker must have that ID.
func (g *guard) openMarker(want *store.ID) (marker, error) {
	path := filepath.Join(g.info.Path, markerName)
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_NOFOLLOW, 0)
	if err != nil {
		return marker{}, errorf(ErrOffline, "%w", g.explain(err))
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
			g.info.Path, content.ID)
	}
	if err != nil {
		return marker{}, errors.Join(err, file.Close())
	}
	g.marker = file
	return content, nil
}

// explain adds the likely cause and remedy to a failure to open the marker.
func (g *guard) explain(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s has no %s, so its filesystem is probably not mounted; mount it",
			g.info.Path, markerName)
	case errors.Is(err, unix.EROFS):
		return fmt.Errorf("%s is on a %w; see `dmesg`, repair it, and mount it for writing",
			g.info.Path, unix.EROFS)
	}
	return err
}
