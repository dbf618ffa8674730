// Package standby decides which of the hosts that share a data directory is active, and keeps the floating address on
// that host. It owns the directory "standby" in the data directory, and knows nothing of volumes.
//
// The filesystem's lock elects the active host, but does not fence the previous one: a frozen host can still finish a
// write. So a host that gets the lock after an unclean stop of another host first runs the fence command.
package standby

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/filelock"
)

// Address is the floating address. Its methods are not called concurrently.
type Address interface {
	fmt.Stringer
	// Renew adds the address to this host, or extends its lifetime. Unless it is renewed, it expires within seconds.
	Renew() error
	// Announce tells the network that the address is on this host.
	Announce() error
	// Drop removes the address. It does nothing if this host does not have it.
	Drop() error
}

// Timing holds the intervals.
type Timing struct {
	Poll       time.Duration // Between attempts to get the lock.
	Retry      time.Duration // After a failed takeover, during which the lock is left to the previous host.
	Beat       time.Duration // Between confirmations of the lock, and between heartbeats.
	LeaseTerm  time.Duration // For how long after a confirmation has begun it may be used to renew the address.
	Listen     time.Duration // How long a starting host looks for heartbeats of a host whose lock it cannot see.
	AbsentFrom time.Duration // After how long without a heartbeat a standby counts as absent.
}

// DefaultTiming is the timing outside tests.
var DefaultTiming = Timing{
	Poll: 200 * time.Millisecond, Retry: 5 * time.Second, Beat: time.Second, LeaseTerm: 3 * time.Second,
	Listen: 3 * time.Second, AbsentFrom: 15 * time.Second,
}

// Config is what a Host works with.
type Config struct {
	Name     string // This host's name, which the other hosts pass to their fence command.
	LockPath string // The file in the data directory whose lock elects the active host.
	Address  Address
	// Fence returns nil only if the named host can no longer write or answer clients.
	Fence func(ctx context.Context, host string) error
	// OnStatus is called with one line whenever what this host is doing changes.
	OnStatus func(string)
	Log      *slog.Logger
	Timing   Timing
}

// Host is this process's membership in the group of hosts. Call [Join], [Host.Acquire], [Host.Activate] and
// [Host.Leave] in that order, from one goroutine. The other methods are safe for concurrent use.
type Host struct {
	config Config
	dir    stateDir
	member *os.File // Its lock keeps a second host of the same name out.
	loops  sync.WaitGroup
	ctx    context.Context // Ends with Leave.
	cancel context.CancelFunc
	lost   chan error

	// Acquire sets these, and they don't change afterwards.
	lock     *os.File
	lease    *store.Lease
	takeover Takeover

	addressMu  sync.Mutex // Guards the address, and these two. No filesystem is touched under it.
	hasAddress bool       // Whether this host should have the address.
	renewals   int        // Since the address was last added.

	mu         sync.Mutex // Guards the rest. No I/O is done under it.
	self       member
	status     string
	addressErr error
	peers      map[string]peer
	record     func(api.Event) // Nil while there is no event log.
}

// Join registers this host in the data directory, and starts its heartbeat.
func Join(config Config) (*Host, error) {
	config.Timing = cmp.Or(config.Timing, DefaultTiming)
	dir := stateDirOf(filepath.Dir(config.LockPath))
	if err := durable.MkdirAll(string(dir), 0o700); err != nil {
		return nil, err
	}
	file, err := filelock.Open(dir.memberPath(config.Name))
	if errors.Is(err, filelock.ErrHeld) {
		return nil, fmt.Errorf("a server on a host named %q already uses the data directory %s; "+
			"run one server on each host, and give each host its own name", config.Name, filepath.Dir(config.LockPath))
	} else if err != nil {
		return nil, err
	}
	h := &Host{config: config, dir: dir, member: file, lost: make(chan error, 1), self: member{Host: config.Name}}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.beat()
	h.everyBeat(func() bool {
		h.beat()
		return true
	})
	return h, nil
}

// everyBeat calls work in the background until it returns false, or until Leave.
func (h *Host) everyBeat(work func() bool) {
	h.loops.Go(func() {
		for sleep(h.ctx, h.config.Timing.Beat) == nil && work() {
		}
	})
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return ctx.Err()
}

// setStatus logs what this host is doing, unless that has not changed.
func (h *Host) setStatus(level slog.Level, status string) {
	h.mu.Lock()
	changed := h.status != status
	h.status = status
	h.mu.Unlock()
	if changed {
		h.config.Log.Log(h.ctx, level, status)
		h.config.OnStatus(status)
	}
}

// Leave drops the address and releases the lock. If stoppedCleanly is set, this host will write nothing more, and the
// next one takes over without fencing it.
func (h *Host) Leave(stoppedCleanly bool) error {
	h.cancel()
	err := h.dropAddress()
	h.loops.Wait()
	if h.lock != nil {
		// Without the lock, the record may be the next host's by now.
		if stoppedCleanly && err == nil {
			if err = filelock.Confirm(h.lock); err == nil {
				err = h.dir.saveOwner(owner{Host: h.config.Name})
			}
		}
		err = errors.Join(err, filelock.Close(h.lock))
	}
	return errors.Join(err, ignoreMissing(os.Remove(h.member.Name())), filelock.Close(h.member))
}
