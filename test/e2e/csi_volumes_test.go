package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

// csiSanityPasses is how many of csi-sanity's tests apply to the driver. The suite skips tests for missing
// capabilities, so a lower count means that the driver has lost one.
const csiSanityPasses = 91

func TestCSISanity(t *testing.T) {
	t.Parallel()
	need.Program(t, "mount.cifs")
	sanity := filepath.Join(rig.TempDir(t), "csi-sanity")
	rig.Run(t, "go", "build", "-ldflags=-s -w", "-o", sanity, "github.com/kubernetes-csi/csi-test/v5/cmd/csi-sanity")
	cluster := newCSICluster(t, rig.Start(t, rig.Options{SMB: true}))
	node := cluster.node(rig.SharedGuest(t, 1), "")
	for _, protocol := range []string{"iscsi", "nfs", "smb"} {
		t.Run(protocol, func(t *testing.T) {
			output := node.Runf(t, `cd %s; echo 'protocol: %s' >class
				%s --ginkgo.no-color --ginkgo.seed 1 --csi.endpoint $PWD/csi.sock \
					--csi.mountdir $PWD/target --csi.stagingdir $PWD/staged --csi.testvolumeparameters class \
					--csi.testvolumesize %d --csi.testvolumeexpandsize %d | tail -n 150`,
				node.dir, protocol, sanity, csiClaimBytes, 2*csiClaimBytes)
			summary := regexp.MustCompile(`(\d+) Passed \| 0 Failed.*`).FindStringSubmatch(output)
			if summary == nil {
				t.Fatal(output)
			}
			t.Log(summary[0])
			if passed, _ := strconv.Atoi(summary[1]); passed < csiSanityPasses {
				t.Errorf("%d tests passed, not %d", passed, csiSanityPasses)
			}
		})
	}
}

func TestCSIVolumes(t *testing.T) {
	t.Parallel()
	need.Program(t, "mount.cifs", "setpriv")
	cluster := newCSICluster(t, rig.Start(t, rig.Options{SMB: true}))
	// The wrapper notes the arguments of each program that the plugin finds on PATH.
	guest, wrappers := rig.SharedGuest(t, 2), "/run/csi-wrappers"
	guest.Runf(t, `mkdir %s; for name in iscsiadm mount; do
		printf '#!/bin/sh\necho "$0 $*" >>%%s/calls\nexec %%s "$@"\n' %[1]s "$(command -v $name)" >%[1]s/$name
		chmod +x %[1]s/$name; done`, wrappers)
	node := cluster.node(guest, "env PATH="+wrappers+":$PATH")
	var secrets []string
	for _, c := range []struct {
		name string
		run  func(*testing.T, *csiCluster, *csiNode) (secret string)
	}{
		{"ext4", csiExt4}, {"xfs", csiXFSCopies}, {"raw", csiRawDisk}, {"nfs", csiSharedOverNFS},
		{"smb", csiSharedOverSMB},
	} {
		t.Run(c.name, func(t *testing.T) {
			own, ownNode := *cluster, *node
			own.t, ownNode.t = t, t
			secrets = append(secrets, c.run(t, &own, &ownNode))
		})
	}
	log, err := os.ReadFile(filepath.Join(guest.Job, node.job, "log"))
	must(t, err)
	seen := string(log) + guest.Runf(t, "cat %s/calls", wrappers)
	for _, secret := range secrets {
		if secret != "" && strings.Contains(seen, secret) {
			t.Errorf("a secret reached the log or an argument:\n%s", seen)
		}
	}
	if !strings.Contains(seen, wrappers) {
		t.Errorf("the wrappers saw no call:\n%s", seen)
	}
}

// csiExpand grows a volume that is in use, and returns the size that its pod then sees.
func csiExpand(t *testing.T, c *csiCluster, n *csiNode, v *csiVolume, sizeBytes int64) int64 {
	t.Helper()
	capacity := &csi.CapacityRange{RequiredBytes: sizeBytes}
	_, err := c.ControllerExpandVolume(t.Context(), &csi.ControllerExpandVolumeRequest{
		VolumeId: v.VolumeId, CapacityRange: capacity,
	})
	must(t, err)
	_, err = n.NodeExpandVolume(t.Context(), &csi.NodeExpandVolumeRequest{
		VolumeId: v.VolumeId, VolumePath: n.target(v, "pod"), CapacityRange: capacity,
	})
	must(t, err)
	return csiSize(t, n, v)
}

