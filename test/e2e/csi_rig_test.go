package e2e

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

// These helpers make the calls of the sidecars and the kubelet, in their order.

const csiClaimBytes = 64 << 20

var csiPlugins, csiClusters atomic.Int32

// csiCluster is a CSI controller on the host, connected to an appliance by `stowage kubernetes connect`.
type csiCluster struct {
	csi.ControllerClient
	t         *testing.T
	appliance *rig.Appliance
	values    string
}

// newCSICluster starts a controller. Any more lines are added to the appliance's entry in the values.
func newCSICluster(t *testing.T, appliance *rig.Appliance, more ...string) *csiCluster {
	t.Helper()
	values := appliance.CLI("kubernetes", "connect", "--cluster", fmt.Sprint("c", csiClusters.Add(1)))
	return startCSICluster(t, appliance, values+strings.Join(more, ""))
}

func startCSICluster(t *testing.T, appliance *rig.Appliance, values string) *csiCluster {
	t.Helper()
	c := &csiCluster{t: t, appliance: appliance, values: values}
	dir := rig.TempDir(t)
	endpoint := "unix://" + dir + "/csi.sock"
	csiRun(t, exec.Command(appliance.Program(), "csi", "--mode", "controller", "--endpoint", endpoint,
		"--appliances", csiWrite(t, dir+"/values", c.values)))
	c.ControllerClient = csi.NewControllerClient(csiDial(t, endpoint))
	return c
}

func csiWrite(t *testing.T, path, text string) string {
	t.Helper()
	must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o600)))
	return path
}

// csiRun runs a program until the test ends, and shows its output if the test fails.
func csiRun(t *testing.T, command *exec.Cmd) {
	t.Helper()
	log, err := os.CreateTemp(rig.TempDir(t), "")
	must(t, err)
	defer log.Close()
	command.Stdout, command.Stderr = log, log
	must(t, command.Start())
	t.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
		csiShowLog(t, log.Name())
	})
}

func csiShowLog(t *testing.T, path string) {
	if text, _ := os.ReadFile(path); t.Failed() {
		t.Logf("a log ends:\n%s", text[max(0, len(text)-4096):])
	}
}

// csiDial connects to a plugin that may still be starting. The connection retries calls that return Aborted.
func csiDial(t *testing.T, target string) *grpc.ClientConn {
	t.Helper()
	retry := func(
		ctx context.Context, method string, request, reply any, conn *grpc.ClientConn,
		invoke grpc.UnaryInvoker, _ ...grpc.CallOption,
	) error {
		ctx, cancel := context.WithTimeout(ctx, rig.Patience)
		defer cancel()
		for {
			err := invoke(ctx, method, request, reply, conn, grpc.WaitForReady(true))
			if status.Code(err) != codes.Aborted {
				return err
			}
		}
	}
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithUnaryInterceptor(retry))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// csiNode is a node plugin in a guest. socat forwards its socket to the host.
type csiNode struct {
	csi.NodeClient
	*rig.Guest
	t       *testing.T
	dir     string // The kubelet's directory.
	job     string // Its files under /job.
	port    int
	wrapper string
	program string
}

// csiInPod hides the host's iscsiadm and its files from the plugin, as the container image does. The new mount
// namespace keeps every mount of the guest busy, so do not use it on a shared guest.
const csiInPod = `unshare --mount --propagation unchanged sh -c '
	mount --bind /dev/null "$(command -v iscsiadm)" && mount -t tmpfs image /etc/iscsi && exec "$@" --in-pod' pod`

