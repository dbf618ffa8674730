package volumes

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/store/pool"
)

// Update resizes a volume, in use or not, or changes its labels, protocols or CHAP.
func (s *Service) Update(ctx context.Context, ref string, request api.UpdateVolume) (api.Volume, error) {
	v, err := s.Catalog.Change(ctx, ref, func(ctx context.Context, v *catalog.Volume) error {
		return s.update(ctx, v, request)
	})
	return s.reply(ctx, v, err)
}

func (s *Service) update(ctx context.Context, v *catalog.Volume, request api.UpdateVolume) error {
	onDisk, err := v.RequireReady()
	if err != nil {
		return err
	}
	old, r := v.Record(), v.Edit()
	if r.Labels, err = updateLabels(r.Labels, request); err != nil {
		return err
	}
	if request.CHAP != nil || request.ChosenCHAP != nil {
		if err := r.SetCHAP(request.CHAP == nil || *request.CHAP, request.ChosenCHAP); err != nil {
			return err
		}
	}
	if err := setIOLimits(&r, request); err != nil {
		return err
	}
	if err := setCacheMode(&r, request.Cache); err != nil {
		return err
	}
	if len(request.Protocols) > 0 || request.SMBEncrypt != nil {
		if len(request.Protocols) == 0 {
			request.Protocols = r.Protocols
		}
		if err := s.sharing.setProtocols(&r, request.Protocols, request.SMBEncrypt); err != nil {
			return err
		}
	}
	sharingChanged, err := s.sharing.updateSharing(&r, onDisk, request)
	if err != nil {
		return err
	}
	if err := s.setLimits(v, onDisk, &r, request); err != nil {
		return err
	}
	if err := s.Catalog.For(ctx).Admit(v, &r); err != nil {
		return err
	}
	reserved, err := s.Space.Provision(ctx, v, &r)
	if err != nil {
		return err
	}
	defer reserved.Release()
	resized := r.SizeBytes != old.SizeBytes || r.InodeLimit != old.InodeLimit
	changed := !maps.Equal(r.Labels, old.Labels) || !slices.Equal(r.Protocols, old.Protocols) ||
		r.SMBEncrypt != old.SMBEncrypt
	chapChanged := (r.CHAP == nil) != (old.CHAP == nil) || r.CHAP != nil && *r.CHAP != *old.CHAP
	if resized {
		r.Pending |= record.PendingResize
	}
	limited := r.IOLimits != old.IOLimits
	cacheChanged := r.Writeback != old.Writeback
	if resized || limited || changed || chapChanged || cacheChanged || r.FixedInodeLimit != old.FixedInodeLimit ||
		sharingChanged {
		r.Pending |= record.PendingManifest
		if err := s.Catalog.For(ctx).Commit(v, r); err != nil {
			return err
		}
	}
	if sharingChanged {
		s.reportSharing(ctx, v, old, &r)
		err = s.Reconciler.FenceAndReconcile(ctx, v)
	} else {
		err = s.Reconciler.Reconcile(ctx, v)
	}
	if resized && v.Record().SizeBytes == r.SizeBytes {
		s.Report.Info(ctx, v.Subject(), "volume.resized",
			"was resized from %s to %s", describeLimits(old, &r), describeLimits(&r, old))
	}
	if err == nil && cacheChanged {
		err = s.finishCacheChange(ctx, v)
	}
	if changed {
		s.Report.Info(ctx, v.Subject(), "volume.changed",
			"had its labels or protocols changed, and is served over %s", api.FormatProtocols(r.Protocols))
	}
	if limited {
		s.reportIOLimits(ctx, v, r.IOLimits)
	}
	if chapChanged && r.CHAP == nil {
		s.Report.Info(ctx, v.Subject(), "volume.changed", "no longer requires CHAP")
	} else if chapChanged {
		s.Report.Info(ctx, v.Subject(), "volume.changed", "requires CHAP, with new credentials")
	}
	return err
}