func csiSize(t *testing.T, n *csiNode, v *csiVolume) int64 {
	t.Helper()
	stats, err := n.NodeGetVolumeStats(t.Context(), &csi.NodeGetVolumeStatsRequest{
		VolumeId: v.VolumeId, VolumePath: n.target(v, "pod"),
	})
	must(t, err)
	return stats.GetUsage()[0].GetTotal()
}

func csiExt4(t *testing.T, c *csiCluster, n *csiNode) string {
	v := c.provision(csiClaim("db", "iscsi", csiUse("", "noatime")))
	v.capability.GetMount().VolumeMountGroup = "2000"
	path := c.startPod(v, n)
	n.Runf(t, "cd %s; setpriv --reuid 1000 --regid 1000 --groups 2000 touch by-fsgroup", path)
	secret := c.appliance.Volume("db").ISCSI.CHAP.Secret
	settings := n.Runf(t,
		`session=$(dirname $(grep -l %s /sys/class/iscsi_session/*/targetname))
		cat $session/recovery_tmo $session/password
		find /etc/iscsi/nodes/*%[1]s -type f -printf '%%m\n'; findmnt -no FSTYPE,VFS-OPTIONS %s`, v.VolumeId, path)
	if got, want := strings.Join(strings.Fields(settings), " "), "86400 "+secret+" 600 ext4 rw,noatime"; got != want {
		t.Errorf("the session and the mount have %q, not %q", got, want)
	}

	// Unpublishing from one pod does not affect the other.
	must(t, n.publish(v, "reader", true))
	output, err := n.Try("touch " + n.target(v, "reader") + "/file")
	if err == nil || !strings.Contains(output, "Read-only") {
		t.Errorf("a read-only pod's write gave %v: %s", err, output)
	}
	if err := n.unstage(v); status.Code(err) != codes.FailedPrecondition {
		t.Errorf("an unstage under two pods gave %v", err)
	}
	must(t, n.unpublish(v, "reader"))
	n.Runf(t, "echo kept >%s/file; sync %[1]s/file", path)
	if size := csiExpand(t, c, n, v, 3*csiClaimBytes); size < 2*csiClaimBytes {
		t.Errorf("the grown filesystem has %d bytes", size)
	}
	c.stopPod(v, n)
	n.requireGone(v)

	v.capability.AccessMode.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	got := n.Runf(t, "cat %s/file; cat /sys/dev/block/$(mountpoint -d %[1]s)/ro", c.startPod(v, n))
	if got != "kept\n1\n" {
		t.Errorf("as ReadOnlyMany, the file and the disk's write protection are %q", got)
	}
	c.stopPod(v, n)
	return secret
}

// csiXFSCopies restores a snapshot into a larger claim, beside its source.
func csiXFSCopies(t *testing.T, c *csiCluster, n *csiNode) string {
	const largerBytes = 600 << 20
	source := c.provision(csiClaim("source", "iscsi", csiUse("xfs")))
	n.Runf(t, "echo before >%s/file; sync -f %[1]s", c.startPod(source, n))
	var snapshot *csi.Snapshot
	rig.Eventually(t, "the snapshot is ready", func() bool {
		reply, err := c.CreateSnapshot(t.Context(), &csi.CreateSnapshotRequest{
			Name: "monday", SourceVolumeId: source.VolumeId,
		})
		must(t, err)
		snapshot = reply.GetSnapshot()
		return snapshot.GetReadyToUse()
	})
	claim := csiClaim("restored", "iscsi", csiUse("xfs"))
	claim.CapacityRange.RequiredBytes = largerBytes
	claim.VolumeContentSource = &csi.VolumeContentSource{Type: &csi.VolumeContentSource_Snapshot{
		Snapshot: &csi.VolumeContentSource_SnapshotSource{SnapshotId: snapshot.GetSnapshotId()},
	}}
	restored := c.provision(claim)
	got := n.Runf(t, "cat %s/file", c.startPod(restored, n))
	if got != "before\n" || csiSize(t, n, restored) < largerBytes*3/4 {
		t.Errorf("the restored volume holds %q, in %d bytes", got, csiSize(t, n, restored))
	}
	c.stopPod(restored, n)
	c.stopPod(source, n)
	return ""
}

