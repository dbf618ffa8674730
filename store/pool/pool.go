// Package pool manages a directory that holds volumes: its layout on disk (docs/formats.md), its ownership, its free
// space, and the operations that create, copy and remove volumes in it. It knows nothing of the inventory.
//
// Every operation is durable once it has returned, and is safe to repeat after a crash. The caller runs one operation
// at a time for each volume, except that Acquire, Usage and reading a copy's source may overlap anything. Unless its
// comment says that it does no I/O, a method blocks for as long as the filesystem does. Stop, Err, ID and Info never
// block.
package pool

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/sys/mountinfo"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/lustre"
)

// These errors classify failures for errors.Is. Their text does not appear in messages. A full pool is reported as
// ENOSPC or EDQUOT.
var (
	ErrOffline    = errors.New("the pool is offline")
	ErrLocked     = errors.New("the pool has another owner")
	ErrNewer      = errors.New("written by a newer version")
	ErrDamaged    = errors.New("damaged or missing")
	ErrUnsuitable = errors.New("the request can't be met here") // The message says what to do instead.
	ErrInUse      = errors.New("the volume is open")
	ErrNoProject  = errors.New("no project ID is free")
)

type kindError struct {
	error
	kind error
}

func (e kindError) Unwrap() []error { return []error{e.kind, e.error} }

func errorf(kind error, format string, args ...any) error {
	return kindError{fmt.Errorf(format, args...), kind}
}

// Options configure a pool.
type Options struct {
	Path   string
	Caches CacheOptions
	// OnFault, if set, is called when a sync, read or write of a volume fails. It must not block.
	OnFault func(volume store.ID, err error)
	// WaitForSpace, if set, is the [store.SpaceWaiter] of every volume: it is called when a write finds the pool full.
	WaitForSpace func(volume store.ID, bytes int64) bool
	Failover     Failover
	// Step, if set, is called before each modification of the pool and each Check. Tests use it to inject failures and
	// delays.
	Step func(name string) error

	// Tests set these.
	mountTable string // A file to read in place of /proc/self/mountinfo.
	leaseTerm  time.Duration
}

// Info describes a pool as it was when it was opened.
type Info struct {
	Path         string // Symlinks are resolved.
	Filesystem   string
	Capabilities store.Capabilities
	Projects     ProjectRange
	Lustre       *lustre.Mount // Nil on any other filesystem.
	Findings     []Finding
	TakenOver    bool // Add found an existing pool in the directory.
}

// Pool is an open pool, which this process owns.
type Pool struct {
	options  Options
	id       store.ID
	info     Info
	mount    *mountinfo.Info
	marker   *os.File     // Carries the owner's lock.
	lease    *store.Lease // Nil unless the lock is both shared between hosts and revocable.
	projects projects     // Nil if volumes get no project IDs.

	epoch  atomic.Pointer[Epoch]
	caches cacheStatuses

	timestamps timestampEpoch

	life context.Context // Canceled when the pool stops.
	stop context.CancelCauseFunc

	reserveMu sync.Mutex // Guards the reserve file.

	projectMu   sync.Mutex // Guards nextProject.
	nextProject uint32

	mu       sync.Mutex        // Guards the rest. No I/O is done under it.
	untagged map[store.ID]bool // Volumes whose directory has lost its project ID.
	slots    map[store.ID]*slot
}

// Add creates a pool in an existing directory, or takes over the pool that is already there, which starts a new epoch.
// An existing pool keeps its range of project IDs. A new pool picks its own range if projects is nil.
func Add(options Options, projects *ProjectRange) (*Pool, error) {
	if err := projects.validate(); err != nil {
		return nil, err
	}
	path, err := suitableDirectory(options.Path)
	if err != nil {
		return nil, err
	}
	p, err := locate(options, path)
	if err != nil {
		return nil, err
	}
	made, err := p.format(projects)
	if err != nil {
		return nil, errorf(ErrUnsuitable, "a pool can't be made in %s: %w", path, err)
	}
	p.info.TakenOver = !made
	return p.open(nil)
}

