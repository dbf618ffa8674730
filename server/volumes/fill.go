package volumes

import (
	"context"
	"errors"
	"io/fs"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/reconcile"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/scope"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

// Fill describes a new volume whose data comes from the caller, such as a backup that is restored.
type Fill struct {
	// Request gives the name, the type, the size and the settings. It has neither From nor AdoptPath.
	Request api.CreateVolume
	// ID is the volume's ID, or zero for a new one.
	ID store.ID
	// Adjust, if set, changes the first record, for example to give it secrets that clients already have. A disk's
	// content is "written" unless Adjust says otherwise.
	Adjust func(*record.Volume) error

	Kind   string     // The kind of the job, such as "import".
	Source string     // Names the source in messages, such as `backup 4f2a`.
	Data   pool.Usage // The most that will be written. The trash is evicted to make space for it.

	// Write writes the data, in the job. See [pool.ToSink] and [pool.ToDirectory].
	Write pool.Filler
}

// CreateFilled records a volume, reserves its space and starts the job that fills it. The volume is "creating", and is
// not served, until all its data is durable. If the job fails, is cancelled or is interrupted, the volume is "failed"
// and its data is removed. The call can then be repeated with the same name and ID.
func (s *Service) CreateFilled(ctx context.Context, fill Fill) (api.Volume, *jobs.Job, error) {
	v, job, err := s.creator.createFilled(ctx, fill)
	view, err := s.reply(ctx, v, err)
	return view, job, err
}

func (c *creator) createFilled(ctx context.Context, fill Fill) (*catalog.Volume, *jobs.Job, error) {
	var err error
	if fill.Request, err = cleanRequest(ctx, fill.Request); err != nil {
		return nil, nil, err
	}
	name := fill.Request.Name
	if fill.Request.From != "" || fill.Request.AdoptPath != "" {
		return nil, nil, report.Invalid("from", "volume %q gets its data from %s alone", name, fill.Source)
	}
	if fill.ID == (store.ID{}) {
		fill.ID = store.NewID()
	}
	p, err := c.choosePool(ctx, fill.Request)
	if err == nil {
		err = c.discardFailed(ctx, c.catalog.Named(name))
	}
	if err == nil {
		err = c.discardFailed(ctx, c.catalog.Volume(fill.ID))
	}
	if err != nil {
		return nil, nil, err
	}
	v := catalog.NewVolume(fill.ID, p)
	job, err := pools.Call(ctx, p, v.Lock, v.SubjectNamed(name), func(ctx context.Context) (*jobs.Job, error) {
		job, err := c.fill(ctx, v, fill)
		if errors.Is(err, catalog.ErrNameTaken) {
			err = nameTaken(name)
		}
		return job, err
	})
	return v, job, err
}

// discardFailed removes a volume, which may be nil, if it could not be created.
func (c *creator) discardFailed(ctx context.Context, v *catalog.Volume) error {
	if !c.catalog.For(ctx).Sees(v) {
		return nil
	}
	return v.Run(ctx, func(ctx context.Context) error {
		if !v.Listed() || v.Record().State != api.StateFailed {
			return nil
		}
		return c.reconciler.Discard(ctx, v)
	})
}

func (c *creator) fill(ctx context.Context, v *catalog.Volume, fill Fill) (*jobs.Job, error) {
	onDisk, err := v.Pool.Online()
	if err != nil {
		return nil, err
	}
	defer c.creating.lock(v.Pool, fill.Request.Name)()
	if c.catalog.Named(fill.Request.Name) != nil {
		return nil, catalog.ErrNameTaken
	}
	idIsFree := func() error { return c.requireFreeID(ctx, v.ID) }
	if err := idIsFree(); err != nil {
		return nil, err
	}
	if err := requireNotOnPool(v, onDisk); err != nil {
		return nil, err
	}
	r, err := c.newFilledRecord(v.ID, fill)
	if err != nil {
		return nil, err
	}
	if fill.Adjust != nil { // It may have brought labels that the caller did not choose.
		r.Labels = scope.Of(ctx).Relabel(r.Labels)
	}
	reserved, err := c.space.ReserveFill(ctx, v, &r, fill.Data)
	if err != nil {
		return nil, err
	}
	queueIsFree := func() error { return c.jobs.CheckQueue(jobs.CopyQueue(v.Pool.Name())) }
	if err := c.commitNew(ctx, v, onDisk, r, idIsFree, queueIsFree); err != nil {
		reserved.Release()
		return nil, err
	}
	manifest := v.Record().Manifest
	c.reconciler.StartFill(ctx, v, reconcile.Filling{
		Kind: fill.Kind, Description: "create " + v.Subject().Title + " from " + fill.Source,
		From: catalog.Source{Title: fill.Source, Unpin: func() {}}, Reserved: reserved,
		Run: func(ctx context.Context, progress func(int64, int64)) (pool.Usage, error) {
			return fill.Write(ctx, onDisk, manifest, progress)
		},
	})
	return c.reconciler.Job(v), nil
}

func (c *creator) newFilledRecord(id store.ID, fill Fill) (record.Volume, error) {
	r, err := c.newRecord(id, fill.Request)
	if err != nil {
		return r, err
	}
	r.Kind().Restored(&r) // A node must not take the disk for blank.
	if fill.Adjust != nil {
		err = fill.Adjust(&r)
	}
	r.ID, r.State, r.Source = id, api.StateCreating, &record.Source{Ref: fill.Source}
	r.Pending &= record.PendingPermissions
	return r, err
}

func (c *creator) requireFreeID(ctx context.Context, id store.ID) error {
	other := c.catalog.Volume(id)
	if other == nil {
		return nil
	} else if !c.catalog.For(ctx).Sees(other) {
		return api.Errorf(api.CodeAlreadyExists, "another volume has the ID %s already", id)
	}
	return api.Errorf(api.CodeAlreadyExists,
		"%s has the ID %s already; delete and purge it first", other.Subject().Title, id)
}

// requireNotOnPool refuses an ID under which the pool has a volume that the inventory does not know. A failed fill
// would delete that volume's data.
func requireNotOnPool(v *catalog.Volume, onDisk *pool.Pool) error {
	hasData, err := onDisk.Volumes.IsComplete(v.ID)
	if err != nil {
		return err
	}
	if _, err := onDisk.Volumes.LoadManifest(v.ID); !hasData && errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return api.Errorf(api.CodeAlreadyExists, "pool %q holds a volume with the ID %s, which the inventory does not "+
		"know; `stowage recover` imports it", v.Pool.Name(), v.ID)
}
