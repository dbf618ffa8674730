package move

import (
	"context"
	"errors"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/grants"
	"stowage.dev/stowage/server/record"
)

// Rename gives a volume another name, under which its snapshots are listed too. With an ID, the call can be repeated.
//
// An iSCSI target's name and NFS handles contain the volume's ID, so their clients go on undisturbed. An SMB share is
// known only by its name, and a Kubernetes node recognises its mount by the name, so SMB clients and nodes must have
// disconnected first.
func (s *Service) Rename(ctx context.Context, ref string, request api.RenameVolume) (api.Volume, error) {
	name, err := api.CleanName("volume", "name", request.Name)
	if err != nil {
		return api.Volume{}, err
	}
	v, err := s.config.Catalog.Change(ctx, ref, func(ctx context.Context, v *catalog.Volume) error {
		if _, err := v.RequireReady(); err != nil {
			return err
		}
		if v.Record().Name != name {
			if err := s.rename(ctx, v, name); err != nil {
				return err
			}
		}
		defer s.config.Snapshots.ReconcilePending(v.Pool)
		return s.config.Reconciler.Reconcile(ctx, v)
	})
	if err != nil {
		return api.Volume{}, err
	}
	return s.config.ViewVolume(ctx, v), nil
}

func (s *Service) rename(ctx context.Context, v *catalog.Volume, name string) error {
	if err := s.checkRename(ctx, v, name); err != nil {
		return err
	}
	edits, unlock, err := s.editSnapshots(v)
	if err != nil {
		return err
	}
	defer unlock()
	for i := range edits {
		r := &edits[i].Next
		if r.VolumeName = name; r.State == api.StateReady {
			r.Pending |= record.PendingManifest
		}
	}
	old, r := v.Record().Name, v.Edit()
	r.Name, r.Pending = name, r.Pending|record.PendingManifest
	if err := s.config.Catalog.CommitWithSnapshots(v, r, edits); errors.Is(err, catalog.ErrNameTaken) {
		return api.Errorf(api.CodeAlreadyExists, "volume %q exists already; choose another name", name).At("name")
	} else if err != nil {
		return err
	}
	s.config.Report.Info(ctx, v.Subject(), "volume.renamed", "was renamed from %q", old)
	return nil
}

func (s *Service) checkRename(ctx context.Context, v *catalog.Volume, name string) error {
	r := v.Record()
	for _, grant := range r.Grants {
		if grants.IsNode(grant) {
			return api.Errorf(api.CodeInUse, "volume %q cannot be renamed while it is published to %s; stop the "+
				"pods that use it first", r.Name, grant.Who)
		}
	}
	if !r.Serves(api.ProtocolSMB) {
		return nil
	}
	connections, err := s.config.Exports.Connections(ctx,
		api.ConnectionFilter{Volume: v.ID.String(), Paging: api.Paging{Limit: api.MaxPageSize}})
	if err != nil {
		return err
	}
	for _, connection := range connections.Items {
		if connection.Protocol == api.ProtocolSMB {
			return api.Errorf(api.CodeInUse, "volume %q cannot be renamed, because its share would vanish under %s, "+
				"which is connected over SMB; disconnect there first", r.Name, connection.Address)
		}
	}
	return record.CheckShareName(name, "name")
}
