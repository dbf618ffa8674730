// Package node implements the CSI node service. It mounts the volumes that are published to this node.
//
// Staging logs in and mounts a volume, once per node. Publishing bind-mounts the staged volume into a pod. The
// service keeps no state about volumes, and can undo both steps while the appliance is unreachable. It returns the
// errors of package api, which package csi translates into gRPC codes.
package node

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/fleet"
	"stowage.dev/stowage/server/csi/host"
	"stowage.dev/stowage/server/csi/initiator"
)

// maxLabelBytes is the length of the longest value that a Kubernetes label can have.
const maxLabelBytes = 63

// Service implements [csi.NodeServer].
type Service struct {
	csi.UnimplementedNodeServer

	name          string
	fleet         *fleet.Fleet
	log           *slog.Logger
	registrations map[*fleet.Appliance]*registration
	iscsi         initiator.Initiator
	lustre        *lustreClient
}

// New returns the service of the node that Kubernetes calls name.
func New(name string, machine host.Machine, appliances *fleet.Fleet, log *slog.Logger) *Service {
	s := &Service{
		name: name, fleet: appliances, log: log, registrations: map[*fleet.Appliance]*registration{},
		iscsi: initiator.Initiator{Machine: machine, Log: log}, lustre: newLustreClient(machine.Root(), log),
	}
	for _, appliance := range appliances.All() {
		s.registrations[appliance] = &registration{
			node: name, appliance: appliance, initiatorName: s.iscsi.Name,
			log: log.With("node", name, "appliance", appliance.Name),
		}
	}
	return s
}

// MaintainISCSI keeps the node's iSCSI sessions and node records in order until ctx ends.
func (s *Service) MaintainISCSI(ctx context.Context) { s.iscsi.Maintain(ctx) }

// NodeGetCapabilities lists the node service's capabilities. VOLUME_MOUNT_GROUP makes the kubelet leave fsGroup to
// the driver. The kubelet itself would change the group and mode of every file in a file volume.
func (s *Service) NodeGetCapabilities(
	context.Context, *csi.NodeGetCapabilitiesRequest,
) (*csi.NodeGetCapabilitiesResponse, error) {
	reply := &csi.NodeGetCapabilitiesResponse{}
	for _, rpc := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		csi.NodeServiceCapability_RPC_GET_VOLUME_HEALTH,
		csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP,
	} {
		reply.Capabilities = append(reply.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: rpc}},
		})
	}
	return reply, nil
}

// NodeGetInfo returns the node's ID and topology, and registers the node with the appliances. An unreachable
// appliance is not an error: the kubelet would deregister the plugin, and could then no longer unmount.
func (s *Service) NodeGetInfo(ctx context.Context, _ *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	s.Register(ctx)
	return &csi.NodeGetInfoResponse{
		NodeId: s.name,
		AccessibleTopology: &csi.Topology{Segments: map[string]string{
			class.TopologyNode:   labelValue(s.name),
			class.TopologyLustre: strconv.FormatBool(s.lustre.installed()),
		}},
	}, nil
}

// labelValue shortens a node name that is too long for a label, and adds a hash to keep it unique.
func labelValue(name string) string {
	if len(name) <= maxLabelBytes {
		return name
	}
	sum := sha256.Sum256([]byte(name))
	suffix := fmt.Sprintf("-%x", sum[:6])
	return strings.TrimRight(name[:maxLabelBytes-len(suffix)], ".-") + suffix
}
