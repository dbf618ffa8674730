package standby

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/filelock"
)

// ErrLocalLocks means that another host is active although this one got the lock.
var ErrLocalLocks = errors.New("the filesystem's locks are not shared between hosts")

// Takeover describes how this host became active.
type Takeover struct {
	At       time.Time
	Previous string // The host that was active before, which may be this one. It is empty at the first start.
	Fenced   bool   // Previous had not stopped cleanly, and has been fenced.
}

// lockHistory is what a waiting host has learned from finding the lock held.
type lockHistory struct {
	held bool // The lock has been held by another process, which shows that locks are shared.
	// unregistered counts the last consecutive times that the lock's holder had no heartbeat file. A single such time
	// proves nothing, because the holder may have been leaving.
	unregistered int
}

// Acquire waits until this host may use the data directory and the pools. It keeps trying after any failure but
// [ErrLocalLocks].
func (h *Host) Acquire(ctx context.Context) (Takeover, error) {
	var seen lockHistory
	for {
		pause := h.config.Timing.Poll
		switch err := h.tryAcquire(ctx, &seen); {
		case err == nil:
			h.setStatus(slog.LevelInfo, "active: "+h.takeoverMessage())
			h.everyBeat(h.keepLease)
			return h.takeover, nil
		case ctx.Err() != nil:
			return Takeover{}, ctx.Err()
		case errors.Is(err, ErrLocalLocks):
			return Takeover{}, err
		case errors.Is(err, filelock.ErrHeld):
			h.noteHolder(&seen)
		default:
			pause = h.config.Timing.Retry
			h.reportNoTakeover(err)
		}
		if err := sleep(ctx, pause); err != nil {
			return Takeover{}, err
		}
	}
}

// tryAcquire releases the lock again if it fails, so that the previous host can resume without being fenced.
func (h *Host) tryAcquire(ctx context.Context, seen *lockHistory) error {
	lock, err := filelock.Open(h.config.LockPath)
	if err != nil {
		return err
	}
	takeover, err := h.takeOver(ctx, lock, *seen)
	if err != nil {
		return errors.Join(err, filelock.Close(lock))
	}
	h.lock, h.takeover = lock, takeover
	h.lease = store.NewLease(h.config.Timing.LeaseTerm, func() error { return filelock.Confirm(lock) })
	h.mu.Lock()
	defer h.mu.Unlock()
	h.self.Active, h.self.Problem = true, ""
	return nil
}

// takeOver makes sure that no other host is still serving, and records this host as the active one.
func (h *Host) takeOver(ctx context.Context, lock *os.File, seen lockHistory) (Takeover, error) {
	last, err := h.dir.loadOwner()
	if err != nil {
		return Takeover{}, err
	}
	if seen.unregistered > 1 {
		return Takeover{}, errors.New("the last server ran without --standby, so its host is not known and cannot " +
			"be fenced; make sure that it has stopped, and then restart this server")
	}
	mustFence := last.Running && last.Host != h.config.Name
	if mustFence {
		if !seen.held {
			if err := h.requireSilence(ctx, last.Host); err != nil {
				return Takeover{}, err
			}
		}
		h.config.Log.Warn("fencing the host that was active, because it did not stop cleanly", "host", last.Host)
		if err := h.config.Fence(ctx, last.Host); err != nil {
			return Takeover{}, fmt.Errorf("host %q did not stop cleanly, and could not be fenced: %w. "+
				"Repair the fence command; or make sure that the host is off, and delete %s",
				last.Host, err, h.dir.ownerPath())
		}
		_ = os.Remove(h.dir.memberPath(last.Host)) // If this fails, that host is only listed as absent.
	}
	if err := filelock.Confirm(lock); err != nil { // Fencing can take minutes.
		return Takeover{}, err
	}
	takeover := Takeover{At: time.Now().UTC(), Previous: last.Host, Fenced: mustFence}
	return takeover, h.dir.saveOwner(owner{Host: h.config.Name, Running: true})
}

// requireSilence fails if a host goes on reporting that it holds the lock, which this host holds. It finds the
// filesystems whose mount options don't reveal that their locks are local.
func (h *Host) requireSilence(ctx context.Context, host string) error {
	before, _ := load[member](h.dir.memberPath(host))
	if err := sleep(ctx, h.config.Timing.Listen); err != nil {
		return err
	}
	// A host that has just lost its lock may send one more heartbeat before it notices.
	if after, _ := load[member](h.dir.memberPath(host)); after.Active && after.Beats > before.Beats+1 {
		return fmt.Errorf("host %q is active, and yet this host could lock %s: %w. "+
			"Mount it with locks that all of its clients see", host, h.config.LockPath, ErrLocalLocks)
	}
	return nil
}

// noteHolder is called when another process holds the lock.
func (h *Host) noteHolder(seen *lockHistory) {
	seen.held = true
	last, _ := h.dir.loadOwner()
	if others, err := h.dir.otherMembers(h.config.Name); err == nil && len(others) == 0 && !last.Running {
		if seen.unregistered++; seen.unregistered > 1 {
			h.reportNoTakeover(errors.New("the active server runs without --standby, so this host could not " +
				"fence it; restart it with --standby"))
		}
		return
	}
	if seen.unregistered > 1 {
		h.setProblem("")
	}
	seen.unregistered = 0
	if last.Running {
		h.setStatus(slog.LevelInfo, fmt.Sprintf("standing by: host %q is active", last.Host))
	}
}

// reportNoTakeover reports why this host cannot take over. The problem stays on display after another host has become
// active, since the next takeover would probably fail in the same way.
func (h *Host) reportNoTakeover(cause error) {
	h.setProblem(cause.Error())
	h.setStatus(slog.LevelError, "not taking over: "+cause.Error())
}

func (h *Host) setProblem(problem string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.self.Problem = problem
}

func (h *Host) takeoverMessage() string {
	switch name, previous := h.config.Name, h.takeover.Previous; {
	case h.takeover.Fenced:
		return fmt.Sprintf("host %q has fenced host %q, which did not stop cleanly, and has taken over", name, previous)
	case previous != "" && previous != name:
		return fmt.Sprintf("host %q has taken over from host %q, which stopped cleanly", name, previous)
	default:
		return fmt.Sprintf("host %q holds the lock", name)
	}
}
