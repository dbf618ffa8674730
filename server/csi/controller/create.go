package controller

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/fleet"
)

// cloneWait limits how long one call waits for a clone. The copy continues, and the provisioner calls again.
const cloneWait = 30 * time.Second

// createRequest is a validated CreateVolume request.
type createRequest struct {
	class.Parameters

	csiName  string
	protocol class.Protocol
	accesses []class.Access
	capacity *csi.CapacityRange
	source   *csi.VolumeContentSource
}

// CreateVolume creates a volume, or returns the one that an identical call created.
func (s *Service) CreateVolume(
	ctx context.Context, request *csi.CreateVolumeRequest,
) (*csi.CreateVolumeResponse, error) {
	wanted, err := parseCreateRequest(request)
	if err != nil {
		return nil, err
	}
	topology, err := accessibleTopology(wanted.protocol, request.GetAccessibilityRequirements())
	if err != nil {
		return nil, err
	}
	appliance, err := s.fleet.Choose(wanted.Appliance)
	if err != nil {
		return nil, err
	}
	// Look for the volume first: by the time a call is repeated, its source may have been deleted.
	volume, err := appliance.Volume(ctx, fleet.NameFor(wanted.csiName))
	switch {
	case isNotFound(err), err == nil && volume.State == api.StateFailed:
		volume, err = s.create(ctx, appliance, wanted)
	case err == nil:
		err = wanted.matches(volume)
	default:
		err = appliance.WrapError(err)
	}
	if err != nil {
		return nil, err
	}
	if volume, err = awaitClone(ctx, appliance, volume); err != nil {
		return nil, err
	}
	if wanted.ReplicateTo != "" && volume.Replication == nil {
		request := api.CreateReplication{
			Volumes: []string{volume.ID}, Peer: wanted.ReplicateTo, Every: wanted.ReplicateEvery,
		}
		// The volume exists now, so the error must be one after which the provisioner calls again.
		if _, err := appliance.CreateReplication(ctx, request); err != nil {
			return nil, api.Errorf(api.CodeUnavailable, "volume %q is not replicated yet: %v",
				volume.Name, appliance.WrapError(err))
		}
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{
		VolumeId:           volume.ID,
		CapacityBytes:      volume.SizeBytes,
		VolumeContext:      wanted.Attributes(),
		ContentSource:      wanted.source,
		AccessibleTopology: topology,
	}}, nil
}

func parseCreateRequest(request *csi.CreateVolumeRequest) (createRequest, error) {
	r := createRequest{
		csiName: request.GetName(), capacity: request.GetCapacityRange(), source: request.GetVolumeContentSource(),
	}
	err := cmp.Or(class.Require("name", r.csiName), checkRange(r.capacity))
	if err != nil {
		return r, err
	}
	if len(request.GetMutableParameters()) > 0 {
		return r, api.Errorf(api.CodeInvalid,
			"the driver has no mutable parameters; remove the claim's volumeAttributesClassName")
	}
	if r.accesses, err = parseAccesses(request.GetVolumeCapabilities()); err != nil {
		return r, err
	}
	if r.Parameters, err = class.Parse(request.GetParameters()); err != nil {
		return r, err
	}
	r.protocol = r.NewProtocol()
	return r, checkAccesses(r.accesses, r.protocol)
}

