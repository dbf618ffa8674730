package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

// csiWriter appends numbered lines to a file, and records on the host each line that was synced.
type csiWriter struct {
	node  *csiNode
	noted string
}

func (n *csiNode) startWriter(dir string) csiWriter {
	n.t.Helper()
	n.Runf(n.t, `(for ((i = 1; ; i++)); do
			echo $i >>%s/numbers; sync %[1]s/numbers; echo $i >>/job/%s/synced; sleep 0.5
		done) &>>/job/%[2]s/log &
		echo $! >/job/%[2]s/writer.pid`, dir, n.job)
	w := csiWriter{n, filepath.Join(n.Job, n.job, "synced")}
	w.awaitProgress()
	return w
}

func (w csiWriter) synced() int {
	text, _ := os.ReadFile(w.noted)
	return strings.Count(string(text), "\n")
}

func (w csiWriter) awaitProgress() {
	w.node.t.Helper()
	before := w.synced()
	rig.Eventually(w.node.t, "the writer makes progress", func() bool { return w.synced() > before+2 })
}

func (w csiWriter) stop() { w.node.Runf(w.node.t, "kill $(cat /job/%s/writer.pid)", w.node.job) }

// requireComplete checks that text counts up from 1 without a gap, and includes every number that was synced.
func (w csiWriter) requireComplete(text string) {
	numbers := strings.Fields(text)
	for i := range max(len(numbers), w.synced()) {
		if i >= len(numbers) || numbers[i] != strconv.Itoa(i+1) {
			w.node.t.Fatalf("%d numbers were synced, and the file holds %v", w.synced(), numbers)
		}
	}
}

func TestCSIFailover(t *testing.T) {
	t.Parallel()
	appliance := rig.Start(t, rig.Options{})
	cluster := newCSICluster(t, appliance)
	// As on Talos, the first node's iscsid has a namespace and files of its own, with no shell.
	guest := rig.NewGuest(t)
	guest.Run(t, `kill $(cat /run/iscsid.pid); while pidof iscsid >/dev/null; do sleep 0.5; done
		unshare --mount sh -ec 'mount -t tmpfs own /etc/iscsi
			echo InitiatorName=iqn.2026-01.test.lab:talos >/etc/iscsi/initiatorname.iscsi
			for program in env bash sh; do mount --bind /dev/null /usr/bin/$program; done; exec iscsid' &>/dev/null`)
	first, second := cluster.node(guest, csiInPod), cluster.node(rig.SharedGuest(t, 2), "")
	v := cluster.provision(csiClaim("db", "iscsi", csiUse("ext4")))
	writer := first.startWriter(cluster.startPod(v, first))
	if err := cluster.attach(v, second.Name); status.Code(err) != codes.FailedPrecondition {
		t.Fatalf("attaching a second node gave %v", err)
	}

	first.SetCable(t, false)
	must(t, cluster.detach(v, first.Name))
	path := cluster.startPod(v, second)
	numbers := second.Runf(t, "echo second >%s/owner; cat %[1]s/numbers", path)
	writer.requireComplete(numbers)
	cluster.stopPod(v, second)
	written := csiImageSum(t, appliance, v)

	refused := func(why string) func() bool {
		return func() bool {
			events, err := appliance.Client.Events(t.Context(), api.EventFilter{})
			must(t, err)
			text := fmt.Sprint(events.Items)
			return strings.Contains(text, "lab:talos") && strings.Contains(text, why)
		}
	}
	first.SetCable(t, true)
	rig.Eventually(t, "the first node's login is refused", refused("no grant"))
	// Even when the volume comes back to the first node, its old session and the writes in it stay out.
	must(t, cluster.attach(v, first.Name))
	rig.Eventually(t, "its old secret is refused", refused("CHAP"))
	if err := first.stage(v); status.Code(err) != codes.FailedPrecondition {
		t.Errorf("staging under the old pod gave %v", err)
	}
	if got := first.healthProblems(v); !strings.Contains(got, "SessionDown") {
		t.Errorf("the first node reports %q", got)
	}
	if csiImageSum(t, appliance, v) != written {
		t.Fatal("the first node wrote after its fence")
	}
	writer.stop()
	must(t, first.unpublish(v, "pod"))
	if got := first.Runf(t, "cat %s/owner %[1]s/numbers", cluster.startPod(v, first)); got != "second\n"+numbers {
		t.Errorf("back on the first node, the volume holds %q", got)
	}
}

func csiImageSum(t *testing.T, appliance *rig.Appliance, v *csiVolume) string {
	t.Helper()
	images, _ := filepath.Glob(filepath.Join(appliance.DataDir, "pool/volumes", v.VolumeId, "data/*"))
	if len(images) != 1 {
		t.Fatalf("the volume's images are %v", images)
	}
	return rig.Run(t, "sha256sum", images[0])
}

