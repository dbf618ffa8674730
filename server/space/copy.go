package space

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/capacity"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/pool"
)

// Copy is the space that is reserved for a snapshot, a clone or a restore. Call Confirm once the copy's point in time
// is fixed, MakeSpace just before the data is copied, and Release when the outcome has been recorded.
type Copy struct {
	accountant     *Accountant
	from           catalog.Source
	to             *pools.Pool
	target         *capacity.Reservation
	source         *capacity.Reservation // Set if the source shares blocks with a copy in another pool.
	isSnapshot     bool
	previous       *pool.Snapshot  // The snapshot with which a new one shares its unchanged data, if any.
	used, estimate capacity.Amount // A full copy of the volume, and what the snapshot needs, when last estimated.
}

// copyRequest returns what a copy of a source into a pool will write and share.
func (a *Accountant) copyRequest(from catalog.Source, to *pools.Pool) (capacity.Request, error) {
	source, err := from.Pool().Online()
	if err != nil {
		return capacity.Request{}, err
	}
	target, err := to.Online()
	if err != nil {
		return capacity.Request{}, err
	}
	request := capacity.Request{Subject: from.Title}
	var id store.ID
	var adopted bool
	if v := from.Volume; v != nil {
		if err := a.Usage.Measure(v, source); err != nil {
			return request, err
		}
		id, request.Copy, adopted = v.ID, capacity.Amount(a.Usage.Of(v)), v.Record().AdoptedPath != ""
	} else {
		used, err := source.Snapshots.Usage(from.Snapshot.Record().Snapshot)
		if err != nil {
			return request, err
		}
		id, request.Copy = from.Snapshot.ID, capacity.Amount(used)
	}
	switch {
	case adopted && target.Info().Capabilities.Reflink: // The path may be on any filesystem, so both can happen.
		request.Shares = id
	case target.CanReflinkFrom(source):
		request.Shares, request.Copy.Bytes = id, 0
	}
	return request, nil
}

// request is copyRequest, without the data that a snapshot will share with the previous one through hard links.
func (c *Copy) request(ctx context.Context) (capacity.Request, error) {
	request, err := c.accountant.copyRequest(c.from, c.to)
	if err != nil || !c.isSnapshot {
		return request, err
	}
	used := request.Copy
	if c.target != nil && !c.from.Kind.Capabilities().CheapEstimates { // The volume is walked only once.
		request.Copy.Bytes = c.estimate.Bytes + max(0, used.Bytes-c.used.Bytes)
		request.Copy.Inodes = c.estimate.Inodes + max(0, used.Inodes-c.used.Inodes)
		return request, nil
	}
	onDisk, err := c.to.Online()
	if err != nil {
		return request, err
	}
	changed, err := onDisk.Snapshots.Estimate(ctx, c.from.Volume.Record().Manifest, c.previous)
	request.Copy = capacity.Amount{Bytes: min(request.Copy.Bytes, changed.Bytes), Inodes: changed.Inodes}
	c.used, c.estimate = used, request.Copy
	return request, err
}

// ReserveSnapshot reserves the space for what has changed in a volume since its previous snapshot, which may be nil.
func (a *Accountant) ReserveSnapshot(ctx context.Context, from catalog.Source, previous *pool.Snapshot) (*Copy, error) {
	c := &Copy{accountant: a, from: from, to: from.Pool(), isSnapshot: true, previous: previous}
	if c.reserveFullCopy(ctx) {
		return c, nil
	}
	err := c.reserveSnapshot(ctx)
	if onDisk, _ := c.to.Online(); api.CodeOf(err) == api.CodeNoSpace && onDisk != nil {
		// After a crash, a disk's estimate is a full copy until a snapshot succeeds. A pool without space for a full
		// copy would therefore refuse every snapshot.
		if err = onDisk.Snapshots.ResyncBands(ctx, from.Volume.Record().Manifest, previous); err == nil {
			err = c.reserveSnapshot(ctx)
		}
	}
	return c, err
}

// reserveFullCopy saves a file volume's snapshot the walk for its estimate, if the pool has plenty of space.
func (c *Copy) reserveFullCopy(ctx context.Context) (reserved bool) {
	if c.from.Kind.Capabilities().CheapEstimates {
		return false
	}
	ledger := c.accountant.Ledger(c.to)
	request, err := c.accountant.copyRequest(c.from, c.to)
	if err != nil || !ledger.IsNegligible(request.Copy) {
		return false
	}
	c.used, c.estimate = request.Copy, request.Copy
	c.target, err = ledger.Reserve(ctx, request)
	return err == nil
}

