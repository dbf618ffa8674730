package node

import (
	"cmp"
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/filesystem"
	"stowage.dev/stowage/server/csi/host"
	"stowage.dev/stowage/server/csi/initiator"
)

// NodePublishVolume binds a staged volume into a pod.
func (s *Service) NodePublishVolume(
	_ context.Context, request *csi.NodePublishVolumeRequest,
) (*csi.NodePublishVolumeResponse, error) {
	handle, target := request.GetVolumeId(), request.GetTargetPath()
	access, err := class.ParseAccess(request.GetVolumeCapability())
	if err := cmp.Or(class.Require("volume ID", handle), requirePath("target path", target), err); err != nil {
		return nil, err
	}
	table, err := host.Own.Mounts()
	if err != nil {
		return nil, err
	}
	// Binding a staging directory with nothing mounted on it would let the pod write to the node's own disk.
	staged, ok := stagedAt(table, request.GetStagingTargetPath())
	if !ok || request.GetStagingTargetPath() == "" {
		return nil, api.Errorf(api.CodePrecondition, "volume %s is not staged at %q",
			handle, request.GetStagingTargetPath())
	}
	_, raw := staged.Device()
	id := request.GetPublishContext()[class.ContextID]
	// Check which volume is staged: after a manual logout, the kernel reuses the device number for the next disk.
	session, _, isDisk := initiator.SessionFor(staged)
	if raw != access.Raw || (raw && !isDisk) || (isDisk && id != "" && session.VolumeID != id) {
		return nil, api.Errorf(api.CodePrecondition,
			"the mount at %s is not volume %s in the requested volume mode; unstage it first",
			staged.Mountpoint, handle)
	}

	options := access.Options
	if request.GetReadonly() || access.ReadOnly || staged.ReadOnly() ||
		request.GetPublishContext()[class.ContextReadOnly] == "true" {
		options = append(options, "ro")
	}
	if mount, ok := table.At(target); ok {
		if !mount.SameSource(staged) || mount.ReadOnly() != slices.Contains(options, "ro") {
			return nil, api.Errorf(api.CodeAlreadyExists,
				"%s already has %s (%s) mounted, which is not volume %s with the requested options",
				target, mount.Source, mount.Options, handle)
		}
		return &csi.NodePublishVolumeResponse{}, nil
	}
	// SINGLE_NODE_WRITER is not limited to one pod, because older kubelets send it for ReadWriteOnce.
	if binds := table.BindsOf(staged); access.OnePod && len(binds) > 0 {
		return nil, api.Errorf(api.CodeInUse,
			"volume %s is ReadWriteOncePod, and is published at %s; delete that pod first", handle, binds[0])
	}
	if access.FSGroup != nil && !raw && !slices.Contains(options, "ro") {
		if err := applyFSGroup(request, staged, isDisk, *access.FSGroup); err != nil {
			return nil, err
		}
	}
	if err := host.MakeMountPoint(target, raw); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, host.Bind(staged, target, options)
}

// applyFSGroup gives a volume's files to a pod's fsGroup, if the volume's attributes ask for that. By default it
// does so only on a disk that was not adopted, because other clients rely on the owners and modes in the rest.
func applyFSGroup(request *csi.NodePublishVolumeRequest, staged host.Mount, isDisk bool, gid int) error {
	attributes, err := class.Parse(request.GetVolumeContext())
	if err != nil {
		return err
	}
	apply := isDisk && request.GetPublishContext()[class.ContextAdopted] != "true"
	if attributes.ApplyFSGroup != nil {
		apply = *attributes.ApplyFSGroup
	}
	if !apply {
		return nil
	}
	return filesystem.SetGroup(staged.Mountpoint, gid)
}

// NodeUnpublishVolume unmounts a volume from a pod. The session and the staging mount remain for other pods.
func (s *Service) NodeUnpublishVolume(
	_ context.Context, request *csi.NodeUnpublishVolumeRequest,
) (*csi.NodeUnpublishVolumeResponse, error) {
	handle, target := request.GetVolumeId(), request.GetTargetPath()
	if err := cmp.Or(class.Require("volume ID", handle), requirePath("target path", target)); err != nil {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, unmountAndRemove(target)
}