// Open opens the pool with this ID. If the path holds no pool, or a different one, Open writes nothing to it.
func Open(options Options, id store.ID) (*Pool, error) {
	path, err := filepath.EvalSymlinks(options.Path)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, errorf(ErrOffline, "%s: %w; mount its filesystem", failed.Path, failed.Err)
	} else if err != nil {
		return nil, errorf(ErrOffline, "%s: %w", options.Path, err)
	}
	p, err := locate(options, path)
	if err != nil {
		return nil, err
	}
	return p.open(&id)
}

func locate(options Options, path string) (*Pool, error) {
	mount, err := findMount(options.mountTable, path)
	if err != nil {
		return nil, errorf(ErrOffline, "%w", err)
	}
	if options.Failover.Enabled {
		if err := RequireSharedLocks(mount); err != nil {
			return nil, err
		}
	}
	p := &Pool{options: options, mount: mount, slots: map[store.ID]*slot{}, untagged: map[store.ID]bool{}}
	p.info = Info{Path: path, Filesystem: mount.FSType, Lustre: lustre.Recognise(mount)}
	p.life, p.stop = context.WithCancelCause(context.Background())
	return p, nil
}

func (p *Pool) open(want *store.ID) (*Pool, error) {
	if err := p.openMarker(want); err != nil {
		return nil, err
	}
	if err := p.own(); err != nil {
		return nil, errors.Join(err, p.unlock())
	}
	if err := errors.Join(p.openTimestamps(), p.openEpoch()); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	if err := p.probe(); err != nil {
		return nil, errors.Join(errorf(ErrOffline, "probe %s: %w", p.info.Path, err), p.Close())
	}
	p.refillReserve()
	return p, nil
}

// ID returns the ID in the pool's marker.
func (p *Pool) ID() store.ID { return p.id }

// Info returns the pool's description. The caller must not modify it.
func (p *Pool) Info() Info { return p.info }

// Err returns nil while the pool is usable, and an [ErrOffline] once it has stopped.
func (p *Pool) Err() error { return context.Cause(p.life) }

// Stop permanently refuses all further I/O on the pool, without waiting for I/O in flight. To use the pool again, Close
// it and Open it.
func (p *Pool) Stop(reason error) {
	p.stop(errorf(ErrOffline, "%w", reason))
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.slots {
		if opened := s.opened.Load(); opened != nil {
			opened.content.Stop(p.Err())
		}
	}
}

// Close stops the pool and releases its lock. Release the volumes first, or they are not flushed.
func (p *Pool) Close() error {
	if p.Err() == nil && p.verify() == nil {
		p.saveTimestamps()
		// If this fails, the next owner only takes the precautions that follow a crash.
		_ = os.Remove(p.path(ownerName))
	}
	p.Stop(errors.New("the pool has been closed"))
	return p.unlock()
}

// ready verifies that the pool is still mounted and ours. Every operation starts with it, so that none writes to an
// empty mount point or to another owner's pool.
func (p *Pool) ready() error {
	// Renew and confirm stop the pool if their failure means that it is lost, and Err then reports that.
	switch err := p.hook("check"); {
	case err != nil:
		p.Stop(err)
	case p.lease != nil:
		_ = p.lease.Renew()
	default:
		_ = p.confirm()
	}
	return p.Err()
}

// step must be called before each modification on disk. It runs the test hook, and waits for a valid lease.
func (p *Pool) step(name string) error {
	if err := p.hook(name); err != nil {
		return err
	}
	return p.lease.Hold()
}

func (p *Pool) hook(name string) error {
	if p.options.Step != nil && p.Err() == nil {
		if err := p.options.Step(name); err != nil {
			return err
		}
	}
	return p.Err()
}

// during returns a context that is also canceled when the pool stops.
func (p *Pool) during(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unwatch := context.AfterFunc(p.life, func() { cancel(p.Err()) })
	return ctx, func() {
		unwatch()
		cancel(nil)
	}
}