func (c *csiCluster) node(guest *rig.Guest, wrapper string) *csiNode {
	t := c.t
	t.Helper()
	need.Program(t, "socat", "mkfs.ext4", "mkfs.xfs")
	port := 7100 + int(csiPlugins.Add(1))
	n := &csiNode{
		Guest: guest, t: t, dir: fmt.Sprintf("/run/kubelet%d", port), job: fmt.Sprintf("csi%d", port), port: port,
		wrapper: wrapper, program: c.appliance.Program(),
	}
	csiWrite(t, filepath.Join(guest.Job, n.job, "values"), c.values)
	t.Cleanup(func() {
		_, _ = guest.Try(fmt.Sprintf("cd /job/%s; kill $(cat plugin.pid socat.pid); umount --lazy %s", n.job, n.dir))
		csiShowLog(t, filepath.Join(guest.Job, n.job, "log"))
	})
	guest.Runf(t, `mount --mkdir -t tmpfs --make-shared kubelet %[1]s
		socat TCP-LISTEN:%[2]d,fork,reuseaddr UNIX-CONNECT:%[1]s/csi.sock &>/dev/null &
		echo $! >/job/%[3]s/socat.pid`, n.dir, port, n.job)
	n.start()
	if c.appliance.SMB {
		c.warmUpSMB(n)
	}
	return n
}

// warmUpSMB retries a first SMB mount, as the kubelet would. A guest loads its ciphers during the first negotiation,
// and in emulation that can take so long that the mount times out.
func (c *csiCluster) warmUpSMB(n *csiNode) {
	c.t.Helper()
	n.Run(c.t, "modprobe -a cifs sha512 cmac ccm gcm ctr ghash ecb")
	claim := csiClaim("warm-up", "smb", csiUse(""))
	claim.Parameters["encrypt"] = "true"
	v := c.provision(claim)
	must(c.t, c.attach(v, n.Name))
	rig.Eventually(c.t, "a first SMB mount succeeds", func() bool {
		err := n.stage(v)
		if err != nil {
			c.t.Log(err)
		}
		return err == nil
	})
	c.stopPod(v, n)
}

func (n *csiNode) start() {
	n.t.Helper()
	n.Runf(n.t, `job=/job/%s; socket=%s/csi.sock
		%s %s csi --mode all --endpoint unix://$socket --appliances $job/values &>>$job/log & echo $! >$job/plugin.pid
		until socat /dev/null UNIX-CONNECT:$socket 2>/dev/null; do kill -0 $!; sleep 1; done`,
		n.job, n.dir, n.wrapper, n.program)
	n.NodeClient = csi.NewNodeClient(csiDial(n.t, net.JoinHostPort(n.Address, strconv.Itoa(n.port))))
	_, err := n.NodeGetInfo(n.t.Context(), &csi.NodeGetInfoRequest{})
	must(n.t, err)
}

func (n *csiNode) kill() {
	n.t.Helper()
	n.Runf(n.t, `pid=$(cat /job/%s/plugin.pid); kill -9 $pid
		while socat /dev/null UNIX-CONNECT:%s/csi.sock 2>/dev/null; do sleep 0.5; done`, n.job, n.dir)
}

// csiVolume is a PersistentVolume.
type csiVolume struct {
	*csi.Volume
	capability *csi.VolumeCapability
	published  map[string]string // The context of its last publish.
}

// csiUse is a ReadWriteOnce use of a filesystem, or of the raw disk if fsType is "raw".
func csiUse(fsType string, options ...string) *csi.VolumeCapability {
	capability := &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER},
		AccessType: &csi.VolumeCapability_Mount{
			Mount: &csi.VolumeCapability_MountVolume{FsType: fsType, MountFlags: options},
		},
	}
	if fsType == "raw" {
		capability.AccessType = &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}
	}
	return capability
}

func csiClaim(name, protocol string, capability *csi.VolumeCapability) *csi.CreateVolumeRequest {
	return &csi.CreateVolumeRequest{
		Name: name, Parameters: map[string]string{"protocol": protocol},
		CapacityRange:      &csi.CapacityRange{RequiredBytes: csiClaimBytes},
		VolumeCapabilities: []*csi.VolumeCapability{capability},
	}
}

func (c *csiCluster) provision(claim *csi.CreateVolumeRequest) *csiVolume {
	c.t.Helper()
	reply, err := c.CreateVolume(c.t.Context(), claim)
	must(c.t, err)
	return &csiVolume{Volume: reply.GetVolume(), capability: claim.GetVolumeCapabilities()[0]}
}

