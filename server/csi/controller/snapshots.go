package controller

import (
	"cmp"
	"context"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/timestamppb"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/fleet"
)

// snapshotWait is how long CreateSnapshot waits for the copy. A slower copy is reported as not ready to use, and the
// snapshotter calls again.
const snapshotWait = 2 * time.Second

// CreateSnapshot takes a snapshot, or reports the state of the one that an identical call took.
func (s *Service) CreateSnapshot(
	ctx context.Context, request *csi.CreateSnapshotRequest,
) (*csi.CreateSnapshotResponse, error) {
	handle := request.GetSourceVolumeId()
	if err := cmp.Or(class.Require("name", request.GetName()), class.Require("source volume ID", handle)); err != nil {
		return nil, err
	}
	if err := checkSnapshotParameters(request.GetParameters()); err != nil {
		return nil, err
	}
	appliance, volume, err := s.volume(ctx, handle)
	if err != nil {
		return nil, err
	}
	snapshot, err := findOrTakeSnapshot(ctx, appliance, volume, request.GetName())
	if err != nil {
		return nil, appliance.WrapError(err)
	}
	wait, cancel := context.WithTimeout(ctx, snapshotWait)
	defer cancel()
	// A failed copy is not restarted, because the new snapshot would capture a later point in time.
	if snapshot, err = appliance.WaitForSnapshot(wait, snapshot, nil); err != nil && wait.Err() == nil {
		return nil, appliance.WrapError(err)
	}
	reply := describeSnapshot(snapshot)
	reply.SourceVolumeId = handle
	return &csi.CreateSnapshotResponse{Snapshot: reply}, nil
}

func checkSnapshotParameters(parameters map[string]string) error {
	for key := range parameters {
		if !class.FromKubernetes(key) {
			return api.Errorf(api.CodeInvalid, "unknown parameter %.64q; a snapshot class takes none", key)
		}
	}
	return nil
}

// findOrTakeSnapshot takes a snapshot unless it exists. CSI names are unique among all volumes' snapshots.
func findOrTakeSnapshot(
	ctx context.Context, appliance *fleet.Appliance, volume api.Volume, csiName string,
) (api.Snapshot, error) {
	name, labels := nameAndLabels(csiName)
	taken, err := appliance.Snapshots(ctx, api.SnapshotFilter{Name: name})
	if err != nil {
		return api.Snapshot{}, err
	}
	for _, snapshot := range taken.Items {
		if snapshot.VolumeID == volume.ID {
			return snapshot, nil
		}
	}
	if len(taken.Items) > 0 {
		return api.Snapshot{}, api.Errorf(api.CodeAlreadyExists, "snapshot %q exists, of volume %q; use another name",
			name, taken.Items[0].VolumeName)
	}
	return appliance.CreateSnapshot(ctx, api.CreateSnapshot{Volume: volume.ID, Name: name, Labels: labels})
}

// DeleteSnapshot deletes a snapshot permanently.
func (s *Service) DeleteSnapshot(
	ctx context.Context, request *csi.DeleteSnapshotRequest,
) (*csi.DeleteSnapshotResponse, error) {
	appliance, snapshot, err := s.snapshot(ctx, request.GetSnapshotId())
	if err == nil {
		err = appliance.WrapError(appliance.DeleteSnapshot(ctx, snapshot.ID))
	}
	return &csi.DeleteSnapshotResponse{}, ignoreNotFound(err)
}

// GetSnapshot describes a snapshot.
func (s *Service) GetSnapshot(ctx context.Context, request *csi.GetSnapshotRequest) (*csi.GetSnapshotResponse, error) {
	_, snapshot, err := s.snapshot(ctx, request.GetSnapshotId())
	if err != nil {
		return nil, err
	}
	return &csi.GetSnapshotResponse{Snapshot: describeSnapshot(snapshot)}, nil
}

// ListSnapshots lists all snapshots, those of one volume, or the one with an ID.
func (s *Service) ListSnapshots(
	ctx context.Context, request *csi.ListSnapshotsRequest,
) (*csi.ListSnapshotsResponse, error) {
	snapshots, next, err := s.selectSnapshots(ctx, request)
	if err := ignoreNotFound(err); err != nil {
		return nil, err
	}
	reply := &csi.ListSnapshotsResponse{NextToken: next}
	for _, snapshot := range snapshots {
		reply.Entries = append(reply.Entries, &csi.ListSnapshotsResponse_Entry{Snapshot: describeSnapshot(snapshot)})
	}
	return reply, nil
}

func (s *Service) selectSnapshots(
	ctx context.Context, request *csi.ListSnapshotsRequest,
) ([]api.Snapshot, string, error) {
	// Only a name is looked up. An ID is used as it is, because the volume may have been deleted.
	volumeID := request.GetSourceVolumeId()
	if volumeID != "" && !api.IsID(volumeID) {
		_, volume, err := s.fleet.Volume(ctx, volumeID)
		if err != nil {
			return nil, "", err
		}
		volumeID = volume.ID
	}
	if id := request.GetSnapshotId(); id != "" {
		_, snapshot, err := s.fleet.Snapshot(ctx, id)
		if err != nil || (volumeID != "" && snapshot.VolumeID != volumeID) {
			return nil, "", err
		}
		return []api.Snapshot{snapshot}, "", nil
	}
	page := func(ctx context.Context, a *fleet.Appliance, paging api.Paging) (api.Page[api.Snapshot], error) {
		found, err := a.Snapshots(ctx, api.SnapshotFilter{Paging: paging, Volume: volumeID})
		return found, ignoreNotFound(err)
	}
	return list(ctx, s.fleet, request, failList, page)
}

func (s *Service) snapshot(ctx context.Context, id string) (*fleet.Appliance, api.Snapshot, error) {
	if err := class.Require("snapshot ID", id); err != nil {
		return nil, api.Snapshot{}, err
	}
	return s.fleet.Snapshot(ctx, id)
}

func describeSnapshot(snapshot api.Snapshot) *csi.Snapshot {
	return &csi.Snapshot{
		SnapshotId:     snapshot.ID,
		SourceVolumeId: snapshot.VolumeID,
		SizeBytes:      snapshot.SizeBytes,
		CreationTime:   timestamppb.New(snapshot.CreatedAt),
		ReadyToUse:     snapshot.State == api.StateReady,
	}
}
