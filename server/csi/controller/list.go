package controller

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/fleet"
)

// listRequest is the paging part of any of CSI's list requests.
type listRequest interface {
	GetMaxEntries() int32
	GetStartingToken() string
}

// ifDown says what a list does about an appliance that does not answer.
type ifDown int

const (
	failList      ifDown = iota
	skipAppliance        // The list still fails if no appliance answers.
)

// skipAfter is how long a list waits for an appliance that it may skip. That leaves time to ask the others.
const skipAfter = 10 * time.Second

// list returns one page of items, taking the appliances in order. A token has the form APPLIANCE:CURSOR.
func list[T any](
	ctx context.Context, f *fleet.Fleet, request listRequest, down ifDown,
	page func(context.Context, *fleet.Appliance, api.Paging) (api.Page[T], error),
) ([]T, string, error) {
	maxEntries := int(request.GetMaxEntries())
	if maxEntries < 0 {
		return nil, "", api.Errorf(api.CodeInvalid, "max_entries is %d; give a positive number, or 0 for all",
			maxEntries)
	}
	badToken := api.Errorf(api.CodeBusy, "the starting token is invalid; start the list again")
	appliances := f.All()
	name, cursor, hasCursor := strings.Cut(request.GetStartingToken(), ":")
	if request.GetStartingToken() != "" {
		first := slices.IndexFunc(appliances, func(a *fleet.Appliance) bool { return a.Name == name })
		if first < 0 || !hasCursor {
			return nil, "", badToken
		}
		appliances = appliances[first:]
	}
	var items []T
	skipped := 0
	for len(appliances) > 0 {
		appliance, limit := appliances[0], api.MaxPageSize
		if maxEntries > 0 {
			limit = min(limit, maxEntries-len(items))
		}
		if limit <= 0 {
			return items, appliance.Name + ":" + cursor, nil
		}
		maySkip := down == skipAppliance && cursor == "" && skipped+1 < len(f.All())
		call, cancel := ctx, func() {}
		if maySkip {
			call, cancel = context.WithTimeout(ctx, skipAfter)
		}
		next, err := page(call, appliance, api.Paging{Limit: limit, Cursor: cursor})
		cancel()
		switch {
		case maySkip && ctx.Err() == nil && api.CodeOf(appliance.WrapError(err)) == api.CodeUnavailable:
			appliances, skipped = appliances[1:], skipped+1
		case api.CodeOf(err) == api.CodeInvalid && cursor != "":
			return nil, "", badToken
		case err != nil:
			return nil, "", appliance.WrapError(err)
		case next.NextCursor == "":
			appliances = appliances[1:]
		case next.NextCursor == cursor:
			return nil, "", api.Errorf(api.CodeInternal, "appliance %q: it returned the same page cursor twice",
				appliance.Name)
		}
		items, cursor = append(items, next.Items...), next.NextCursor
	}
	return items, "", nil
}

// listVolumes returns a page of volumes, each under all of its handles. Those entries can exceed max_entries. The
// next token then asks for the same volumes again, with the prefix "N/" to skip the N entries already returned.
func (s *Service) listVolumes(ctx context.Context, request listRequest, down ifDown) ([]listedVolume, string, error) {
	maxEntries, token, skip := int(request.GetMaxEntries()), request.GetStartingToken(), 0
	if prefix, rest, found := strings.Cut(token, "/"); found {
		if count, err := strconv.ParseUint(prefix, 10, 31); err == nil {
			token, skip = rest, int(count)
		}
	}
	request = &csi.ListVolumesRequest{MaxEntries: request.GetMaxEntries(), StartingToken: token}
	page := func(ctx context.Context, a *fleet.Appliance, paging api.Paging) (api.Page[api.Volume], error) {
		return a.Volumes(ctx, api.VolumeFilter{Paging: paging})
	}
	volumes, next, err := list(ctx, s.fleet, request, down, page)
	listed := s.nameHandles.expand(s.fleet.WithoutCopies(volumes))
	listed = listed[min(skip, len(listed)):]
	if maxEntries > 0 && len(listed) > maxEntries {
		listed, next = listed[:maxEntries], strconv.Itoa(skip+maxEntries)+"/"+token
	}
	return listed, next, err
}

