package csi_test

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi"
	"stowage.dev/stowage/server/csi/fleet"
	"stowage.dev/stowage/server/servertest"
)

const (
	mib = 1 << 20

	oneWriter   = spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	manyWriters = spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
)

type parameters = map[string]string

var overNFS = parameters{"protocol": "nfs"}

// plugin is a gRPC client of a driver, as Kubernetes has.
type plugin struct {
	spec.ControllerClient
	spec.GroupControllerClient
	spec.NodeClient
	t *testing.T
}

// connect does what `stowage kubernetes connect` does: it creates one token for each role.
func connect(a *servertest.Appliance) fleet.Endpoint {
	provisioner, _ := a.NewToken("provisioner", api.RoleProvisioner)
	node, _ := a.NewToken("node", api.RoleNode)
	return fleet.Endpoint{Server: a.URL, CA: a.CA, ProvisionerToken: provisioner, NodeToken: node}
}

func only(endpoint fleet.Endpoint) fleet.Config {
	return fleet.Config{Appliances: map[string]fleet.Endpoint{"nas": endpoint}}
}

// newEndpoint returns the URL of a new socket. A path under t.TempDir could be too long for one.
func newEndpoint(t *testing.T) string {
	dir, err := os.MkdirTemp("", "csi")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return "unix://" + filepath.Join(dir, "csi.sock")
}

func startPlugin(t *testing.T, config fleet.Config) plugin {
	t.Helper()
	driver, err := csi.New(csi.Options{
		Mode: csi.ModeAll, Fleet: config, NodeName: "local", RegisterOnDemand: true, Version: "test",
		Log: slog.New(slog.DiscardHandler),
	})
	must(t, err)
	endpoint := newEndpoint(t)
	listener, err := csi.Listen(endpoint)
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- driver.Serve(ctx, listener) }()
	t.Cleanup(func() {
		cancel()
		must(t, <-served)
	})
	return dial(t, endpoint)
}

func dial(t *testing.T, endpoint string) plugin {
	t.Helper()
	conn, err := grpc.NewClient(endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return plugin{spec.NewControllerClient(conn), spec.NewGroupControllerClient(conn), spec.NewNodeClient(conn), t}
}

// startCluster returns a driver in front of one appliance, with which node1 and node2 have registered.
func startCluster(t *testing.T) (plugin, *servertest.Appliance) {
	t.Helper()
	a := servertest.Start(t, "--advertise", "127.0.0.1")
	for _, number := range []string{"1", "2"} {
		_, err := a.Client.RegisterNode(t.Context(), "node"+number,
			api.RegisterNode{IQN: "iqn.2026-01.test:node" + number, Addresses: []string{"192.0.2.1" + number}})
		must(t, err)
	}
	return startPlugin(t, only(connect(a))), a
}

func mounted(mode spec.VolumeCapability_AccessMode_Mode) *spec.VolumeCapability {
	return &spec.VolumeCapability{
		AccessMode: &spec.VolumeCapability_AccessMode{Mode: mode},
		AccessType: &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{}},
	}
}

func claim(name string, given parameters) *spec.CreateVolumeRequest {
	return &spec.CreateVolumeRequest{
		Name: name, Parameters: given,
		CapacityRange:      &spec.CapacityRange{RequiredBytes: 16 * mib},
		VolumeCapabilities: []*spec.VolumeCapability{mounted(oneWriter)},
	}
}

func (p plugin) create(request *spec.CreateVolumeRequest) *spec.Volume {
	p.t.Helper()
	reply, err := p.CreateVolume(p.t.Context(), request)
	must(p.t, err)
	return reply.GetVolume()
}

func (p plugin) publish(volume *spec.Volume, node string, mode spec.VolumeCapability_AccessMode_Mode) error {
	_, err := p.ControllerPublishVolume(p.t.Context(), &spec.ControllerPublishVolumeRequest{
		VolumeId: volume.GetVolumeId(), NodeId: node, VolumeCapability: mounted(mode),
		VolumeContext: volume.GetVolumeContext(),
	})
	return err
}

func (p plugin) unpublish(volume *spec.Volume, node string) error {
	_, err := p.ControllerUnpublishVolume(p.t.Context(), &spec.ControllerUnpublishVolumeRequest{
		VolumeId: volume.GetVolumeId(), NodeId: node,
	})
	return err
}

func (p plugin) delete(volume *spec.Volume) error {
	_, err := p.DeleteVolume(p.t.Context(), &spec.DeleteVolumeRequest{VolumeId: volume.GetVolumeId()})
	return err
}

func stored(t *testing.T, a *servertest.Appliance, volume *spec.Volume) api.Volume {
	t.Helper()
	found, err := a.Client.VolumeWithSecrets(t.Context(), volume.GetVolumeId())
	must(t, err)
	return found
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, code codes.Code, hint string) {
	t.Helper()
	if status.Code(err) != code || !strings.Contains(err.Error(), hint) {
		t.Errorf("got %v; want %s with %q", err, code, hint)
	}
}

// second returns only the error of a call.
func second[T any](_ T, err error) error { return err }
