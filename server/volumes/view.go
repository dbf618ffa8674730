package volumes

import (
	"context"
	"maps"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/protection"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/scope"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/lustre"
)

// Get returns a volume by its name or ID, without its secrets. A volume in the trash is not found.
func (s *Service) Get(ctx context.Context, ref string) (api.Volume, error) {
	v, err := s.Catalog.For(ctx).Find(ref)
	return s.reply(ctx, v, err)
}

// GetWithSecrets is Get with the CHAP secrets and the SMB password filled in.
func (s *Service) GetWithSecrets(ctx context.Context, ref string) (api.Volume, error) {
	v, err := s.Catalog.For(ctx).Find(ref)
	return s.replyWithSecrets(ctx, v, err)
}

// reply returns err if there is one, and otherwise the volume with fresh usage figures.
func (s *Service) reply(ctx context.Context, v *catalog.Volume, err error) (api.Volume, error) {
	if err != nil {
		return api.Volume{}, err
	}
	v, _ = v.Current() // The call may have waited for a move.
	s.Usage.Refresh(ctx, v)
	return s.ViewFor(ctx, v), nil
}

// ViewFor is [Service.View] as the caller of ctx sees it.
func (s *Service) ViewFor(ctx context.Context, v *catalog.Volume) api.Volume {
	view := s.View(v)
	scope.Of(ctx).ShowVolume(&view)
	if view.Source != nil {
		s.nameSource(ctx, view.Source)
	}
	return view
}

func (s *Service) replyWithSecrets(ctx context.Context, v *catalog.Volume, err error) (api.Volume, error) {
	view, err := s.reply(ctx, v, err)
	if err != nil {
		return view, err
	}
	r := v.Record()
	if view.ISCSI != nil && r.CHAP != nil {
		view.ISCSI.CHAP = new(*r.CHAP)
	}
	if view.SMB != nil {
		view.SMB.Password = r.SMBPassword
	}
	return view, nil
}

// View returns a volume as the API shows it, without its secrets. It reads only memory.
func (s *Service) View(v *catalog.Volume) api.Volume {
	// The state is read first. It becomes "ready" last, so the other fields are never older than the state.
	state, problem := s.Catalog.Condition(v)
	r, used := v.Record(), s.Usage.Of(v)
	pending := s.Exports.Revocations().Pending(v.ID) // After the record, which may already hold one of these.
	view := api.Volume{
		ID: v.ID.String(), Name: r.Name, Type: r.Kind().Type(), Pool: v.Pool.Name(),
		State: state, Problem: problem, Progress: s.Reconciler.Job(v).Progress(),
		SizeBytes: r.SizeBytes, UsedBytes: used.Bytes, InodeLimit: r.InodeLimit, UsedInodes: used.Inodes,
		SizeMethod: r.Kind().SizeMethod(r), Content: s.Usage.Content(v),
		Protocols: append([]api.Protocol{}, r.Protocols...),
		Grants:    append([]api.Grant{}, pending.Confirmed(r.Grants)...), PendingGrants: pending.View(),
		Labels: maps.Clone(r.Labels), AdoptedPath: r.AdoptedPath, CreatedAt: r.CreatedAt,
		DeleteIsFinal: s.Space.Ledger(v.Pool).DeleteIsFinal(v.ID),
	}
	if r.Source != nil && !r.Source.IsExternal() {
		view.Source = &api.Source{VolumeID: r.Source.Volume.String()}
		if r.Source.Snapshot != (store.ID{}) {
			view.Source.SnapshotID = r.Source.Snapshot.String()
		}
	}
	if r.Trashed() {
		view.DeletedAt, view.PurgeAt = new(*r.DeletedAt), new(r.DeletedAt.Add(s.TrashKeep))
	} else {
		view.Protection = s.Protection.Of(protection.Volume{ID: v.ID, Name: r.Name, Labels: r.Labels})
	}
	view.Cache = viewCache(v)
	view.IOLimits = r.IOLimits
	if r.Replication != nil {
		view.Replication = &api.VolumeRole{Role: r.Replication.Role, Epoch: r.Replication.Epoch}
	}
	s.Endpoints.describe(r, &view)
	s.sharing.describeSharing(r, &view)
	if onDisk, _ := v.Pool.LastOpened(); onDisk != nil {
		view.SizeMethod = api.SizeMethod(onDisk.Volumes.Method(r.Manifest))
		if path := onDisk.Volumes.LustrePath(r.Manifest); path != "" {
			mount := onDisk.Info().Lustre
			view.Lustre = &api.LustreFolder{MGS: mount.MGS, FSName: mount.FSName, Path: path}
		}
	}
	if r.Stripes != (lustre.Stripes{}) {
		view.Stripes = &api.Stripes{Count: r.Stripes.Count, SizeBytes: r.Stripes.SizeBytes}
	}
	return view
}

// describe adds to a volume's view how clients reach it.
func (e Endpoints) describe(r *record.Volume, view *api.Volume) {
	if r.Serves(api.ProtocolISCSI) {
		view.ISCSI = &api.ISCSI{Target: access.TargetPrefix + view.ID, Host: e.ISCSI.Host, Port: e.ISCSI.Port}
		if r.CHAP != nil {
			view.ISCSI.CHAP = &api.CHAP{User: r.CHAP.User, TargetUser: r.CHAP.TargetUser}
		}
	}
	if r.Serves(api.ProtocolNFS4) || r.Serves(api.ProtocolNFS3) {
		view.NFS = &api.NFS{Path: "/" + r.Name, Host: e.NFS.Host, Port: e.NFS.Port, Portmapper: e.Portmapper}
	}
	if r.Serves(api.ProtocolSMB) {
		view.SMB = &api.SMB{Share: r.Name, Host: e.SMB.Host, Port: e.SMB.Port, User: r.SMBUser(), Encrypt: r.SMBEncrypt}
	}
}