// ListVolumes lists the volumes of the appliances that answer, with the nodes that they are published to. The attacher
// only publishes a missing volume again, whereas a failed list would keep it from repairing those of the other
// appliances, such as a promoted volume that lacks a node's grant.
func (s *Service) ListVolumes(ctx context.Context, request *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	volumes, next, err := s.listVolumes(ctx, request, skipAppliance)
	if err != nil {
		return nil, err
	}
	reply := &csi.ListVolumesResponse{NextToken: next}
	for _, volume := range volumes {
		reply.Entries = append(reply.Entries, &csi.ListVolumesResponse_Entry{
			Volume: &csi.Volume{VolumeId: volume.handle, CapacityBytes: volume.SizeBytes},
			Status: &csi.ListVolumesResponse_VolumeStatus{PublishedNodeIds: publishedNodes(volume.Volume)},
		})
	}
	return reply, nil
}

// ControllerGetVolume describes one volume.
func (s *Service) ControllerGetVolume(
	ctx context.Context, request *csi.ControllerGetVolumeRequest,
) (*csi.ControllerGetVolumeResponse, error) {
	_, volume, err := s.volume(ctx, request.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &csi.ControllerGetVolumeResponse{
		Volume: &csi.Volume{VolumeId: request.GetVolumeId(), CapacityBytes: volume.SizeBytes},
		Status: &csi.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: publishedNodes(volume)},
	}, nil
}

// ControllerGetVolumeHealth returns the problems that the appliance reports for a volume.
func (s *Service) ControllerGetVolumeHealth(
	ctx context.Context, request *csi.ControllerGetVolumeHealthRequest,
) (*csi.ControllerGetVolumeHealthResponse, error) {
	_, volume, err := s.volume(ctx, request.GetVolumeId())
	if err != nil {
		return nil, err
	}
	return &csi.ControllerGetVolumeHealthResponse{
		VolumeHealth: &csi.VolumeHealth{VolumeId: request.GetVolumeId(), HealthStatuses: healthProblems(volume)},
	}, nil
}

// ControllerListVolumeHealth lists the volumes that have problems. A page can be empty without being the last.
func (s *Service) ControllerListVolumeHealth(
	ctx context.Context, request *csi.ControllerListVolumeHealthRequest,
) (*csi.ControllerListVolumeHealthResponse, error) {
	volumes, next, err := s.listVolumes(ctx, request, failList) // A volume that is left out would look healthy.
	if err != nil {
		return nil, err
	}
	reply := &csi.ControllerListVolumeHealthResponse{NextToken: next}
	for _, volume := range volumes {
		if found := healthProblems(volume.Volume); len(found) > 0 {
			reply.Entries = append(reply.Entries, &csi.VolumeHealth{VolumeId: volume.handle, HealthStatuses: found})
		}
	}
	return reply, nil
}

func healthProblems(volume api.Volume) []*csi.VolumeHealth_VolumeHealthEntry {
	problem := &csi.VolumeHealth_VolumeHealthEntry{
		Status: csi.VolumeHealthErrorType_INACCESSIBLE, Message: volume.Problem,
	}
	switch {
	case volume.State == api.StateOffline:
		problem.Reason = "PoolOffline"
	case volume.State == api.StateFailed:
		problem.Reason = "CopyFailed"
	case volume.State == api.StateRestoring:
		problem.Reason = "Restoring"
	case volume.Problem != "":
		problem.Status, problem.Reason = csi.VolumeHealthErrorType_DEGRADED, "ApplianceProblem"
	case volume.Type == api.TypeFile && volume.UsedBytes >= volume.SizeBytes:
		problem.Status, problem.Reason = csi.VolumeHealthErrorType_DEGRADED, "VolumeFull"
		problem.Message = "all of its " + api.FormatSize(volume.SizeBytes) + " are used; grow the claim or delete files"
	default:
		return nil
	}
	return []*csi.VolumeHealth_VolumeHealthEntry{problem}
}