// updateLabels returns the labels that request makes of the current ones.
func updateLabels(current map[string]string, request api.UpdateVolume) (map[string]string, error) {
	if request.Labels != nil {
		current = *request.Labels
	}
	labels := map[string]string{}
	maps.Copy(labels, current)
	for _, key := range request.RemoveLabels {
		delete(labels, key)
	}
	maps.Copy(labels, request.SetLabels)
	return record.CleanLabels(labels)
}

// describeLimits formats r's size and inode limit precisely enough to tell them from other's.
func describeLimits(r, other *record.Volume) string {
	size := api.FormatSize(r.SizeBytes)
	if r.SizeBytes != other.SizeBytes && size == api.FormatSize(other.SizeBytes) {
		size = fmt.Sprintf("%d bytes", r.SizeBytes)
	}
	if r.FixedInodeLimit && r.InodeLimit != 0 {
		return fmt.Sprintf("%s and %d inodes", size, r.InodeLimit)
	}
	return size
}

// setLimits gives r the size and the inode limit that request asks for.
func (s *Service) setLimits(
	v *catalog.Volume, onDisk *pool.Pool, r *record.Volume, request api.UpdateVolume,
) (err error) {
	old, kind := v.Record(), r.Kind()
	if request.SizeBytes != nil {
		if r.SizeBytes, err = api.CleanVolumeSize(kind.Type(), *request.SizeBytes); err != nil {
			return err
		}
	}
	if request.InodeLimit != nil {
		if err := kind.SetInodeLimit(r, *request.InodeLimit); err != nil {
			return err
		}
	}
	var used pool.Usage
	fewerInodes := r.InodeLimit != old.InodeLimit && (r.InodeLimit < old.InodeLimit || old.InodeLimit == 0)
	if r.SizeBytes < old.SizeBytes || fewerInodes {
		if used, err = onDisk.Volumes.ScanUsage(v.Pool.Context(), old.Manifest); err != nil {
			return err
		}
	}
	scanned := api.Volume{Name: r.Name, Type: kind.Type(), SizeBytes: old.SizeBytes, UsedBytes: used.Bytes}
	if err := scanned.CheckResize(r.SizeBytes); err != nil {
		return err
	}
	if r.SizeBytes != old.SizeBytes {
		kind.Resized(r, old, used)
	}
	if used.Inodes > r.InodeLimit && r.InodeLimit != 0 {
		return api.Errorf(api.CodeOutOfRange, "volume %q holds %d files, which is more than %d; delete some "+
			"first, or give a larger limit", r.Name, used.Inodes, r.InodeLimit).At("inode_limit")
	}
	return nil
}

// RotatePassword gives a volume a new SMB password or new CHAP secrets, and returns the volume with them. Clients need
// them from their next login on.
func (s *Service) RotatePassword(ctx context.Context, ref string) (api.Volume, error) {
	v, err := s.Catalog.Change(ctx, ref, func(ctx context.Context, v *catalog.Volume) error {
		if _, err := v.RequireReady(); err != nil {
			return err
		}
		r := v.Edit()
		switch {
		case r.CHAP != nil:
			names := api.ChosenCHAP{User: r.CHAP.User, TargetUser: r.CHAP.TargetUser}
			r.CHAP = nil
			if err := r.SetCHAP(true, &names); err != nil {
				return err
			}
		case r.Private():
			return api.Errorf(api.CodePrecondition,
				"volume %q is private, and has no password of its own; change a user's with `stowage user set`", r.Name)
		case r.Serves(api.ProtocolSMB):
			r.SMBPassword = rand.Text()
		default:
			return api.Errorf(api.CodePrecondition,
				"volume %q has no password; only a volume with CHAP or one shared over SMB has one", r.Name)
		}
		r.Pending |= record.PendingManifest
		if err := s.Catalog.Commit(v, r); err != nil {
			return err
		}
		s.Report.Info(ctx, v.Subject(), "volume.rotated", "has new secrets")
		return s.Reconciler.FenceAndReconcile(ctx, v)
	})
	return s.replyWithSecrets(ctx, v, err)
}
