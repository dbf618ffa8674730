package pool

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/disk"
)

// leaseTerm is longer than the time between two calls of [Pool.Check], so that writers seldom have to
// confirm the lock themselves. Successors rely on it: it may never grow.
const leaseTerm = 3 * time.Second

// owner is on disk while the pool is open, and after a crash.
type owner struct {
	Host string `json:"host"`
	// HiddenLock says that other machines can't see this owner's lock, so its absence proves nothing.
	HiddenLock bool `json:"hidden_lock,omitempty"`
}

func (owner) formatVersion() int { return 1 }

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
	// Only Lustre takes a lock from a process that still runs.
	if p.info.Lustre != nil && p.locksAreShared() {
		term := cmp.Or(p.options.leaseTerm, leaseTerm)
		p.lease = store.NewLease(term, p.confirm)
		if last.Host != "" && (last.Host != host || p.info.TakenOver) {
			time.Sleep(term + term/3) // The last owner did not stop cleanly, and may only have been cut off.
		}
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

// confirm is verify, and stops the pool if that fails.
func (p *Pool) confirm() error {
	err := p.verify()
	// The process being short of descriptors or memory says nothing about the pool.
	if err != nil && !errors.Is(err, unix.EMFILE) && !errors.Is(err, unix.ENFILE) && !errors.Is(err, unix.ENOMEM) {
		p.Stop(err)
	}
	return cmp.Or(p.Err(), err)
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
