package volumes

import (
	"context"
	"errors"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store"
)

// expiry is the kind of event for a volume whose time in the trash is over.
const expiry = "trash.expired"

// DeleteVolume moves a volume to the trash, and frees its name. It refuses one that a client is connected
// to. A clone that is unfinished or has failed is removed at once.
func (m *Manager) DeleteVolume(ctx context.Context, ref string) error {
	v := m.lookUp(ref)
	if v == nil {
		return volumeNotFound(ref)
	}
	if j := v.job.Load(); v.record.Load().state == api.StateCreating {
		if err := m.stopJob(ctx, j, v.subject()); err != nil {
			return err
		}
	}
	return m.run(ctx, v.turn, v.subject(), func(ctx context.Context) error {
		r := v.current()
		switch {
		case !m.isListed(v):
			return volumeNotFound(ref)
		case r.state == api.StateDeleting: // An earlier call got this far.
			return m.settle(ctx, v)
		case r.state == api.StateFailed, r.state == api.StateCreating && v.job.Load() == nil:
			return m.discard(ctx, v)
		}
		p, err := m.requireReady(v)
		if err != nil {
			return err
		}
		release, err := m.hold(ctx, v, "deleted")
		if err != nil {
			return err
		}
		defer release()
		_ = m.measure(v, p) // A volume that cannot be measured can still be deleted.

		// Kubernetes has done with it, so an undelete must not bring its publications back.
		r.dropGrants(isNodeGrant)
		r.state, r.DeletedAt = api.StateDeleting, new(m.now())
		r.pending |= pendingManifest
		if err := m.commit(v, r); err != nil {
			return err
		}
		m.note(ctx, v.subject(), "volume.deleted", "was moved to the trash, until %s UTC at the latest",
			r.DeletedAt.Add(m.config.TrashKeep).Format(time.DateTime))
		return m.fenceAndSettle(ctx, v)
	})
}

// discard removes a volume that never became ready.
func (m *Manager) discard(ctx context.Context, v *volume) error {
	r := v.current()
	r.dropGrants(isNodeGrant)
	r.state, r.DeletedAt = api.StatePurging, new(m.now())
	if err := m.commit(v, r); err != nil {
		return err
	}
	m.note(ctx, v.subject(), "volume.purged", "was removed, having never been ready")
	return m.settle(ctx, v)
}

// UndeleteVolume takes a volume out of the trash. Of several with one name, it takes the latest.
func (m *Manager) UndeleteVolume(ctx context.Context, ref string, request api.Undelete) (api.Volume, error) {
	var v *volume
	if _, isID := store.ParseID(ref); isID { // By its ID, the call can be repeated once it has worked.
		v = m.lookUp(ref)
	} else if deleted := m.inTrash(ref); len(deleted) > 0 {
		v = deleted[0]
	}
	if v == nil {
		return api.Volume{}, notInTrash(ref)
	}
	name := v.record.Load().Name
	if request.As != "" {
		var err error
		if name, err = api.CleanName("volume", "as", request.As); err != nil {
			return api.Volume{}, err
		}
	}
	err := m.run(ctx, v.turn, v.subject(), func(ctx context.Context) error { return m.undelete(ctx, v, name) })
	return m.show(ctx, v, err)
}

func notInTrash(ref string) error {
	return api.Errorf(api.CodeNotFound, "the trash holds no volume %.70q; `stowage volume list --deleted` shows what it holds", ref)
}