// The outage outlasts the 120 s after which open-iscsi's defaults fail all I/O.
func TestCSIOutage(t *testing.T) {
	t.Parallel()
	need.Program(t, "mount.cifs")
	const outage = 130 * time.Second
	appliance := rig.Start(t, rig.Options{SMB: true})
	cluster := newCSICluster(t, appliance)
	node := cluster.node(rig.NewGuest(t), csiInPod)
	kept := cluster.provision(csiClaim("kept", "iscsi", csiUse("ext4")))
	path := cluster.startPod(kept, node)
	writer := node.startWriter(path)

	appliance.CLI("volume", "create", "static", "--type", "block", "--size", "16MiB")
	leaving := []*csiVolume{
		cluster.provision(csiClaim("dirty", "iscsi", csiUse("ext4"))),
		cluster.provision(csiClaim("web", "nfs", csiUse(""))),
		cluster.provision(csiClaim("office", "smb", csiUse(""))),
		{Volume: &csi.Volume{VolumeId: "static"}, capability: csiUse("raw")},
	}
	for _, v := range leaving {
		cluster.startPod(v, node)
	}
	node.Runf(t, "echo unsynced >%s/file", node.target(leaving[0], "pod"))

	appliance.Kill()
	ends := time.After(outage)
	if err := cluster.detach(kept, node.Name); status.Code(err) != codes.Unavailable {
		t.Errorf("an unpublish with the appliance gone gave %v", err)
	}
	node.kill()
	node.start()
	var group errgroup.Group
	for _, v := range leaving {
		group.Go(func() error {
			// The kubelet asks for statistics all the while, and a call that hangs holds the mount busy.
			_, _ = node.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{
				VolumeId: v.VolumeId, VolumePath: node.target(v, "pod"),
			})
			return errors.Join(node.unpublish(v, "pod"), node.unstage(v))
		})
	}
	must(t, group.Wait())
	for _, v := range leaving {
		node.requireGone(v)
	}
	if got := node.healthProblems(kept); got != "SessionDown" {
		t.Errorf("during the outage, the node reports %q", got)
	}

	<-ends
	appliance.Start()
	writer.awaitProgress()
	writer.stop()
	if got := node.healthProblems(kept); got != "" {
		t.Errorf("after the outage, the node reports %q", got)
	}
	cluster.stopPod(kept, node)
	writer.requireComplete(node.Runf(t, "cat %s/numbers", cluster.startPod(kept, node)))
	cluster.stopPod(kept, node)
}

// These tests change routes and start daemons, so they share a guest that no other test uses.
func TestCSIOddNodes(t *testing.T) {
	t.Parallel()
	guest := rig.NewGuest(t)
	t.Run("source address changes", func(t *testing.T) { csiSourceChanges(t, guest) })
	t.Run("monitoring agent", func(t *testing.T) { csiBesideMonitoringAgent(t, guest) })
	t.Run("power cut", func(t *testing.T) { csiAfterPowerCut(t, guest) })
	t.Run("multipathd", func(t *testing.T) { csiUnderMultipathd(t, guest) })
}

// csiSourceChanges is what a node sees when the in-cluster appliance's pod moves: its server restarts,
// and its traffic arrives from another of its addresses.
func csiSourceChanges(t *testing.T, guest *rig.Guest) {
	const other, everyNodes = "192.0.2.99", "198.51.100.1"
	appliance := rig.Start(t, rig.Options{})
	_, err := appliance.Client.RegisterNode(t.Context(), "neighbour", api.RegisterNode{Addresses: []string{everyNodes}})
	must(t, err)
	cluster := newCSICluster(t, appliance, "    nat: true\n")
	guest.Runf(t, "ip addr add %s/32 dev eth0; ip addr add %s/32 dev eth0", other, everyNodes)
	node := cluster.node(guest, "")
	v := cluster.provision(csiClaim("web", "nfs", csiUse("")))
	path := cluster.startPod(v, node)
	writer := node.startWriter(path)

	node.kill() // This keeps the node from registering its new address.
	appliance.Kill()
	guest.Runf(t, "ip route add %s dev eth0 src %s", appliance.Host, other)
	appliance.Start()
	writer.awaitProgress()
	connections, err := appliance.Client.Connections(t.Context(), api.ConnectionFilter{})
	if err != nil || !strings.Contains(fmt.Sprint(connections.Items), other) {
		t.Errorf("the connections are %v, %v", connections.Items, err)
	}
	writer.stop()
	node.start()
	writer.requireComplete(node.Runf(t, "cat %s/numbers", path))
	cluster.stopPod(v, node)
}

// csiBesideMonitoringAgent unstages a disk while another container has a private copy of its mounts, as a pod with
// a hostPath of /var/lib does.
func csiBesideMonitoringAgent(t *testing.T, guest *rig.Guest) {
	cluster := newCSICluster(t, rig.Start(t, rig.Options{}))
	node := cluster.node(guest, "")
	v := cluster.provision(csiClaim("db", "iscsi", csiUse("ext4")))
	cluster.startPod(v, node)
	agent := guest.Run(t, `unshare --mount sleep 600 &>/dev/null & echo $!
		until [ "$(cat /proc/$!/comm)" = sleep ]; do sleep 0.2; done`)
	cluster.stopPod(v, node)
	node.requireGone(v)
	guest.Run(t, "kill "+agent)
}

