package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/fakelustre"
	"stowage.dev/stowage/test/rig"
)

func TestCSIFindsTheAppliancesAddressAtEachMount(t *testing.T) {
	t.Parallel()
	moved, storage := rig.NewAddress(t), rig.NewAddress(t)
	appliance, guest := rig.Start(t, rig.Options{}), rig.SharedGuest(t, 1)
	cluster := newCSICluster(t, appliance)
	v := cluster.provision(csiClaim("web", "nfs", csiUse("")))
	requireMountFrom := func(cluster *csiCluster, want string) {
		node := cluster.node(guest, "")
		got := guest.Runf(t, "findmnt -no SOURCE %s", cluster.startPod(v, node))
		if !strings.HasPrefix(got, want+":/"+v.VolumeId) {
			t.Errorf("the volume is mounted from %s, not %s", got, want)
		}
		cluster.stopPod(v, node)
	}

	// The volume, the tokens and the CA are those from before the change.
	appliance.Stop()
	appliance.Args = []string{"--advertise", moved, "--nfs", moved + ":2049", "--iscsi", storage + ":3260"}
	appliance.Start()
	requireMountFrom(cluster, moved)

	appliance.Stop()
	appliance.Args = []string{"--nfs", storage + ":2049"}
	appliance.Start()
	requireMountFrom(newCSICluster(t, appliance, "    storageNetwork: "+storage+"/32\n"), storage)
}

func TestCSIGrantFollowsTheNodesAddress(t *testing.T) {
	t.Parallel()
	const changed = "192.0.2.98"
	appliance, address := rig.Start(t, rig.Options{}), rig.NewMachine(t, "csi-node")
	dir := rig.TempDir(t)
	csiRun(t,
		exec.Command("ip", "netns", "exec", "csi-node", rig.Stowage(t), "csi", "--mode", "node", "--node-name", "node1",
			"--endpoint", dir+"/csi.sock", "--appliances",
			csiWrite(t, dir+"/values", appliance.CLI("kubernetes", "connect"))))
	awaitAddress := func(want string) {
		rig.Eventually(t, "the node is registered at "+want, func() bool {
			nodes, err := appliance.Client.Nodes(t.Context(), api.Paging{})
			return err == nil && len(nodes.Items) == 1 && slices.Equal(nodes.Items[0].Addresses, []string{want})
		})
	}
	awaitAddress(address)
	rig.Run(t, "ip", "-n", "csi-node", "addr", "flush", "dev", "eth0")
	rig.Run(t, "ip", "-n", "csi-node", "addr", "add", changed+"/24", "dev", "eth0")
	awaitAddress(changed)
}

// The pool is a stand-in for Lustre. Package node tests the direct mount, against a stand-in too.
func TestCSILustreClass(t *testing.T) {
	t.Parallel()
	lustre := fakelustre.New(t, rig.TempDir(t), fakelustre.Site{Enforced: true})
	appliance := rig.Start(t, rig.OnLustre(t, lustre, "flock"))
	must(t, os.Mkdir(filepath.Join(lustre.Dir, "stowage"), 0o755))
	appliance.CLI("pool", "add", "scratch", filepath.Join(lustre.Dir, "stowage"))
	_, err := appliance.Client.RegisterNode(t.Context(), "node1", api.RegisterNode{Addresses: []string{"198.51.100.1"}})
	must(t, err)
	cluster := newCSICluster(t, appliance)
	claim := csiClaim("data", "lustre", csiUse(""))
	claim.Parameters = map[string]string{"protocol": "lustre", "fsName": "lustre", "mgs": "mgs-0.example.com@tcp",
		"mountPath": "/mnt/lustre"}
	v := cluster.provision(claim)
	volume := appliance.Volume("data")
	if _, err := os.Stat(filepath.Join(lustre.Dir, volume.Lustre.Path)); err != nil ||
		volume.Labels["csi.stowage.dev/mgs"] != "mgs-0.example.com@tcp" ||
		strings.Contains(v.String(), "mgs-0") {
		t.Errorf("the volume is %+v, %v, and its PersistentVolume %v", volume, err, v)
	}

	clone := csiClaim("clone", "lustre", csiUse(""))
	clone.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Volume{
		Volume: &csi.VolumeContentSource_VolumeSource{VolumeId: v.VolumeId},
	}}
	requireCopies := func(want codes.Code) {
		_, snapshotErr := cluster.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{
			Name: "monday", SourceVolumeId: v.VolumeId,
		})
		_, cloneErr := cluster.CreateVolume(t.Context(), clone)
		if status.Code(snapshotErr) != want || status.Code(cloneErr) != want {
			t.Errorf("a snapshot gave %v, and a clone %v; want %s", snapshotErr, cloneErr, want)
		}
	}
	must(t, cluster.attach(v, "node1"))
	requireCopies(codes.FailedPrecondition)
	must(t, cluster.detach(v, "node1"))
	requireCopies(codes.OK)

	claim.Name, claim.Parameters = "gateway", map[string]string{"protocol": "nfs", "fsName": "lustre"}
	cluster.provision(claim)
	if got := appliance.Volume("gateway"); got.Pool != "scratch" || got.NFS == nil {
		t.Errorf("for a node with no client, the volume is %+v", got)
	}
}