func (m *Manager) undelete(ctx context.Context, v *volume, name string) error {
	r := v.current()
	switch {
	case m.isListed(v) && !r.trashed() && r.Name == name:
		return m.settle(ctx, v)
	case !m.isListed(v) || !r.trashed() || r.state == api.StatePurging:
		return notInTrash(r.Name)
	case r.serves(api.ProtocolSMB):
		if err := checkShareName(name, "as"); err != nil {
			return err
		}
	}
	p, err := m.online(v.site)
	if err != nil {
		return err
	}
	r.Name, r.state, r.DeletedAt = name, api.StateReady, nil
	r.pending |= pendingManifest
	fits, err := m.roomFor(v.subject(), p, r.promisedBytes(), "delete another volume")
	if err != nil {
		return err
	}
	fitsIfAnyCould := func() error {
		// Past its reserve a pool has no room at any overcommit, and that must not keep data from its owner.
		if v.site.spareLocked()+v.site.sums.trashBytes <= 0 {
			return nil
		}
		return fits()
	}
	err = m.commit(v, r, fitsIfAnyCould, func() error { return m.checkAdoptionLocked(r.Name, r.AdoptedPath) })
	if errors.Is(err, errNameTaken) {
		return api.Errorf(api.CodeAlreadyExists, "another volume has the name %q now; choose a new one with --as", name).At("as")
	} else if err != nil {
		return err
	}
	m.note(ctx, v.subject(), "volume.undeleted", "was taken out of the trash")
	return m.settle(ctx, v)
}

// PurgeVolume removes a volume from the trash for good. Its snapshots and an adopted path stay.
func (m *Manager) PurgeVolume(ctx context.Context, ref string) error {
	deleted := m.inTrash(ref)
	switch {
	case len(deleted) == 0 && m.lookUp(ref) != nil:
		return api.Errorf(api.CodePrecondition, "volume %q is not in the trash; delete it first", ref)
	case len(deleted) == 0:
		return notInTrash(ref)
	case len(deleted) > 1:
		return api.Errorf(api.CodePrecondition, "the trash holds %d volumes named %q; give the ID of one, such as %s for the oldest",
			len(deleted), ref, deleted[len(deleted)-1].id)
	}
	v := deleted[0]
	return m.run(ctx, v.turn, v.subject(), func(ctx context.Context) error {
		return m.purge(ctx, v, api.SeverityInfo, "volume.purged", "was purged")
	})
}

// purge removes a volume that is still in the trash, with an event. The caller has the turn.
func (m *Manager) purge(ctx context.Context, v *volume, severity api.Severity, kind, what string) error {
	r := v.current()
	if !m.isListed(v) || !r.trashed() {
		return notInTrash(r.Name)
	}
	p, err := m.online(v.site)
	if err != nil {
		return err
	}
	if r.state == api.StateDeleted && r.pending == 0 {
		// This inventory may be an old one, or another appliance may have had the pool meanwhile.
		if saved, err := p.LoadManifest(v.id); err != nil && !isLostManifest(err) {
			return err
		} else if err == nil && saved.DeletedAt == nil {
			problem := api.Errorf(api.CodePrecondition, "volume %q is not purged, since its pool says that it has been undeleted, as %q; "+
				"undelete it here too, and delete it again if it is not wanted", r.Name, saved.Name)
			m.complain(ctx, v.subject(), "pool.mismatch", problem.Detail)
			return problem
		} else if err == nil && kind == expiry && saved.DeletedAt.After(*r.DeletedAt) {
			r.DeletedAt = saved.DeletedAt // It has been deleted again since, and its time counts from then.
			return m.commit(v, r)
		}
	}
	if r.state != api.StatePurging {
		r.state = api.StatePurging
		if err := m.commit(v, r, unread(v.subject(), &v.readers)); err != nil {
			return err
		}
		m.raise(ctx, v.subject(), severity, kind, v.subject().title+" "+what)
	}
	return m.settle(ctx, v)
}

func (m *Manager) expireTrash(s *site) {
	expired := func(v *volume) bool {
		r := v.record.Load()
		return r.trashed() && m.now().Sub(*r.DeletedAt) >= m.config.TrashKeep
	}
	for _, v := range members(m, s.trash) {
		if s.life.Err() != nil || !expired(v) || !v.turn.try() {
			continue
		}
		if expired(v) { // It may have been undeleted and deleted again.
			_ = m.explain(s.life, v.subject(), m.purge(s.life, v, api.SeverityInfo, expiry, "was purged, since its time in the trash is over"))
		}
		v.turn.release()
	}
}
