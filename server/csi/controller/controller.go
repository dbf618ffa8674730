// Package controller implements the CSI controller service. It translates each call into calls of an appliance's API.
//
// It stores nothing. It returns the errors of package api, which package csi translates into gRPC codes.
package controller

import (
	"context"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/fleet"
)

// Service implements [csi.ControllerServer].
type Service struct {
	csi.UnimplementedControllerServer

	fleet       *fleet.Fleet
	nameHandles *nameHandles
}

// New returns the controller of the given appliances.
func New(appliances *fleet.Fleet) *Service {
	return &Service{fleet: appliances, nameHandles: newNameHandles()}
}

// ControllerGetCapabilities lists the controller service's capabilities.
func (s *Service) ControllerGetCapabilities(
	context.Context, *csi.ControllerGetCapabilitiesRequest,
) (*csi.ControllerGetCapabilitiesResponse, error) {
	reply := &csi.ControllerGetCapabilitiesResponse{}
	for _, rpc := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
		csi.ControllerServiceCapability_RPC_PUBLISH_READONLY,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES,
		csi.ControllerServiceCapability_RPC_GET_VOLUME,
		csi.ControllerServiceCapability_RPC_GET_CAPACITY,
		csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		csi.ControllerServiceCapability_RPC_CLONE_VOLUME,
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_LIST_SNAPSHOTS,
		csi.ControllerServiceCapability_RPC_GET_SNAPSHOT,
		csi.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH,
		csi.ControllerServiceCapability_RPC_LIST_VOLUME_HEALTH,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: rpc}},
		})
	}
	return reply, nil
}

// volume finds the volume that a request names.
func (s *Service) volume(ctx context.Context, handle string) (*fleet.Appliance, api.Volume, error) {
	if err := class.Require("volume ID", handle); err != nil {
		return nil, api.Volume{}, err
	}
	return s.fleet.Volume(ctx, handle)
}

// publishedNodes returns the names of the nodes that have a grant for volume.
func publishedNodes(volume api.Volume) []string {
	var nodes []string
	for _, grant := range volume.Grants {
		if node, ok := strings.CutPrefix(grant.Who, api.NodePrefix); ok {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// parseAccesses parses a request's capabilities. There must be at least one.
func parseAccesses(capabilities []*csi.VolumeCapability) ([]class.Access, error) {
	if len(capabilities) == 0 {
		return nil, api.Errorf(api.CodeInvalid, "the request has no volume capabilities")
	}
	accesses := make([]class.Access, len(capabilities))
	for i, capability := range capabilities {
		var err error
		if accesses[i], err = class.ParseAccess(capability); err != nil {
			return nil, err
		}
	}
	return accesses, nil
}

func checkAccesses(accesses []class.Access, protocol class.Protocol) error {
	for _, access := range accesses {
		if err := access.Check(protocol); err != nil {
			return err
		}
	}
	return nil
}

// nameAndLabels returns the appliance's name for csiName. If that name is a hash, a label records the original.
func nameAndLabels(csiName string) (string, map[string]string) {
	name, labels := fleet.NameFor(csiName), map[string]string{}
	if name != csiName {
		labels[api.LabelCSIName] = csiName
	}
	return name, labels
}

func isNotFound(err error) bool { return api.CodeOf(err) == api.CodeNotFound }

// ignoreNotFound returns nil for a "not found" error, and any other error unchanged.
func ignoreNotFound(err error) error {
	if isNotFound(err) {
		return nil
	}
	return err
}
