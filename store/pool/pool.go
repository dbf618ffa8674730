// Package pool owns a directory that holds volumes: its layout on disk (docs/formats.md), its owner's lock,
// its room, and the steps that make, copy and remove volumes in it. It knows nothing of the inventory.
//
// Every step survives a power cut once it has returned, and is safe to repeat after a crash. The caller
// runs one step at a time for each volume; Acquire, Usage and the reading of a copy's source may overlap
// anything. Any call but Stop, Err, ID and Info may block for as long as the filesystem does.
package pool

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/moby/sys/mountinfo"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/lustre"
)

// Kinds of failure, for errors.Is. Their own words are not part of a message. A full pool shows as
// ENOSPC or EDQUOT.
var (
	ErrOffline    = errors.New("the pool is offline")
	ErrLocked     = errors.New("the pool has another owner")
	ErrNewer      = errors.New("written by a newer version")
	ErrDamaged    = errors.New("damaged or missing")
	ErrUnsuitable = errors.New("the request can't be met here") // The message has the way out.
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

// Options say where a pool lies, and whom it tells of what.
type Options struct {
	Path string
	// OnFault, if set, is told of a failed sync, read or write of a volume. It must not block.
	OnFault func(volume store.ID, err error)
	// Step, if set, is called before each change to the pool and each Check, and can fail or stall it.
	Step func(name string) error

	// Tests set these.
	mountTable string // Stands in for the kernel's.
	leaseTerm  time.Duration
}

// Info is what was found out about a pool when it was opened.
type Info struct {
	Path       string // With no symlink in it.
	Filesystem string
	Abilities  store.Abilities
	Projects   ProjectRange
	Lustre     *lustre.Mount // Nil on any other filesystem.
	Findings   []Finding
	TakenOver  bool // Add found a marker.
}

// Pool is an open pool, which this process owns.
type Pool struct {
	options  Options
	id       store.ID
	info     Info
	mount    *mountinfo.Info
	marker   *os.File     // Holds the lock.
	lease    *store.Lease // Nil where the lock can't be lost, or means nothing.
	projects projects     // Nil if volumes get no project IDs.

	epoch atomic.Pointer[Epoch]

	life context.Context // Ends when the pool stops.
	stop context.CancelCauseFunc

	reserveMu sync.Mutex // Guards the reserve file.

	projectMu   sync.Mutex // Guards nextProject.
	nextProject uint32

	mu       sync.Mutex        // Guards the rest. No I/O is done under it.
	untagged map[store.ID]bool // Volumes whose folder was found to lack their project ID.
	slots    map[store.ID]*slot
}

// Add makes a pool of an existing directory, or takes over the pool that lies there. A pool that is taken
// over keeps its range of project IDs; a new one picks its own if projects is nil.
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

// Open opens the pool with this ID. If it isn't at the path, nothing is written there.
func Open(options Options, id store.ID) (*Pool, error) {
	path, err := filepath.EvalSymlinks(options.Path)
	if err != nil {
		return nil, errorf(ErrOffline, "%w; mount its filesystem", err)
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
	if err := p.openEpoch(); err != nil {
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

// Info returns what was found when the pool was opened. The caller must not change it.
func (p *Pool) Info() Info { return p.info }

// Err returns nil, or the [ErrOffline] that the pool has stopped with.
func (p *Pool) Err() error { return context.Cause(p.life) }

// Stop ends all I/O on the pool for good, without waiting for what is in flight. To use the pool again,
// Close it and Open it.
func (p *Pool) Stop(reason error) {
	p.stop(errorf(ErrOffline, "%w", reason))
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.slots {
		if opened := s.opened.Load(); opened != nil {
			opened.stop(p.Err())
		}
	}
}

// Close stops the pool and gives up its lock. Release the volumes first, or they are not flushed.
func (p *Pool) Close() error {
	if p.Err() == nil && p.verify() == nil {
		// If it stays, the next owner only has more to check.
		_ = os.Remove(p.path(ownerName))
	}
	p.Stop(errors.New("the pool has been closed"))
	return p.unlock()
}

// ready begins every step, so that none writes to an empty mount point or to another owner's pool.
func (p *Pool) ready() error {
	// A failure that matters stops the pool.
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

// step comes before each change on disk.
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

// during returns a context that also ends when the pool stops.
func (p *Pool) during(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unwatch := context.AfterFunc(p.life, func() { cancel(p.Err()) })
	return ctx, func() {
		unwatch()
		cancel(nil)
	}
}