func (s *Service) create(ctx context.Context, appliance *fleet.Appliance, r createRequest) (api.Volume, error) {
	request := api.CreateVolume{
		Type:       r.protocol.Type(),
		Pool:       r.Pool,
		Protocols:  []api.Protocol{r.protocol.Gateway()},
		CHAP:       r.protocol == class.ISCSI && r.CHAP,
		Cache:      r.Cache,
		IOLimits:   r.IOLimits,
		SMBEncrypt: r.Encrypt,
	}
	request.Name, request.Labels = nameAndLabels(r.csiName)
	for key, value := range map[string]string{
		api.LabelClaimName: r.ClaimName, api.LabelClaimNamespace: r.ClaimNamespace, class.LabelMGS: r.MGS,
		api.LabelSchedule: r.Schedule,
	} {
		if value != "" {
			request.Labels[key] = value
		}
	}
	if err := cmp.Or(checkSchedule(ctx, appliance, r.Schedule), checkPeer(ctx, appliance, r.ReplicateTo)); err != nil {
		return api.Volume{}, err
	}
	if r.Stripes != (api.Stripes{}) {
		request.Stripes = &r.Stripes
	}
	if r.Pool != "" || wantsLustre(r.Parameters) {
		pool, err := choosePool(ctx, appliance, r.Parameters)
		if err != nil {
			return api.Volume{}, err
		}
		request.Pool = pool.Name
	}
	minBytes, defaultBytes := minSize(r.protocol, r.accesses), int64(defaultSizeBytes)
	if r.source != nil {
		source, err := s.findSource(ctx, appliance, r)
		if err != nil {
			return api.Volume{}, err
		}
		request.From, minBytes, defaultBytes = source.reference, source.sizeBytes, source.sizeBytes
	}
	var err error
	if request.SizeBytes, err = chooseSize(r.capacity, minBytes, defaultBytes); err != nil {
		return api.Volume{}, err
	}
	volume, err := appliance.CreateVolume(ctx, request)
	return volume, appliance.WrapError(err)
}

// checkSchedule refuses a class whose schedule does not exist, since its volumes would be unprotected unnoticed.
func checkSchedule(ctx context.Context, appliance *fleet.Appliance, name string) error {
	if name == "" {
		return nil
	}
	_, err := appliance.Schedule(ctx, name)
	if isNotFound(err) {
		err = api.Errorf(api.CodeInvalid, "parameter schedule is %q, and there is no such schedule; create it with "+
			"`stowage schedule create %s --every 1h --selector %s=%s`", name, name, api.LabelSchedule, name)
	}
	return appliance.WrapError(err)
}

// checkPeer refuses a class whose peer does not exist, before a volume is created.
func checkPeer(ctx context.Context, appliance *fleet.Appliance, name string) error {
	if name == "" {
		return nil
	}
	_, err := appliance.Peer(ctx, name)
	if isNotFound(err) {
		err = api.Errorf(api.CodeInvalid, "parameter replicateTo is %q, and there is no such peer; add it with "+
			"`stowage peer add`", name)
	}
	return appliance.WrapError(err)
}

// source is the volume or snapshot that a clone is copied from.
type source struct {
	reference string
	sizeBytes int64
}

func (s *Service) findSource(ctx context.Context, target *fleet.Appliance, r createRequest) (source, error) {
	var (
		home  *fleet.Appliance
		kind  api.VolumeType
		found source
		err   error
	)
	if asked := r.source.GetSnapshot(); asked != nil {
		var snapshot api.Snapshot
		home, snapshot, err = s.fleet.Snapshot(ctx, asked.GetSnapshotId())
		kind, found = snapshot.Type, source{snapshot.VolumeID + "@" + snapshot.ID, snapshot.SizeBytes}
	} else {
		var volume api.Volume
		home, volume, err = s.volume(ctx, r.source.GetVolume().GetVolumeId())
		kind, found = volume.Type, source{volume.ID, volume.SizeBytes}
	}
	switch {
	case err != nil:
		return found, err
	case home != target:
		return found, api.Errorf(api.CodeInvalid,
			"the source is on appliance %q and the class is for %q; use a class with appliance: %[1]s",
			home.Name, target.Name)
	case kind != r.protocol.Type():
		return found, api.Errorf(api.CodeInvalid,
			"the source is a %s volume, and protocol %s needs a %s volume; use a class like the source's",
			kind, r.protocol, r.protocol.Type())
	}
	return found, nil
}

