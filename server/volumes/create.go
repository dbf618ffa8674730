package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/lustre"
	"stowage.dev/stowage/store/pool"
)

const (
	// A volume's limit of inodes follows its size unless one is given. It is twice what mkfs.ext4 would allow.
	bytesPerInode     = 8 << 10
	leastDerivedLimit = 16_384

	// maxCreateRounds bounds a create that finds its name taken and then free again.
	maxCreateRounds = 8
)

// errNameFree means that the volume which had the name is gone.
var errNameFree = errors.New("the name is free again")

// CreateVolume makes, clones or adopts a volume. A clone may still be creating when it returns.
// Repeating the call returns the same volume.
func (m *Manager) CreateVolume(ctx context.Context, request api.CreateVolume) (api.Volume, error) {
	request, err := cleanRequest(request)
	if err != nil {
		return api.Volume{}, err
	}
	for range maxCreateRounds {
		v, again := m.lookUp(request.Name), make(chan struct{}, 1)
		work, promises := m.repeatCreate, v == nil && request.AdoptPath == ""
		if v == nil {
			if v, err = m.placeNew(request); err != nil {
				return api.Volume{}, err
			}
			work = m.create
		}
		about := subject{title: fmt.Sprintf("volume %q", request.Name), volume: v.id, site: v.site}
		err = m.run(ctx, v.turn, about, func(ctx context.Context) error {
			err := work(ctx, v, request)
			if errors.Is(err, errNameTaken) || errors.Is(err, errNameFree) {
				nudge(again)
				return nil
			}
			return err
		})
		if err != nil || len(again) == 0 {
			if err == nil && promises {
				m.keepPromises(ctx, v.site)
			}
			return m.show(ctx, v, err)
		}
	}
	return api.Volume{}, api.Errorf(api.CodeBusy, "volume %q is being created and deleted by others; repeat this later", request.Name)
}

// cleanRequest checks what does not depend on the type, which a clone or an adopted path brings itself.
func cleanRequest(request api.CreateVolume) (api.CreateVolume, error) {
	var err error
	if request.Name, err = api.CleanName("volume", "name", request.Name); err != nil {
		return request, err
	}
	brings := request.From != "" || request.AdoptPath != ""
	if request.Type != "" || !brings {
		if request.Type, err = cleanType(request.Type); err != nil {
			return request, err
		}
	}
	if request.SizeBytes != 0 || !brings {
		if _, err = cleanSize(request.Type, request.SizeBytes); err != nil {
			return request, err
		}
	}
	if request.Labels, err = cleanLabels(request.Labels); err != nil {
		return request, err
	}
	switch {
	case request.AdoptPath != "" && request.From != "":
		return request, invalid("from", "volume %q cannot be both adopted and cloned; give one of the two", request.Name)
	case request.AdoptPath != "" && stripesOf(request) != lustre.Stripes{}:
		return request, invalid("stripes", "volume %q is adopted, and keeps the stripes that it has; leave them out", request.Name)
	}
	request.From = fold(request.From)
	return request, nil
}

func stripesOf(request api.CreateVolume) lustre.Stripes {
	if request.Stripes == nil {
		return lustre.Stripes{}
	}
	return lustre.Stripes{Count: request.Stripes.Count, SizeBytes: request.Stripes.SizeBytes}
}

// placeNew chooses the pool of a new volume. A clone stays beside its source, where it may share blocks.
func (m *Manager) placeNew(request api.CreateVolume) (*volume, error) {
	if request.From != "" && request.Pool == "" {
		from, err := m.findOrigin(request.From)
		if err != nil {
			return nil, err
		}
		return newVolume(store.NewID(), from.site()), nil
	}
	s, problem := m.findSite(request.Pool)
	if problem != nil {
		return nil, problem.At("pool")
	}
	return newVolume(store.NewID(), s), nil
}

func (m *Manager) create(ctx context.Context, v *volume, request api.CreateVolume) error {
	p, err := m.online(v.site)
	switch {
	case err != nil:
		return err
	case request.From != "":
		return m.clone(ctx, v, p, request)
	case request.AdoptPath != "":
		return m.adopt(ctx, v, p, request)
	}
	r, err := m.draft(v.id, request)
	if err != nil {
		return err
	}
	if err := m.admit(ctx, v, p, r); err != nil {
		return err
	}
	return m.settle(ctx, v)
}

// draft returns the first record for a request whose type and size are known.
func (m *Manager) draft(id store.ID, request api.CreateVolume) (record, error) {
	r := record{state: api.StateCreating}
	r.Manifest = pool.Manifest{ID: id, Name: request.Name, Type: pool.Type(request.Type), Stripes: stripesOf(request), CreatedAt: m.now()}
	r.Labels = request.Labels
	var err error
	if r.SizeBytes, err = cleanSize(request.Type, request.SizeBytes); err != nil {
		return r, err
	}
	if r.Type == pool.Block {
		r.Content = api.ContentBlank
	} else {
		r.HandleKey, r.InodeLimit = pool.NewHandleKey(), derivedInodeLimit(r.SizeBytes)
	}
	if request.InodeLimit != 0 {
		if err := checkInodeLimit(request.Type, request.InodeLimit); err != nil {
			return r, err
		}
		r.InodeLimit, r.OwnInodes = request.InodeLimit, true
	}
	if request.CHAP {
		if r.Type != pool.Block {
			return r, invalid("chap", "volume %q is a shared folder, and CHAP is for disks; leave it out", r.Name)
		}
		r.CHAP = newCHAP(id)
	}
	if err := m.setProtocols(&r, request.Protocols, &request.SMBEncrypt); err != nil {
		return r, err
	}
	for _, grant := range request.Grants {
		if _, err := r.allow("grants", grant); err != nil {
			return r, err
		}
	}
	return r, nil
}