func (c *csiCluster) attach(v *csiVolume, node string) error {
	reply, err := c.ControllerPublishVolume(c.t.Context(), &csi.ControllerPublishVolumeRequest{
		VolumeId: v.VolumeId, NodeId: node, VolumeCapability: v.capability, VolumeContext: v.VolumeContext,
	})
	if err == nil {
		v.published = reply.GetPublishContext()
	}
	return err
}

func (c *csiCluster) detach(v *csiVolume, node string) error {
	_, err := c.ControllerUnpublishVolume(c.t.Context(), &csi.ControllerUnpublishVolumeRequest{
		VolumeId: v.VolumeId, NodeId: node,
	})
	return err
}

// startPod attaches, stages and publishes a volume, and returns its path in the pod named "pod".
func (c *csiCluster) startPod(v *csiVolume, n *csiNode) string {
	c.t.Helper()
	must(c.t, c.attach(v, n.Name))
	must(c.t, n.stage(v))
	must(c.t, n.publish(v, "pod", false))
	return n.target(v, "pod")
}

func (c *csiCluster) stopPod(v *csiVolume, n *csiNode) {
	c.t.Helper()
	must(c.t, errors.Join(n.unpublish(v, "pod"), n.unstage(v), c.detach(v, n.Name)))
}

func (n *csiNode) staging(v *csiVolume) string { return n.dir + "/staging/" + v.VolumeId }

func (n *csiNode) target(v *csiVolume, pod string) string {
	return n.dir + "/pods/" + pod + "/" + v.VolumeId
}

func (n *csiNode) stage(v *csiVolume) error {
	_, err := n.NodeStageVolume(n.t.Context(), &csi.NodeStageVolumeRequest{
		VolumeId: v.VolumeId, StagingTargetPath: n.staging(v), VolumeCapability: v.capability,
		VolumeContext: v.VolumeContext, PublishContext: v.published,
	})
	return err
}

func (n *csiNode) publish(v *csiVolume, pod string, readOnly bool) error {
	_, err := n.NodePublishVolume(n.t.Context(), &csi.NodePublishVolumeRequest{
		VolumeId: v.VolumeId, StagingTargetPath: n.staging(v), TargetPath: n.target(v, pod), Readonly: readOnly,
		VolumeCapability: v.capability, VolumeContext: v.VolumeContext, PublishContext: v.published,
	})
	return err
}

func (n *csiNode) unpublish(v *csiVolume, pod string) error {
	_, err := n.NodeUnpublishVolume(n.t.Context(), &csi.NodeUnpublishVolumeRequest{
		VolumeId: v.VolumeId, TargetPath: n.target(v, pod),
	})
	return err
}

func (n *csiNode) unstage(v *csiVolume) error {
	_, err := n.NodeUnstageVolume(n.t.Context(), &csi.NodeUnstageVolumeRequest{
		VolumeId: v.VolumeId, StagingTargetPath: n.staging(v),
	})
	return err
}

// requireGone requires that the node has no mount, file, session or record of a volume.
func (n *csiNode) requireGone(v *csiVolume) {
	n.t.Helper()
	left := n.Runf(n.t,
		`grep -h -e %s -e %s /proc/self/mountinfo /sys/class/iscsi_session/*/targetname 2>/dev/null || true
		ls -d /etc/iscsi/nodes/*%[1]s %[2]s/* 2>/dev/null || true`, v.published["id"], n.staging(v))
	if left != "" {
		n.t.Errorf("of volume %s, the node still has\n%s", v.VolumeId, left)
	}
}

// healthProblems returns the reasons of the health problems that the node reports for a volume.
func (n *csiNode) healthProblems(v *csiVolume) (reasons string) {
	n.t.Helper()
	reply, err := n.NodeGetVolumeHealth(n.t.Context(), &csi.NodeGetVolumeHealthRequest{
		VolumeId: v.VolumeId, StagingTargetPath: n.staging(v),
	})
	must(n.t, err)
	for _, problem := range reply.GetVolumeHealth().GetHealthStatuses() {
		reasons += problem.GetReason()
	}
	return reasons
}