// matches returns an error that lists how an existing volume of the same name differs from the request.
func (r createRequest) matches(volume api.Volume) error {
	var differences []string
	differs := func(does bool, what string) {
		if does {
			differences = append(differences, what)
		}
	}
	_, protocolErr := r.ProtocolFor(volume)
	differs(volume.Type != r.protocol.Type() || protocolErr != nil, "protocol")
	differs(!inRange(volume.SizeBytes, r.capacity), fmt.Sprintf("size (%s)", api.FormatSize(volume.SizeBytes)))
	differs(r.Pool != "" && r.Pool != volume.Pool, fmt.Sprintf("pool (%s)", volume.Pool))
	// A clone keeps its source's CHAP and encryption, whatever its class says.
	mismatch := func(wanted, actual bool) bool { return wanted != actual && (wanted || volume.Source == nil) }
	differs(volume.ISCSI != nil && mismatch(r.CHAP, volume.ISCSI.CHAP != nil), "chap")
	differs(r.Cache != "" && r.Cache != volume.CacheMode(), "cache")
	differs(volume.SMB != nil && mismatch(r.Encrypt, volume.SMB.Encrypt), "encrypt")
	differs(!sameSource(r.source, volume.Source), "source")
	if len(differences) == 0 {
		return nil
	}
	return api.Errorf(api.CodeAlreadyExists, "volume %q exists with another %s; use another name",
		volume.Name, strings.Join(differences, ", "))
}

func sameSource(asked *csi.VolumeContentSource, has *api.Source) bool {
	switch handle := asked.GetVolume().GetVolumeId(); {
	case asked == nil || has == nil:
		return asked == nil && has == nil
	case asked.GetSnapshot() != nil:
		return asked.GetSnapshot().GetSnapshotId() == has.SnapshotID
	default:
		// A static source may be given by its name, which the clone does not record.
		return has.SnapshotID == "" && (handle == has.VolumeID || !api.IsID(handle))
	}
}

func awaitClone(ctx context.Context, appliance *fleet.Appliance, volume api.Volume) (api.Volume, error) {
	ctx, cancel := context.WithTimeout(ctx, cloneWait)
	defer cancel()
	var progress api.Progress
	volume, err := appliance.WaitForVolume(ctx, volume, func(p api.Progress) { progress = p })
	switch {
	case err != nil && ctx.Err() != nil:
		return volume, api.Errorf(api.CodeBusy, "volume %q is still being copied (%s of %s)",
			volume.Name, api.FormatSize(progress.DoneBytes), api.FormatSize(progress.TotalBytes))
	case err != nil:
		return volume, appliance.WrapError(err)
	case volume.State == api.StateDeleting:
		return volume, api.Errorf(api.CodeBusy, "an earlier volume %q is being deleted; repeat the call", volume.Name)
	}
	return volume, nil
}

// accessibleTopology returns the nodes that can use a volume, or nil for all.
func accessibleTopology(protocol class.Protocol, asked *csi.TopologyRequirement) ([]*csi.Topology, error) {
	// Any node can reach the appliance. Returning the request's list would exclude the nodes that join later.
	if protocol != class.Lustre {
		return nil, nil
	}
	allowed := asked.GetRequisite()
	if len(allowed) == 0 {
		allowed = []*csi.Topology{{}}
	}
	var accessible []*csi.Topology
	for _, topology := range slices.DeleteFunc(slices.Clone(allowed), lacksLustre) {
		segments := map[string]string{class.TopologyLustre: "true"}
		maps.Copy(segments, topology.GetSegments())
		accessible = append(accessible, &csi.Topology{Segments: segments})
	}
	if len(accessible) == 0 {
		return nil, api.Errorf(api.CodeNoSpace,
			"none of the allowed nodes has the Lustre client; install it, or use the pool with protocol: nfs")
	}
	return accessible, nil
}

func lacksLustre(topology *csi.Topology) bool {
	has, known := topology.GetSegments()[class.TopologyLustre]
	return known && has != "true"
}

// DeleteVolume moves a volume to its pool's trash.
func (s *Service) DeleteVolume(
	ctx context.Context, request *csi.DeleteVolumeRequest,
) (*csi.DeleteVolumeResponse, error) {
	appliance, volume, err := s.volume(ctx, request.GetVolumeId())
	if err != nil {
		return &csi.DeleteVolumeResponse{}, ignoreNotFound(err)
	}
	// The appliance refuses to delete a volume with connected clients, but it cannot see a direct Lustre mount.
	if nodes := publishedNodes(volume); len(nodes) > 0 {
		return nil, api.Errorf(api.CodeInUse, "volume %q is still published to %s; unpublish it first",
			volume.Name, strings.Join(nodes, ", "))
	}
	s.nameHandles.forget(volume.ID)
	return &csi.DeleteVolumeResponse{}, ignoreNotFound(appliance.WrapError(appliance.DeleteVolume(ctx, volume.ID)))
}