func derivedInodeLimit(sizeBytes int64) int64 { return max(sizeBytes/bytesPerInode, leastDerivedLimit) }

// admit records a new volume, if its pool can take it.
func (m *Manager) admit(ctx context.Context, v *volume, p *pool.Pool, r record, checks ...check) error {
	s := v.site
	about := subject{title: fmt.Sprintf("volume %q", r.Name), site: s}
	if err := p.CheckStripes(r.Stripes); err != nil {
		return m.blame(ctx, about, "stripes", err)
	}
	for _, grant := range r.Grants {
		if err := m.checkNodeGrant("grants", &r, p, grant); err != nil {
			return err
		}
	}
	checks = append(checks, func() error {
		if m.byName[r.Name] != nil { // Before the room, which the same call may just have taken.
			return errNameTaken
		}
		if len(m.volumes) >= maxVolumes {
			return api.Errorf(api.CodeTooLarge, "%s: the appliance has %d volumes, which is its limit; delete and purge some", about.title, maxVolumes)
		}
		return nil
	})
	if r.AdoptedPath == "" {
		fits, err := m.roomFor(about, p, r.SizeBytes, "choose another with --pool")
		if err != nil {
			return err
		}
		checks = append(checks, fits)
		if r.ProjectID, err = p.ClaimProject(r.Type, m.hasProject); err != nil {
			return err
		}
		checks = append(checks, func() error {
			if r.ProjectID != 0 && m.hasProjectLocked(r.ProjectID) {
				return api.Errorf(api.CodeBusy, "%s: a volume in another pool has just taken its project ID; repeat this", about.title)
			}
			return nil
		})
	}
	return m.commit(v, r, checks...)
}

func (m *Manager) hasProject(id uint32) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.hasProjectLocked(id)
}

// hasProjectLocked looks at every pool, since two on one filesystem may have been given ranges that overlap.
func (m *Manager) hasProjectLocked(id uint32) bool {
	for _, s := range m.sites {
		if _, taken := s.projects[id]; taken {
			return true
		}
	}
	return false
}

// repeatCreate answers a request for a name that v has.
func (m *Manager) repeatCreate(ctx context.Context, v *volume, request api.CreateVolume) error {
	r := v.current()
	if m.requireLive(v) != nil || r.Name != request.Name {
		return errNameFree
	}
	if r.state == api.StateFailed {
		return cmp.Or(m.discard(ctx, v), errNameFree)
	}
	if request.MustBeNew {
		return api.Errorf(api.CodeAlreadyExists, "volume %q exists already; choose another name", r.Name).At("name")
	}
	difference, err := m.differs(v, request)
	if err != nil {
		return err
	}
	if difference != "" {
		return api.Errorf(api.CodeAlreadyExists, "volume %q exists already, with %s; choose another name, or change that one", r.Name, difference).At("name")
	}
	return m.settle(ctx, v)
}

// differs names the first thing that request asks for and v lacks, or returns "".
func (m *Manager) differs(v *volume, request api.CreateVolume) (string, error) {
	has := v.current()
	if request.Type != "" && request.Type != has.kind() {
		return "the type " + string(has.Type), nil
	}
	sized := request.SizeBytes != 0
	request.Type, request.SizeBytes = has.kind(), cmp.Or(request.SizeBytes, minSizeBytes)
	wants, err := m.draft(v.id, request)
	if err != nil {
		return "", err
	}
	wantedSite, _ := m.findSite(request.Pool)
	switch {
	case sized && wants.SizeBytes != has.SizeBytes:
		return "a size of " + api.FormatSize(has.SizeBytes), nil
	case request.Pool != "" && wantedSite != v.site:
		return fmt.Sprintf("its data in pool %q", v.site.name), nil
	case !m.sameOrigin(request.From, has.Source) || !samePath(request.AdoptPath, has.AdoptedPath):
		return "another source", nil
	case !slices.Equal(wants.Protocols, has.Protocols) || wants.SMBEncrypt != has.SMBEncrypt || request.CHAP != (has.CHAP != nil):
		return "other protocols, or other settings for them", nil
	case wants.Stripes != has.Stripes || wants.OwnInodes && wants.InodeLimit != has.InodeLimit:
		return "other stripes, or another limit of inodes", nil
	case slices.ContainsFunc(wants.Grants, func(g api.Grant) bool { return !slices.Contains(has.Grants, g) }):
		return "other grants", nil
	}
	for key, value := range wants.Labels {
		if got, ok := has.Labels[key]; !ok || got != value {
			return "other labels", nil
		}
	}
	return "", nil
}
