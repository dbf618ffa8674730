package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/filelock"
)

// guard decides whether the pool may be used. It holds the lock that makes this process the pool's owner, and stops the
// pool for good once that lock or the mount is lost.
type guard struct {
	info     *Info
	testStep func(name string) error // [Options.Step].
	onStop   func(reason error)      // Must not block.

	marker *os.File     // Carries the owner's lock.
	lease  *store.Lease // Nil unless the lock is both shared between hosts and revocable.

	life context.Context // Canceled when the pool stops.
	stop context.CancelCauseFunc
}

func newGuard(info *Info, testStep func(name string) error, onStop func(reason error)) *guard {
	g := &guard{info: info, testStep: testStep, onStop: onStop}
	g.life, g.stop = context.WithCancelCause(context.Background())
	return g
}

// Err is [Pool.Err].
func (g *guard) Err() error { return context.Cause(g.life) }

// Stop is [Pool.Stop].
func (g *guard) Stop(reason error) {
	g.stop(errorf(ErrOffline, "%w", reason))
	g.onStop(g.Err())
}

// ready verifies that the pool is still mounted and ours. Every operation starts with it, so that none writes to an
// empty mount point or to another owner's pool.
func (g *guard) ready() error {
	// Renew and confirm stop the pool if their failure means that it is lost, and Err then reports that.
	switch err := g.hook("check"); {
	case err != nil:
		g.Stop(err)
	case g.lease != nil:
		_ = g.lease.Renew()
	default:
		_ = g.confirm()
	}
	return g.Err()
}

// step must be called before each modification on disk. It runs the test hook, and waits for a valid lease.
func (g *guard) step(name string) error {
	if err := g.hook(name); err != nil {
		return err
	}
	return g.lease.Hold()
}

func (g *guard) hook(name string) error {
	if g.testStep != nil && g.Err() == nil {
		if err := g.testStep(name); err != nil {
			return err
		}
	}
	return g.Err()
}

// during returns a context that is also canceled when the pool stops.
func (g *guard) during(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unwatch := context.AfterFunc(g.life, func() { cancel(g.Err()) })
	return ctx, func() {
		unwatch()
		cancel(nil)
	}
}

// confirm calls verify, and stops the pool if that fails.
func (g *guard) confirm() error {
	err := g.verify()
	// A shortage of descriptors or memory in this process is no reason to take the pool offline.
	if err != nil && !filelock.IsInconclusive(err) {
		g.Stop(err)
	}
	return cmp.Or(g.Err(), err)
}

// verify checks that the pool's path still leads to the open marker, that the marker is writable, and that this process
// still holds its lock.
func (g *guard) verify() error {
	check := filelock.RequireInPlace
	if g.info.locksAreShared() {
		check = filelock.Confirm
	}
	switch err := check(g.marker); {
	case errors.Is(err, filelock.ErrReplaced):
		return fmt.Errorf("another filesystem or marker has appeared at %s", g.info.Path)
	case errors.Is(err, filelock.ErrLost):
		return fmt.Errorf("the lock on %s has been lost, so another appliance may have taken the pool over",
			g.marker.Name())
	default:
		return g.explain(err)
	}
}