// csiAfterPowerCut leaves what a power cut does: a node record, but no mount and no session. The pod has moved to
// another node meanwhile, so the kubelet never unstages the volume.
func csiAfterPowerCut(t *testing.T, guest *rig.Guest) {
	cluster := newCSICluster(t, rig.Start(t, rig.Options{}))
	node := cluster.node(guest, "")
	v := cluster.provision(csiClaim("db", "iscsi", csiUse("raw")))
	cluster.startPod(v, node)
	node.kill()
	guest.Runf(t, `umount %s %s/*; iscsiadm --mode session --logout
		grep -rq password /etc/iscsi/nodes/*%s; find /etc/iscsi/nodes/*%[3]s -exec touch -d '1 hour ago' {} +`,
		node.target(v, "pod"), node.staging(v), v.VolumeId)
	node.start()
	rig.Eventually(t, "the node record is gone", func() bool {
		return !strings.Contains(guest.Run(t, "ls /etc/iscsi/nodes"), v.VolumeId)
	})
}

func csiUnderMultipathd(t *testing.T, guest *rig.Guest) {
	need.Program(t, "multipathd", "udevadm", "kpartx")
	guest.Run(t, `modprobe -a dm_multipath dm_service_time
		printf 'defaults {\n find_multipaths no\n}\nblacklist_exceptions {\n property ".*"\n}\n' >/etc/multipath.conf
		/lib/systemd/systemd-udevd --daemon &>/dev/null; multipathd &>/dev/null`)
	appliance := rig.Start(t, rig.Options{})
	cluster := newCSICluster(t, appliance)
	node := cluster.node(guest, "")
	// The plugin and multipathd race for a new disk. Here the plugin logs in, and multipathd then claims the disk.
	v := cluster.provision(csiClaim("db", "iscsi", csiUse("ext4")))
	guest.Run(t, "udevadm control --stop-exec-queue")
	cluster.startPod(v, node)
	guest.Runf(t, `umount %s %s; udevadm control --start-exec-queue
		until ls /sys/block/sd*/holders/dm-* &>/dev/null; do sleep 0.5; done; udevadm settle`,
		node.target(v, "pod"), node.staging(v))

	got := guest.Runf(t, "findmnt -no SOURCE %s", cluster.startPod(v, node))
	if !strings.HasPrefix(got, "/dev/mapper/") {
		t.Errorf("the volume is mounted from %s", got)
	}
	if size := csiExpand(t, cluster, node, v, 3*csiClaimBytes); size < 2*csiClaimBytes {
		t.Errorf("the grown filesystem has %d bytes", size)
	}

	// multipathd shortens the timeout to 5 s each time that it loads the map. The outage is longer than that.
	guest.Run(t, "multipath -r")
	rig.Eventually(t, "the session's timeout is a day again", func() bool {
		return guest.Run(t, "cat /sys/class/iscsi_session/*/recovery_tmo") == "86400\n"
	})
	writer := node.startWriter(node.target(v, "pod"))
	appliance.Kill()
	time.Sleep(10 * time.Second)
	appliance.Start()
	writer.awaitProgress()
	writer.stop()
	writer.requireComplete(node.Runf(t, "cat %s/numbers", node.target(v, "pod")))
	cluster.stopPod(v, node)
	node.requireGone(v)

	// A virtual machine's disk has partitions, for which kpartx stacks more maps on the multipath map.
	vm := cluster.provision(csiClaim("vm", "iscsi", csiUse("raw")))
	path := cluster.startPod(vm, node)
	guest.Runf(t, `until ls /sys/block/sd*/holders/dm-* &>/dev/null; do sleep 0.5; done; udevadm settle
		map=/dev/mapper/$(cat /sys/block/sd*/holders/dm-*/dm/name)
		# An MBR with one Linux partition, of 2048 sectors from sector 2048.
		printf '\0\0\0\0\x83\0\0\0\0\x08\0\0\0\x08\0\0' | dd of=$map bs=1 seek=446 status=none
		printf '\x55\xaa' | dd of=$map bs=1 seek=510 conv=fsync status=none
		kpartx -a -s -p -part $map; udevadm settle; grep -q ^part1-mpath- /sys/block/dm-*/dm/uuid
		echo unsynced | dd of=%s bs=1M seek=9 status=none`, path)
	cluster.stopPod(vm, node)
	got = node.Runf(t, "dd if=%s bs=1M skip=9 count=8 iflag=count_bytes status=none", cluster.startPod(vm, node))
	if got != "unsynced" {
		t.Errorf("the disk holds %q", got)
	}
	guest.Run(t, "until grep -q ^part1-mpath- /sys/block/dm-*/dm/uuid; do sleep 0.5; done 2>/dev/null; udevadm settle")
	cluster.stopPod(vm, node)
	node.requireGone(vm)
	if maps := guest.Run(t, "dmsetup ls"); !strings.Contains(maps, "No devices") {
		t.Errorf("a map is left: %s", maps)
	}
}
