package node

import (
	"cmp"
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/host"
	"stowage.dev/stowage/server/csi/initiator"
)

// mountOf returns the mount at a path where a volume is staged or published.
func mountOf(handle, path string) (host.Mount, error) {
	if err := cmp.Or(class.Require("volume ID", handle), class.Require("volume path", path)); err != nil {
		return host.Mount{}, err
	}
	table, err := host.Own.Mounts()
	if err != nil {
		return host.Mount{}, err
	}
	mount, ok := stagedAt(table, path)
	if !ok {
		return mount, api.Errorf(api.CodeNotFound, "volume %s is not mounted at %s", handle, path)
	}
	return mount, nil
}

// NodeGetVolumeStats returns a volume's size and use.
func (s *Service) NodeGetVolumeStats(
	_ context.Context, request *csi.NodeGetVolumeStatsRequest,
) (*csi.NodeGetVolumeStatsResponse, error) {
	mount, err := mountOf(request.GetVolumeId(), request.GetVolumePath())
	if err != nil {
		return nil, err
	}
	if _, raw := mount.Device(); raw {
		_, device, ok := initiator.SessionFor(mount)
		if !ok {
			return nil, api.Errorf(api.CodeNotFound, "the disk at %s has disappeared from the node", mount.Mountpoint)
		}
		return &csi.NodeGetVolumeStatsResponse{
			Usage: []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: device.SizeBytes()}},
		}, nil
	}
	stat, err := host.Usage(mount.Mountpoint)
	if err != nil {
		return nil, err
	}
	bytes := func(blocks uint64) int64 { return int64(blocks) * stat.Bsize }
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: bytes(stat.Blocks), Used: bytes(stat.Blocks - stat.Bfree),
			Available: bytes(stat.Bavail)},
		{Unit: csi.VolumeUsage_INODES, Total: int64(stat.Files), Used: int64(stat.Files - stat.Ffree),
			Available: int64(stat.Ffree)},
	}}, nil
}

// NodeExpandVolume expands a disk that is in use, and its filesystem. A file volume needs no work on the node.
func (s *Service) NodeExpandVolume(
	_ context.Context, request *csi.NodeExpandVolumeRequest,
) (*csi.NodeExpandVolumeResponse, error) {
	mount, err := mountOf(request.GetVolumeId(), request.GetVolumePath())
	if err != nil {
		return nil, err
	}
	session, device, isDisk := initiator.SessionFor(mount)
	if !isDisk {
		return &csi.NodeExpandVolumeResponse{}, nil
	}
	if err := s.grow(session, device, mount, request.GetCapacityRange().GetRequiredBytes()); err != nil {
		return nil, err
	}
	return &csi.NodeExpandVolumeResponse{CapacityBytes: device.SizeBytes()}, nil
}

// NodeGetVolumeHealth returns the problems that keep this node from using a volume.
func (s *Service) NodeGetVolumeHealth(
	_ context.Context, request *csi.NodeGetVolumeHealthRequest,
) (*csi.NodeGetVolumeHealthResponse, error) {
	handle := request.GetVolumeId()
	if err := class.Require("volume ID", handle); err != nil {
		return nil, err
	}
	health := &csi.VolumeHealth{VolumeId: handle}
	report := func(status csi.VolumeHealthErrorType, reason, message string) {
		health.HealthStatuses = append(health.HealthStatuses, &csi.VolumeHealth_VolumeHealthEntry{
			Status: status, Reason: reason, Message: message,
		})
	}
	session, isDisk := initiator.Find(handle)
	mount, err := mountOf(handle, cmp.Or(request.GetStagingTargetPath(), request.GetVolumePublishPath()))
	if err == nil {
		session, _, isDisk = initiator.SessionFor(mount)
		if _, err := host.Usage(mount.Mountpoint); err != nil {
			report(csi.VolumeHealthErrorType_INACCESSIBLE, "MountNotAnswering", err.Error())
		}
		if mount.FilesystemReadOnly() && !mount.ReadOnly() {
			report(csi.VolumeHealthErrorType_DEGRADED, "FilesystemReadOnly",
				"an error has made the filesystem read-only; delete the pod to mount it again")
		}
	}
	if isDisk && !session.Up() {
		report(csi.VolumeHealthErrorType_INACCESSIBLE, "SessionDown",
			"the appliance is unreachable or has fenced this node; I/O is paused")
	}
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: health}, nil
}
