package volumes

import (
	"context"
	"errors"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/server/reconcile"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/server/scope"
	"stowage.dev/stowage/server/space"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/lustre"
	"stowage.dev/stowage/store/pool"
)

// maxCreateAttempts bounds a create that keeps finding its name taken and then free again.
const maxCreateAttempts = 8

// Create makes, clones or adopts a volume. A clone may still be creating when the call returns. Repeating the call
// returns the same volume.
func (s *Service) Create(ctx context.Context, request api.CreateVolume) (api.Volume, error) {
	v, err := s.creator.createOrRepeat(ctx, request)
	return s.reply(ctx, v, err)
}

// creator makes new volumes: empty ones, clones, adopted paths, and those that a caller fills.
type creator struct {
	pools      *pools.Set
	catalog    *catalog.Catalog
	space      *space.Accountant
	reconciler *reconcile.Reconciler
	jobs       *jobs.Runner
	report     *report.Reporter
	now        func() time.Time
	lists      *accessLists
	sharing    sharing

	creating nameLocks
}

func (c *creator) createOrRepeat(ctx context.Context, request api.CreateVolume) (*catalog.Volume, error) {
	request, err := cleanRequest(ctx, request)
	if err != nil {
		return nil, err
	}
	for range maxCreateAttempts {
		v, work := c.catalog.Named(request.Name), c.repeatCreate
		if v == nil {
			p, err := c.choosePool(ctx, request)
			if err != nil {
				return nil, err
			}
			v, work = catalog.NewVolume(store.NewID(), p), c.create
		} else if !c.catalog.For(ctx).Sees(v) {
			return nil, nameTaken(request.Name)
		}
		retry, err := pools.Call(ctx, v.Pool, v.Lock, v.SubjectNamed(request.Name),
			func(ctx context.Context) (bool, error) {
				err := work(ctx, v, request)
				if errors.Is(err, catalog.ErrNameTaken) || errors.Is(err, errNameFree) {
					return true, nil
				}
				return false, err
			})
		if retry {
			continue
		}
		return v, err
	}
	return nil, api.Errorf(api.CodeBusy,
		"volume %q is being created and deleted by other callers; try again later", request.Name)
}

// cleanRequest validates what does not depend on the type. A clone or an adopted path brings its own type and size.
func cleanRequest(ctx context.Context, request api.CreateVolume) (api.CreateVolume, error) {
	var err error
	if request.Name, err = api.CleanName("volume", "name", request.Name); err != nil {
		return request, err
	}
	hasSource := request.From != "" || request.AdoptPath != ""
	if request.Type != "" || !hasSource {
		if request.Type, err = api.CleanVolumeType(request.Type); err != nil {
			return request, err
		}
	}
	if request.SizeBytes != 0 || !hasSource {
		if _, err = api.CleanVolumeSize(request.Type, request.SizeBytes); err != nil {
			return request, err
		}
	}
	request.Grants = scope.Of(ctx).StoredGrants(request.Grants)
	if request.Labels, err = record.CleanLabels(scope.Of(ctx).Label(request.Labels)); err != nil {
		return request, err
	}
	switch {
	case request.AdoptPath != "" && request.From != "":
		return request, report.Invalid("from",
			"volume %q cannot be both adopted and cloned; give one of the two", request.Name)
	case request.AdoptPath != "" && stripesOf(request) != lustre.Stripes{}:
		return request, report.Invalid("stripes",
			"volume %q is adopted, and keeps the stripes that it has; leave them out", request.Name)
	}
	request.From = api.Fold(request.From)
	return request, nil
}

// nameTaken says nothing about the volume that has the name, which the caller may not be allowed to see.
func nameTaken(name string) error {
	return api.Errorf(api.CodeAlreadyExists, "volume %q exists already; choose another name", name).At("name")
}

func stripesOf(request api.CreateVolume) lustre.Stripes {
	if request.Stripes == nil {
		return lustre.Stripes{}
	}
	return lustre.Stripes{Count: request.Stripes.Count, SizeBytes: request.Stripes.SizeBytes}
}