func (c *Copy) reserveSnapshot(ctx context.Context) error {
	request, err := c.request(ctx)
	if err == nil {
		c.target, err = c.accountant.Ledger(c.to).Reserve(ctx, request)
	}
	return err
}

// CheckSnapshots returns the refusal that would meet a snapshot of each of the volumes, if they were taken now. It
// estimates what has changed, which walks a file volume, only if full copies would not fit.
func (a *Accountant) CheckSnapshots(ctx context.Context, volumes []*catalog.Volume) error {
	if err := a.checkCopies(ctx, volumes, false); api.CodeOf(err) != api.CodeNoSpace {
		return err
	}
	return a.checkCopies(ctx, volumes, true)
}

func (a *Accountant) checkCopies(ctx context.Context, volumes []*catalog.Volume, incremental bool) error {
	requests := map[*pools.Pool][]capacity.Request{}
	for _, v := range volumes {
		c := &Copy{
			accountant: a, from: catalog.Source{Volume: v, Title: v.Subject().Title}, to: v.Pool,
			isSnapshot: incremental, previous: a.Catalog.LatestSnapshot(v),
		}
		request, err := c.request(ctx)
		if err != nil {
			return err
		}
		requests[v.Pool] = append(requests[v.Pool], request)
	}
	for p, requests := range requests {
		if err := a.Ledger(p).Check(ctx, requests...); err != nil {
			return err
		}
	}
	return nil
}

// ReserveRestore reserves the space for restoring a volume to a snapshot.
func (a *Accountant) ReserveRestore(ctx context.Context, v *catalog.Volume, from catalog.Source) (*Copy, error) {
	c := &Copy{accountant: a, from: from, to: v.Pool}
	request, err := a.copyRequest(from, c.to)
	if err == nil {
		request.Subject, request.Volume = v.Subject().Title, v.ID
		c.target, err = a.Ledger(c.to).Reserve(ctx, request)
	}
	return c, err
}

// ReserveClone is [Accountant.Provision] for a new volume that is a copy of a source.
func (a *Accountant) ReserveClone(
	ctx context.Context, v *catalog.Volume, next *record.Volume, from catalog.Source,
) (*Copy, error) {
	c := &Copy{accountant: a, from: from, to: v.Pool}
	copying, err := a.copyRequest(from, c.to)
	if err != nil {
		return nil, err
	}
	request := provisionRequest(v, next)
	request.Copy, request.Shares = copying.Copy, copying.Shares
	keepInodes(&request, from.InodeLimit)
	if from.Pool() != c.to && request.Shares != (store.ID{}) {
		sharing := capacity.Request{Subject: from.Title, Shares: request.Shares}
		c.source, err = a.Ledger(from.Pool()).Reserve(ctx, sharing)
	}
	if err == nil {
		c.target, err = a.provision(ctx, v, next, request)
	}
	if err != nil {
		c.Release()
	}
	return c, err
}

// ReserveFill is [Accountant.Provision] for a new volume that is about to receive data from outside the pools.
func (a *Accountant) ReserveFill(
	ctx context.Context, v *catalog.Volume, next *record.Volume, data pool.Usage,
) (*Copy, error) {
	request := provisionRequest(v, next)
	request.Copy = capacity.Amount(data)
	keepInodes(&request, data.Inodes)
	target, err := a.provision(ctx, v, next, request)
	return &Copy{accountant: a, to: v.Pool, target: target}, err
}

// ResumeClone reserves the space for a clone that a restart has interrupted. It was admitted, so it is not refused.
func (a *Accountant) ResumeClone(v *catalog.Volume, from catalog.Source) (*Copy, error) {
	request, err := a.copyRequest(from, v.Pool)
	if err != nil {
		return nil, err
	}
	request.Volume = v.ID
	return &Copy{accountant: a, from: from, to: v.Pool, target: a.Ledger(v.Pool).Resume(request)}, nil
}

// Confirm refuses the copy of a volume whose clients have written so much since the reservation that it no longer fits.
func (c *Copy) Confirm(ctx context.Context) error {
	if c.from.Volume == nil {
		return nil
	}
	request, err := c.request(ctx)
	if err != nil {
		return err
	}
	return c.target.Confirm(ctx, request.Copy)
}

// MakeSpace purges as much of the trash as the copy needs.
func (c *Copy) MakeSpace(ctx context.Context) { c.target.MakeSpace(ctx) }

// Release ends the reservation. It may be called more than once, and on nil.
func (c *Copy) Release() {
	if c != nil {
		c.target.Release()
		c.source.Release()
	}
}