// csiRawDisk leaves data in the middle of a disk, which then looks blank at both ends.
func csiRawDisk(t *testing.T, c *csiCluster, n *csiNode) string {
	claim := csiClaim("raw", "iscsi", csiUse("raw"))
	claim.Parameters["chap"] = "false"
	v := c.provision(claim)
	path := c.startPod(v, n)
	if size := csiExpand(t, c, n, v, 2*csiClaimBytes); size != 2*csiClaimBytes {
		t.Errorf("the grown disk has %d bytes", size)
	}
	// While another process has the disk open, as the kubelet's loop device does, closing it writes nothing out.
	holder := n.Runf(t, `{ sleep 600 &>/dev/null & echo $!; } 7<%s
		echo precious | dd of=%[1]s bs=1M seek=9 status=none`, path)
	c.stopPod(v, n)
	n.Run(t, "kill "+holder)

	v.capability = csiUse("ext4")
	must(t, c.attach(v, n.Name))
	if err := n.stage(v); status.Code(err) != codes.FailedPrecondition ||
		!strings.Contains(err.Error(), "not formatted") {
		t.Errorf("staging it as ext4 gave %v", err)
	}
	n.requireGone(v)
	v.capability = csiUse("raw")
	got := n.Runf(t, "dd if=%s bs=1M skip=9 count=8 iflag=count_bytes status=none", c.startPod(v, n))
	if got != "precious" {
		t.Errorf("the disk holds %q", got)
	}
	c.stopPod(v, n)
	return ""
}

// csiWriteAsUser returns a script in which two users other than root write to a new shared volume.
func csiWriteAsUser(path string) string {
	return fmt.Sprintf(`cd %s; setpriv --reuid 1000 --regid 1000 --clear-groups sh -c 'umask 0; echo one >first'
		setpriv --reuid 1001 --regid 1001 --groups 2000 sh -c 'echo two >>first && mkdir second'
		`, path)
}

func csiSharedOverNFS(t *testing.T, c *csiCluster, n *csiNode) string {
	claim := csiClaim("web", "nfs", csiUse("", "nosuid"))
	claim.CapacityRange.RequiredBytes = 4 << 20
	v := c.provision(claim)
	path := c.startPod(v, n)
	options := n.Run(t, csiWriteAsUser(path)+"findmnt -no OPTIONS "+path)
	if !strings.Contains(options, ",hard,") || !strings.Contains(options, "nosuid") || csiSize(t, n, v) != 4<<20 {
		t.Errorf("the mount has %s and %d bytes", options, csiSize(t, n, v))
	}
	v.capability.GetMount().VolumeMountGroup = "2000"
	must(t, n.publish(v, "grouped", false))
	if got := n.Runf(t, "stat -c %%g %s/first", path); got != "1000\n" {
		t.Errorf("a pod's fsGroup changed the group of a shared file to %s", got)
	}
	must(t, n.unpublish(v, "grouped"))
	fill := "dd if=/dev/zero of=" + path + "/fill bs=1M count=12 conv=fsync"
	if output, err := n.Try(fill); err == nil || !regexp.MustCompile("No space|quota exceeded").MatchString(output) {
		t.Errorf("writing past the size gave %v: %s", err, output)
	}
	if size := csiExpand(t, c, n, v, csiClaimBytes); size != csiClaimBytes {
		t.Errorf("the grown volume has %d bytes", size)
	}
	n.Run(t, fill)
	c.stopPod(v, n)
	n.requireGone(v)
	return ""
}

func csiSharedOverSMB(t *testing.T, c *csiCluster, n *csiNode) string {
	claim := csiClaim("office", "smb", csiUse(""))
	claim.Parameters["encrypt"] = "true"
	v := c.provision(claim)
	path := c.startPod(v, n)
	got := n.Run(t, csiWriteAsUser(path)+"cat first; findmnt -no OPTIONS "+path)
	if !strings.HasPrefix(got, "one\ntwo\n") || !strings.Contains(got, ",seal,") {
		t.Errorf("the file and the mount's options are %q", got)
	}
	c.stopPod(v, n)
	n.requireGone(v)
	return c.appliance.Volume("office").SMB.Password
}
