package node

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/fleet"
	"stowage.dev/stowage/server/csi/host"
	"stowage.dev/stowage/server/csi/initiator"
)

// The files in a staging directory.
const (
	// deviceFile is the mount point of a raw disk.
	deviceFile = "stowage-device"
	// idLink is a symlink to the ID of a disk whose handle is a name. An unstage needs the ID, and must work without
	// the appliance. The link is created before the mount covers it, so it is visible again after the unmount.
	idLink = "stowage-id"
)

// staging is a validated NodeStageVolume request.
type staging struct {
	handle     string
	path       string
	access     class.Access
	attributes class.Parameters
	protocol   class.Protocol
	appliance  *fleet.Appliance
	server     netip.Addr
	volume     api.Volume
}

// NodeStageVolume mounts a volume on the node.
func (s *Service) NodeStageVolume(
	ctx context.Context, request *csi.NodeStageVolumeRequest,
) (*csi.NodeStageVolumeResponse, error) {
	st, err := s.planStaging(ctx, request)
	if err != nil {
		return nil, err
	}
	switch st.protocol {
	case class.ISCSI:
		// A long format continues after the kubelet stops waiting, and the kubelet's next call finds it done.
		err = s.stageDisk(context.WithoutCancel(ctx), st)
	case class.Lustre:
		err = s.lustre.stage(st)
	default:
		err = stageShare(st)
	}
	return &csi.NodeStageVolumeResponse{}, err
}

func (s *Service) planStaging(ctx context.Context, request *csi.NodeStageVolumeRequest) (st staging, err error) {
	st.handle, st.path = request.GetVolumeId(), request.GetStagingTargetPath()
	st.access, err = class.ParseAccess(request.GetVolumeCapability())
	err = cmp.Or(class.Require("volume ID", st.handle), requirePath("staging target path", st.path), err)
	if err != nil {
		return st, err
	}
	if st.attributes, err = class.Parse(request.GetVolumeContext()); err != nil {
		return st, err
	}
	id := cmp.Or(request.GetPublishContext()[class.ContextID], st.handle)
	if st.appliance, st.volume, err = s.fleet.PublishedVolume(ctx, s.name, id); err != nil {
		return st, err
	}
	if st.volume.State != api.StateReady {
		return st, api.Errorf(api.CodeUnavailable, "volume %q is %s: %s",
			st.volume.Name, st.volume.State, cmp.Or(st.volume.Problem, "wait for it"))
	}
	if st.protocol, err = st.attributes.ProtocolFor(st.volume); err != nil {
		return st, err
	}
	if !st.served() {
		return st, api.Errorf(api.CodePrecondition, "volume %q: appliance %q does not serve %s; start it with --%[3]s",
			st.volume.Name, st.appliance.Name, st.protocol)
	}
	for _, grant := range st.volume.Grants {
		st.access.ReadOnly = st.access.ReadOnly || grant.ReadOnly
	}
	st.access.ReadOnly = st.access.ReadOnly || st.access.HasOption("ro")
	if err := st.access.Check(st.protocol); err != nil {
		return st, api.Errorf(api.CodePrecondition, "volume %q: %v", st.volume.Name, err)
	}
	st.server, err = s.registrations[st.appliance].register(ctx)
	return st, err
}

// served reports whether the appliance listens for the protocol. A disabled protocol has port 0. A mount would take
// that for the standard port, where another server on that machine might answer.
func (st staging) served() bool {
	switch volume := st.volume; st.protocol {
	case class.ISCSI:
		return volume.ISCSI != nil && volume.ISCSI.Port != 0
	case class.NFS:
		return volume.NFS != nil && volume.NFS.Port != 0
	case class.SMB:
		return volume.SMB != nil && volume.SMB.Port != 0 && volume.SMB.User != "" // A private one has no account.
	default:
		return true
	}
}

// conflictError returns the error for a staging directory on which something other than the requested volume is
// mounted.
func (st staging) conflictError(mount host.Mount) error {
	return api.Errorf(api.CodeAlreadyExists,
		"%s already has %s (%s, %s) mounted, which is not volume %q with the requested options; unstage it first",
		mount.Mountpoint, mount.Source, mount.FSType, mount.Options, st.volume.Name)
}

// stagedAt returns the mount of a staging directory: a filesystem on the directory, or a raw disk inside it.
func stagedAt(table host.Table, path string) (host.Mount, bool) {
	if mount, ok := table.At(path); ok {
		return mount, true
	}
	return table.At(filepath.Join(path, deviceFile))
}

// NodeUnstageVolume unmounts a volume, and logs out of a disk.
func (s *Service) NodeUnstageVolume(
	_ context.Context, request *csi.NodeUnstageVolumeRequest,
) (*csi.NodeUnstageVolumeResponse, error) {
	handle, path := request.GetVolumeId(), request.GetStagingTargetPath()
	if err := cmp.Or(class.Require("volume ID", handle), requirePath("staging target path", path)); err != nil {
		return nil, err
	}
	return &csi.NodeUnstageVolumeResponse{}, s.unstage(handle, path)
}

func (s *Service) unstage(handle, path string) error {
	table, err := host.Own.Mounts()
	if err != nil {
		return err
	}
	abort := false
	if mount, ok := stagedAt(table, path); ok {
		binds := table.BindsOf(mount)
		if _, _, isDisk := initiator.SessionFor(mount); isDisk && len(binds) > 0 {
			return api.Errorf(api.CodeInUse, "volume %s is still published at %s; delete the pod that uses it",
				handle, binds[0])
		}
		// Never abort Lustre's requests, which would affect every volume on that filesystem.
		abort = len(binds) == 0 && (mount.FSType == nfsMountType || mount.FSType == smbMountType)
	}
	if err := host.Unmount(path, abort); err != nil {
		return err
	}
	if err := unmountAndRemove(filepath.Join(path, deviceFile)); err != nil {
		return err
	}
	// The directory must be empty to be replaced, but a retry still needs the link. So move the link beside it.
	link := filepath.Clean(path) + "." + idLink
	if err := os.Rename(filepath.Join(path, idLink), link); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := host.DetachCopies(path); err != nil {
		s.log.Warn("other containers may keep a copy of the staging mount", "volume", handle, "error", err)
	}
	id, err := os.Readlink(link)
	if err != nil {
		id = handle
	}
	if api.IsID(id) {
		if err := s.iscsi.Logout(id); err != nil {
			return err
		}
	}
	return removeIfExists(link)
}

// unmountAndRemove unmounts path and removes it. It never removes recursively, so a remaining mount loses no file.
func unmountAndRemove(path string) error {
	if err := host.Unmount(path, false); err != nil {
		return err
	}
	return removeIfExists(path)
}

func removeIfExists(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func requirePath(field, path string) error {
	if path != "" && !filepath.IsAbs(path) {
		return api.Errorf(api.CodeInvalid, "the %s %.256q is not absolute", field, path)
	}
	return class.Require(field, path)
}
