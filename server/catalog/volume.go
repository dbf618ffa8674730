package catalog

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

// Volume is a volume in memory, from before its first commit until it is purged.
type Volume struct {
	ID   store.ID
	Pool *pools.Pool
	// Lock serialises the volume's changes. Only its holder commits a new record.
	Lock pools.Lock

	record  atomic.Pointer[record.Volume]
	listed  atomic.Bool
	movedTo atomic.Pointer[Volume] // See [Catalog.Move].
	readers atomic.Int64
	fault   atomic.Pointer[fault]
	missing atomic.Value // A string: see [Volume.Missing].

	unresponsive atomic.Bool // See [Catalog.SetUnresponsive].

	confirmedEpoch atomic.Int64 // See [Volume.ConfirmEpoch].
}

// fault is the most recent I/O error of a volume.
type fault struct {
	message string
	at      time.Time
}

// NewVolume returns a volume that enters the catalog with its first commit.
func NewVolume(id store.ID, p *pools.Pool) *Volume {
	return &Volume{ID: id, Pool: p, Lock: pools.NewLock()}
}

// Record returns the current record, which the caller must not change.
func (v *Volume) Record() *record.Volume { return v.record.Load() }

// Edit returns a copy of the current record, to change and commit.
func (v *Volume) Edit() record.Volume { return *v.record.Load() }

// Listed reports whether the volume is in the catalog: it has been committed, and has not been purged.
func (v *Volume) Listed() bool { return v.listed.Load() }

// Subject names the volume in errors and events.
func (v *Volume) Subject() report.Subject { return v.SubjectNamed(v.Record().Name) }

// SubjectNamed is [Volume.Subject] for a volume that may have no record yet.
func (v *Volume) SubjectNamed(name string) report.Subject {
	return report.Subject{Title: fmt.Sprintf("volume %q", name), Volume: v.ID, Pool: v.Pool.Name()}
}

// Run runs work under the volume's Lock: see [pools.Call].
func (v *Volume) Run(ctx context.Context, work func(context.Context) error) error {
	return v.Pool.Run(ctx, v.Lock, v.Subject(), func(ctx context.Context) error {
		if v.movedTo.Load() != nil {
			return errMoved
		}
		return work(ctx)
	})
}

// VolumeNotFound returns the error for a reference that matches no volume.
func VolumeNotFound(ref string) error {
	return api.Errorf(api.CodeNotFound,
		"there is no volume %.70q; `stowage volume list` shows them, and with --deleted the trash", ref)
}

// RequireLive refuses a volume that has been deleted or purged.
func (v *Volume) RequireLive() error {
	switch r := v.Record(); {
	case !v.Listed() && v.movedTo.Load() != nil:
		return errMoved
	case !v.Listed():
		return VolumeNotFound(r.Name)
	case r.Trashed():
		return api.Errorf(api.CodeNotFound,
			"volume %q has been deleted; `stowage volume undelete %s` takes it out of the trash", r.Name, v.ID)
	}
	return nil
}

// RequireReady is [Volume.RequireComplete], and also refuses a replica.
func (v *Volume) RequireReady() (*pool.Pool, error) {
	onDisk, err := v.RequireComplete()
	if err != nil {
		return nil, err
	}
	return onDisk, v.RequireOwnData()
}

// RequireComplete returns the volume's pool on disk, if the volume is live, its data is complete and the pool is
// online.
func (v *Volume) RequireComplete() (*pool.Pool, error) {
	if err := v.RequireLive(); err != nil {
		return nil, err
	}
	switch r := v.Record(); r.State {
	case api.StateReady:
		return v.Pool.Online()
	case api.StateFailed:
		return nil, api.Errorf(api.CodePrecondition,
			"volume %q could not be created: %s; delete it, or create it again", r.Name, r.Problem)
	default:
		return nil, api.Errorf(api.CodeBusy, "volume %q is still %s; try again when it is ready", r.Name, r.State)
	}
}

// RequireUnread is the [Check] that no copy is reading the volume.
func (v *Volume) RequireUnread() error { return requireUnread(v.Subject(), &v.readers) }

// ClearFault forgets the volume's most recent I/O error.
func (v *Volume) ClearFault() { v.fault.Store(nil) }
