package controller

import (
	"cmp"
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/fleet"
)

// Groups implements [csi.GroupControllerServer]. A group snapshot is an appliance's [api.SnapshotGroup], whose
// snapshots all have the group's CSI name.
type Groups struct {
	csi.UnimplementedGroupControllerServer

	fleet *fleet.Fleet
}

// NewGroups returns the group controller of the given appliances.
func NewGroups(appliances *fleet.Fleet) *Groups { return &Groups{fleet: appliances} }

// GroupControllerGetCapabilities lists the group controller service's capabilities.
func (*Groups) GroupControllerGetCapabilities(
	context.Context, *csi.GroupControllerGetCapabilitiesRequest,
) (*csi.GroupControllerGetCapabilitiesResponse, error) {
	rpc := &csi.GroupControllerServiceCapability_RPC{
		Type: csi.GroupControllerServiceCapability_RPC_CREATE_DELETE_GET_VOLUME_GROUP_SNAPSHOT,
	}
	return &csi.GroupControllerGetCapabilitiesResponse{Capabilities: []*csi.GroupControllerServiceCapability{
		{Type: &csi.GroupControllerServiceCapability_Rpc{Rpc: rpc}},
	}}, nil
}

// CreateVolumeGroupSnapshot takes snapshots of volumes at one instant, or reports the state of those that an identical
// call took.
func (g *Groups) CreateVolumeGroupSnapshot(
	ctx context.Context, request *csi.CreateVolumeGroupSnapshotRequest,
) (*csi.CreateVolumeGroupSnapshotResponse, error) {
	err := cmp.Or(class.Require("name", request.GetName()), checkSnapshotParameters(request.GetParameters()))
	if err != nil {
		return nil, err
	}
	appliance, handleByID, err := g.findVolumes(ctx, request.GetSourceVolumeIds())
	if err != nil {
		return nil, err
	}
	group, err := findOrTakeGroup(ctx, appliance, handleByID, request.GetName())
	if err != nil {
		return nil, appliance.WrapError(err)
	}
	wait, cancel := context.WithTimeout(ctx, snapshotWait)
	defer cancel()
	for i, snapshot := range group.Snapshots {
		// As for a single snapshot, a failed copy is not restarted.
		group.Snapshots[i], err = appliance.WaitForSnapshot(wait, snapshot, nil)
		if err != nil && (wait.Err() == nil || group.Snapshots[i].State == api.StateFailed) {
			return nil, appliance.WrapError(err)
		}
	}
	reply := describeGroup(group)
	for _, snapshot := range reply.GetSnapshots() {
		snapshot.SourceVolumeId = handleByID[snapshot.GetSourceVolumeId()]
	}
	return &csi.CreateVolumeGroupSnapshotResponse{GroupSnapshot: reply}, nil
}

// findVolumes returns the one appliance that has all the volumes, and their handles by their IDs.
func (g *Groups) findVolumes(ctx context.Context, handles []string) (*fleet.Appliance, map[string]string, error) {
	if len(handles) == 0 || len(handles) > api.MaxSnapshotGroup {
		return nil, nil, api.Errorf(api.CodeInvalid,
			"the request has %d source volume IDs; give 1 to %d", len(handles), api.MaxSnapshotGroup)
	}
	var first *fleet.Appliance
	handleByID := map[string]string{}
	for _, handle := range handles {
		appliance, volume, err := g.fleet.Volume(ctx, handle)
		if err != nil {
			return nil, nil, err
		}
		if first = cmp.Or(first, appliance); appliance != first {
			return nil, nil, api.Errorf(api.CodePrecondition, "volumes %q and %q are on appliances %q and %q, which "+
				"share no point in time; keep a group's claims on one", handles[0], handle, first.Name, appliance.Name)
		}
		handleByID[volume.ID] = handle
	}
	return first, handleByID, nil
}

