package csi_test

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi"
	"stowage.dev/stowage/server/csi/fleet"
	"stowage.dev/stowage/server/servertest"
)

func TestSeveralAppliances(t *testing.T) {
	t.Parallel()
	east, west := servertest.Start(t), servertest.Start(t)
	p := startPlugin(t, fleet.Config{
		Appliances: map[string]fleet.Endpoint{"east": connect(east), "west": connect(west)},
	})
	refused(t, second(p.CreateVolume(t.Context(), claim("a", nil))), codes.InvalidArgument, "east, west")
	volumes := map[string]*spec.Volume{}
	var ids []string
	for _, appliance := range []string{"east", "west"} {
		for _, name := range []string{appliance, "twin", "z"} {
			volumes[name] = p.create(claim(name, parameters{"appliance": appliance}))
			ids = append(ids, volumes[name].GetVolumeId())
		}
	}
	get := func(handle string) error {
		return second(p.ControllerGetVolume(t.Context(), &spec.ControllerGetVolumeRequest{VolumeId: handle}))
	}
	must(t, get("west"))
	refused(t, get("twin"), codes.FailedPrecondition, "give the ID")
	clone := claim("clone", parameters{"appliance": "east"})
	clone.VolumeContentSource = &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Volume{
		Volume: &spec.VolumeContentSource_VolumeSource{VolumeId: volumes["west"].GetVolumeId()},
	}}
	refused(t, second(p.CreateVolume(t.Context(), clone)), codes.InvalidArgument, "appliance: west")

	slices.Sort(ids)
	for pageSize := range int32(8) {
		var listed []string
		for token, pages := "", 0; pages == 0 || (token != "" && pages < 10); pages++ {
			page, err := p.ListVolumes(t.Context(), &spec.ListVolumesRequest{
				MaxEntries: pageSize, StartingToken: token,
			})
			must(t, err)
			if pageSize > 0 && len(page.GetEntries()) > int(pageSize) {
				t.Errorf("a page of %d has %d entries", pageSize, len(page.GetEntries()))
			}
			for _, entry := range page.GetEntries() {
				listed = append(listed, entry.GetVolume().GetVolumeId())
			}
			token = page.GetNextToken()
		}
		if slices.Sort(listed); !slices.Equal(listed, ids) {
			t.Errorf("pages of %d list %v, not %v", pageSize, listed, ids)
		}
	}
	refused(t, second(p.ListVolumes(t.Context(), &spec.ListVolumesRequest{StartingToken: "east:?"})), codes.Aborted,
		"token")

	// An unreachable appliance never counts as "deleted" or "fenced", and does not block the others' volumes.
	west.Stop()
	refused(t, p.delete(volumes["west"]), codes.Unavailable, `"west" did not answer`)
	refused(t, p.unpublish(volumes["west"], "node1"), codes.Unavailable, `"west" did not answer`)
	refused(t, get("east"), codes.Unavailable, `"west" did not answer`)
	must(t, p.delete(volumes["east"]))
	must(t, second(p.NodeGetInfo(t.Context(), &spec.NodeGetInfoRequest{})))
}

func TestRevokedTokenIsNoProofOfAbsence(t *testing.T) {
	t.Parallel()
	p, a := startCluster(t)
	volume := p.create(claim("db", nil))
	must(t, a.Client.RevokeToken(t.Context(), "provisioner"))
	refused(t, p.delete(volume), codes.Unauthenticated, `appliance "nas"`)
}

// registered makes the plugin register its node, and returns the addresses that the appliance recorded.
func registered(t *testing.T, a *servertest.Appliance, endpoint fleet.Endpoint) []string {
	t.Helper()
	must(t, second(startPlugin(t, only(endpoint)).NodeGetInfo(t.Context(), &spec.NodeGetInfoRequest{})))
	nodes, err := a.Client.Nodes(t.Context(), api.Paging{})
	must(t, err)
	if index := slices.IndexFunc(nodes.Items, func(node api.Node) bool { return node.Name == "local" }); index >= 0 {
		return nodes.Items[index].Addresses
	}
	return nil
}

func TestStorageNetworkThatTheApplianceLacksIsRefused(t *testing.T) {
	t.Parallel()
	a := servertest.Start(t, "--advertise", "127.0.0.1")
	endpoint := connect(a)
	endpoint.StorageNetwork = "198.51.100.0/24"
	if got := registered(t, a, endpoint); got != nil {
		t.Errorf("the node registered %v", got)
	}
	endpoint.StorageNetwork = "127.0.0.0/8"
	if got := registered(t, a, endpoint); !slices.Equal(got, []string{"127.0.0.1"}) {
		t.Errorf("the node registered %v", got)
	}
}

func TestApplianceServesTheEndpointItself(t *testing.T) {
	t.Parallel()
	endpoint := newEndpoint(t)
	a := servertest.Start(t, "--csi", endpoint, "--advertise", "127.0.0.1")
	must(t, csi.Probe(t.Context(), endpoint))
	p := dial(t, endpoint)
	volume := p.create(claim("web", parameters{"protocol": "nfs"})) // A disk would need this machine's open-iscsi.
	if nodes, err := a.Client.Nodes(t.Context(), api.Paging{}); err != nil || len(nodes.Items) > 0 {
		t.Errorf("with no kubelet, the nodes are %v, %v", nodes.Items, err)
	}
	info, err := p.NodeGetInfo(t.Context(), &spec.NodeGetInfoRequest{})
	must(t, err)
	must(t, p.publish(volume, info.GetNodeId(), oneWriter))
	a.Stop()
	if csi.Probe(t.Context(), endpoint) == nil {
		t.Error("the endpoint still answers after the appliance has stopped")
	}
}

func TestListenReplacesOnlyADeadSocket(t *testing.T) {
	t.Parallel()
	endpoint := newEndpoint(t)
	path := strings.TrimPrefix(endpoint, "unix://")
	first, err := csi.Listen(endpoint)
	must(t, err)
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	must(t, os.WriteFile(path+".txt", nil, 0o600))
	for hint, bad := range map[string]string{
		"another program": endpoint, "not a socket": endpoint + ".txt", "unix:///csi/csi.sock": "tcp://127.0.0.1:1",
		"longer": fmt.Sprintf("/%0200d", 0),
	} {
		if _, err := csi.Listen(bad); err == nil || !strings.Contains(err.Error(), hint) {
			t.Errorf("%.40s gave %v; want %q", bad, err, hint)
		}
	}
	first.(*net.UnixListener).SetUnlinkOnClose(false)
	must(t, first.Close())
	again, err := csi.Listen(path)
	must(t, err)
	must(t, again.Close())
}