// choosePool returns the pool of a new volume. A clone stays beside its source, where it may share blocks.
func (c *creator) choosePool(ctx context.Context, request api.CreateVolume) (*pools.Pool, error) {
	if request.From != "" && request.Pool == "" {
		from, err := c.findOrigin(ctx, request.From)
		if err != nil {
			return nil, err
		}
		return from.pool(), nil
	}
	p, err := c.pools.Find(request.Pool)
	return p, report.At("pool", err)
}

func (c *creator) create(ctx context.Context, v *catalog.Volume, request api.CreateVolume) error {
	onDisk, err := v.Pool.Online()
	if err != nil {
		return err
	}
	// Without this, a request could be refused for the space that an identical one has just reserved.
	defer c.creating.lock(v.Pool, request.Name)()
	switch {
	case c.catalog.Named(request.Name) != nil:
		return catalog.ErrNameTaken
	case request.From != "":
		return c.clone(ctx, v, onDisk, request)
	case request.AdoptPath != "":
		return c.adopt(ctx, v, onDisk, request)
	}
	r, err := c.newRecord(v.ID, request)
	if err != nil {
		return err
	}
	if err := c.catalog.For(ctx).Admit(v, &r); err != nil {
		return err
	}
	reserved, err := c.space.Provision(ctx, v, &r)
	if err != nil {
		return err
	}
	defer reserved.Release()
	if err := c.commitNew(ctx, v, onDisk, r); err != nil {
		return err
	}
	return c.reconciler.Reconcile(ctx, v)
}

// newRecord returns the first record for a request whose type and size are known.
func (c *creator) newRecord(id store.ID, request api.CreateVolume) (record.Volume, error) {
	r := record.Volume{State: api.StateCreating}
	r.Manifest = pool.Manifest{
		ID: id, Name: request.Name, Type: pool.Type(request.Type), Stripes: stripesOf(request), CreatedAt: c.now(),
	}
	r.Labels = request.Labels
	var err error
	if r.SizeBytes, err = api.CleanVolumeSize(request.Type, request.SizeBytes); err != nil {
		return r, err
	}
	kind := r.Kind()
	kind.Init(&r)
	if request.InodeLimit != 0 {
		if err := kind.SetInodeLimit(&r, request.InodeLimit); err != nil {
			return r, err
		}
	}
	if err := r.SetCHAP(request.CHAP || request.ChosenCHAP != nil, request.ChosenCHAP); err != nil {
		return r, err
	}
	if err := request.ValidateLimits(); err != nil {
		return r, err
	}
	r.IOLimits = request.IOLimits
	if err := setCacheMode(&r, request.Cache); err != nil {
		return r, err
	}
	protocols := defaultProtocols(request, record.Ownership{})
	if err := c.sharing.setProtocols(&r, protocols, &request.SMBEncrypt); err != nil {
		return r, err
	}
	if err := c.sharing.initSharing(&r, request); err != nil {
		return r, err
	}
	for _, grant := range request.Grants {
		if _, err := r.Allow("grants", grant); err != nil {
			return r, err
		}
	}
	return r, nil
}

// commitNew commits a volume's first record. The caller has reserved its space.
func (c *creator) commitNew(
	ctx context.Context, v *catalog.Volume, onDisk *pool.Pool, r record.Volume, checks ...catalog.Check,
) error {
	about := v.SubjectNamed(r.Name)
	if err := onDisk.Info().CheckStripes(r.Stripes); err != nil {
		return c.report.ExplainAt(ctx, about, "stripes", err)
	}
	if err := checkTimeMachine(&r, onDisk); err != nil {
		return err
	}
	for _, grant := range r.Grants {
		if err := c.lists.checkGrant(&r, onDisk, grant); err != nil {
			return report.At("grants", err)
		}
	}
	if r.AdoptedPath != "" { // It takes neither space nor a quota project from the pool.
		return c.catalog.For(ctx).Commit(v, r, checks...)
	}
	var err error
	if r.ProjectID, err = onDisk.Projects.Claim(r.Type, c.catalog.HasProject); err != nil {
		return err
	}
	projectIsFree := func() error {
		if r.ProjectID != 0 && c.catalog.HasProject(r.ProjectID) {
			return api.Errorf(api.CodeBusy,
				"%s: a volume in another pool has just taken its project ID; try again", about.Title)
		}
		return nil
	}
	return c.catalog.For(ctx).Commit(v, r, append(checks, projectIsFree)...)
}