// findOrTakeGroup takes a group of snapshots unless it exists. CSI names are unique among all volumes' snapshots.
func findOrTakeGroup(
	ctx context.Context, appliance *fleet.Appliance, handleByID map[string]string, csiName string,
) (api.SnapshotGroup, error) {
	name, labels := nameAndLabels(csiName)
	taken, err := appliance.Snapshots(ctx, api.SnapshotFilter{Name: name})
	if err != nil {
		return api.SnapshotGroup{}, err
	}
	if len(taken.Items) == 0 {
		var request api.CreateSnapshots
		for id := range handleByID {
			request.Snapshots = append(request.Snapshots, api.CreateSnapshot{Volume: id, Name: name, Labels: labels})
		}
		return appliance.CreateSnapshotGroup(ctx, request)
	}
	var group api.SnapshotGroup
	if id := taken.Items[0].Group; id != "" {
		if group, err = appliance.SnapshotGroup(ctx, id); err != nil {
			return group, err
		}
	}
	ofOtherVolume := func(snapshot api.Snapshot) bool { return handleByID[snapshot.VolumeID] == "" }
	if group.Size != len(handleByID) || slices.ContainsFunc(group.Snapshots, ofOtherVolume) {
		return group, api.Errorf(api.CodeAlreadyExists,
			"snapshots named %q exist, of other volumes; use another name", name)
	}
	if len(group.Snapshots) < group.Size {
		return group, api.Errorf(api.CodeBusy, "only %d of the %d snapshots named %q exist: the others are being "+
			"prepared, or have been deleted", len(group.Snapshots), group.Size, name)
	}
	return group, nil
}

// GetVolumeGroupSnapshot describes a group of snapshots.
func (g *Groups) GetVolumeGroupSnapshot(
	ctx context.Context, request *csi.GetVolumeGroupSnapshotRequest,
) (*csi.GetVolumeGroupSnapshotResponse, error) {
	_, group, err := g.group(ctx, request.GetGroupSnapshotId(), request.GetSnapshotIds())
	if err != nil {
		return nil, err
	}
	return &csi.GetVolumeGroupSnapshotResponse{GroupSnapshot: describeGroup(group)}, nil
}

// DeleteVolumeGroupSnapshot deletes all the snapshots of a group permanently.
func (g *Groups) DeleteVolumeGroupSnapshot(
	ctx context.Context, request *csi.DeleteVolumeGroupSnapshotRequest,
) (*csi.DeleteVolumeGroupSnapshotResponse, error) {
	appliance, group, err := g.group(ctx, request.GetGroupSnapshotId(), request.GetSnapshotIds())
	if err == nil {
		err = appliance.WrapError(appliance.DeleteSnapshotGroup(ctx, group.ID))
	}
	return &csi.DeleteVolumeGroupSnapshotResponse{}, ignoreNotFound(err)
}

// group finds a group, and checks that it has no snapshot beyond those listed, if any are. It may have fewer, because
// an earlier delete may have been interrupted.
func (g *Groups) group(ctx context.Context, id string, listed []string) (*fleet.Appliance, api.SnapshotGroup, error) {
	if err := class.Require("group snapshot ID", id); err != nil {
		return nil, api.SnapshotGroup{}, err
	}
	appliance, group, err := g.fleet.SnapshotGroup(ctx, id)
	for _, snapshot := range group.Snapshots {
		if len(listed) > 0 && !slices.Contains(listed, snapshot.ID) {
			err = api.Errorf(api.CodeInvalid,
				"group %s has snapshot %s, which the request does not list", id, snapshot.ID)
		}
	}
	return appliance, group, err
}

func describeGroup(group api.SnapshotGroup) *csi.VolumeGroupSnapshot {
	reply := &csi.VolumeGroupSnapshot{GroupSnapshotId: group.ID, ReadyToUse: len(group.Snapshots) == group.Size}
	for _, snapshot := range group.Snapshots {
		member := describeSnapshot(snapshot)
		member.GroupSnapshotId = group.ID
		reply.Snapshots, reply.CreationTime = append(reply.Snapshots, member), member.GetCreationTime()
		reply.ReadyToUse = reply.GetReadyToUse() && member.GetReadyToUse()
	}
	return reply
}
