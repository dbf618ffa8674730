package pool

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"time"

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

// locksAreShared reports whether every user of the filesystem sees this machine's locks.
func (p *Pool) locksAreShared() bool { return p.info.Lustre == nil || p.info.Lustre.SharedLocks }

// own acquires the pool's lock, and verifies that no other appliance can be using the pool.
func (p *Pool) own() error {
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	if p.info.TakenOver && !p.locksAreShared() {
		return errorf(ErrLocked, "%s is already a pool, and is mounted with localflock or noflock, "+
			"so Stowage can't tell whether its appliance still runs; mount it with -o flock", p.info.Path)
	}
	lockErr := filelock.TryLock(p.marker)
	record := p.record(p.info.Path, ownerName)
	last, err := load[owner](record)
	if errors.Is(err, ErrDamaged) { // The lock alone is sufficient on most filesystems.
		last = owner{}
	} else if err := ignoreMissing(err); err != nil {
		return err
	}
	switch {
	case errors.Is(lockErr, filelock.ErrHeld):
		return errorf(ErrLocked, "%s is in use by the appliance on host %q; stop that one first",
			p.info.Path, last.Host)
	case lockErr != nil && p.locksAreShared():
		return errorf(ErrOffline, "lock %s: %w", p.marker.Name(), lockErr)
	case last.HiddenLock && p.info.TakenOver,
		last.Host != "" && last.Host != host && (last.HiddenLock || !p.locksAreShared()):
		return errorf(ErrLocked, "%s was last used by the appliance on host %q, and with localflock or noflock "+
			"Stowage can't tell whether that still runs; once you are sure that it has stopped, delete %s",
			p.info.Path, last.Host, record.path)
	}
	// Only Lustre revokes the lock of a running process, when it evicts that client.
	if p.info.Lustre != nil && p.locksAreShared() {
		term := cmp.Or(p.options.leaseTerm, leaseTerm)
		p.lease = store.NewLease(term, p.confirm)
		if last.Host != "" && last.Host != p.options.Failover.FencedHost && (last.Host != host || p.info.TakenOver) {
			time.Sleep(term + term/3) // The last owner may still be running: wait until its lease has expired.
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

// unlock releases the lock and closes the marker.
func (p *Pool) unlock() error { return filelock.Close(p.marker) }

// confirm calls verify, and stops the pool if that fails.
func (p *Pool) confirm() error {
	err := p.verify()
	// A shortage of descriptors or memory in this process is no reason to take the pool offline.
	if err != nil && !filelock.IsInconclusive(err) {
		p.Stop(err)
	}
	return cmp.Or(p.Err(), err)
}

// verify checks that the pool's path still leads to the open marker, that the marker is writable, and that this process
// still holds its lock.
func (p *Pool) verify() error {
	check := filelock.RequireInPlace
	if p.locksAreShared() {
		check = filelock.Confirm
	}
	switch err := check(p.marker); {
	case errors.Is(err, filelock.ErrReplaced):
		return fmt.Errorf("another filesystem or marker has appeared at %s", p.info.Path)
	case errors.Is(err, filelock.ErrLost):
		return fmt.Errorf("the lock on %s has been lost, so another appliance may have taken the pool over",
			p.marker.Name())
	default:
		return p.explain(err)
	}
}

// Lease returns the lease that must be valid before each change to the pool, or nil if the pool's lock can't be lost.
func (p *Pool) Lease() *store.Lease { return p.lease }
