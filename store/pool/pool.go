// Package pool manages a directory that holds volumes: its layout on disk (docs/formats.md), its ownership, its free
// space, and the operations that create, copy and remove volumes in it. It knows nothing of the inventory.
//
// A [Pool] assembles the parts below. Each part owns its state and its lock, and uses only parts that are above it.
//
//	guard           whether the pool is still mounted and ours
//	directory       the paths in the pool, and durable changes to them
//	Epochs          the pool epoch
//	Groups          the copies of the groups of clients
//	MoveMarkers     the markers that hide the copies of a moving volume
//	Projects        project IDs and their quotas
//	adoptedPaths    the data that is served from outside the pool
//	slotTable       the lock of each volume and snapshot, and the volumes that are open
//	writeCaches     the status of each disk's write cache
//	timestampEpoch  which file timestamps a snapshot may trust
//	Volumes         the volumes
//	Snapshots       the snapshots
//
// Every operation is durable once it has returned, and is safe to repeat after a crash. The caller runs one operation
// at a time for each volume, except that Acquire, Usage and reading a copy's source may overlap anything. Unless its
// comment says that it does no I/O, a method blocks for as long as the filesystem does. Stop, Err, ID and Info never
// block.
package pool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/moby/sys/mountinfo"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/lustre"
	"stowage.dev/stowage/store/reserve"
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

	mount *mountinfo.Info
}

// Pool is an open pool, which this process owns. Its own methods are those that concern the whole pool, or several of
// its parts.
type Pool struct {
	Volumes     *Volumes
	Snapshots   *Snapshots
	Projects    *Projects
	Epochs      *Epochs
	Groups      *Groups
	MoveMarkers *MoveMarkers

	options    Options
	id         store.ID
	info       *Info // The parts share it. It does not change once the pool is open.
	guard      *guard
	dir        *directory
	slots      *slotTable
	timestamps *timestampEpoch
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
	made, err := p.dir.format(projects)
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
	info := &Info{Path: path, Filesystem: mount.FSType, Lustre: lustre.Recognise(mount), mount: mount}
	return assemble(options, info), nil
}

// assemble connects the parts of a pool. It does no I/O.
func assemble(options Options, info *Info) *Pool {
	slots := &slotTable{byID: map[store.ID]*slot{}}
	guard := newGuard(info, options.Step, slots.stopAll)
	dir := &directory{root: info.Path, guard: guard, reserve: reserve.At(filepath.Join(info.Path, reserveName))}
	p := &Pool{
		Projects:    &Projects{info: info, guard: guard, dir: dir, untagged: map[store.ID]bool{}},
		Epochs:      &Epochs{guard: guard, dir: dir},
		Groups:      &Groups{guard: guard, dir: dir},
		MoveMarkers: &MoveMarkers{guard: guard, dir: dir},

		options: options, info: info, guard: guard, dir: dir, slots: slots,
		timestamps: &timestampEpoch{record: dir.record(info.Path, timestampsName)},
	}
	p.Volumes = &Volumes{
		info: info, guard: guard, dir: dir, slots: slots,
		projects: p.Projects, moveMarkers: p.MoveMarkers, timestamps: p.timestamps,
		adopted: &adoptedPaths{info: info, dir: dir, mountTable: options.mountTable},
		caches:  &writeCaches{options: options.Caches, dir: dir},
		onFault: options.OnFault, waitForSpace: options.WaitForSpace,
	}
	p.Snapshots = &Snapshots{guard: guard, dir: dir, slots: slots, volumes: p.Volumes}
	return p
}

func (p *Pool) open(want *store.ID) (*Pool, error) {
	content, err := p.guard.openMarker(want)
	if err != nil {
		return nil, err
	}
	p.id, p.info.Projects = content.ID, content.Projects
	if err := p.guard.acquire(p.dir.record(p.info.Path, ownerName), p.options); err != nil {
		return nil, errors.Join(err, p.guard.unlock())
	}
	if err := errors.Join(p.timestamps.open(), p.Epochs.open(p.info.TakenOver)); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	found, err := prober{p.info, p.guard, p.dir}.run()
	if err != nil {
		return nil, errors.Join(errorf(ErrOffline, "probe %s: %w", p.info.Path, err), p.Close())
	}
	p.info.Capabilities, p.info.Findings = found.capabilities(*p.info, p.guard.marker), p.info.findings(found)
	p.Projects.open(found)
	p.refillReserve()
	return p, nil
}

// ID returns the ID in the pool's marker.
func (p *Pool) ID() store.ID { return p.id }

// Info returns the pool's description. The caller must not modify it.
func (p *Pool) Info() Info { return *p.info }

// Err returns nil while the pool is usable, and an [ErrOffline] once it has stopped.
func (p *Pool) Err() error { return p.guard.Err() }

// Stop permanently refuses all further I/O on the pool, without waiting for I/O in flight. To use the pool again, Close
// it and Open it.
func (p *Pool) Stop(reason error) { p.guard.Stop(reason) }

// Close stops the pool and releases its lock. Release the volumes first, or they are not flushed.
func (p *Pool) Close() error {
	if p.Err() == nil && p.guard.verify() == nil {
		if p.slots.isEmpty() {
			p.timestamps.save(p.guard.marker)
		}
		// If this fails, the next owner only takes the precautions that follow a crash.
		_ = os.Remove(p.dir.path(ownerName))
	}
	p.Stop(errors.New("the pool has been closed"))
	return p.guard.unlock()
}

// Lease returns the lease that must be valid before each change to the pool, or nil if the pool's lock can't be lost.
func (p *Pool) Lease() *store.Lease { return p.guard.lease }
