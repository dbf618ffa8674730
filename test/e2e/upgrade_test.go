package e2e

import (
	"flag"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"stowage.dev/stowage/test/rig"
)

var previousProgram = flag.String("previous", "", "also upgrade from this binary of an earlier release")

// upgradeUnderClients replaces only the server. The command line and the CSI driver stay those of the earlier release.
func upgradeUnderClients(t *testing.T, previous string) {
	a := rig.Start(t, rig.Options{SMB: true, ServerProgram: previous, ClientProgram: previous})
	cluster := startCSICluster(t, a, a.CLI("kubernetes", "connect"))
	type pod struct {
		volume *csiVolume
		writer csiWriter
	}
	guest := rig.NewGuest(t)
	pods := map[string]pod{}
	for protocol, fsType := range map[string]string{"iscsi": "ext4", "nfs": "", "smb": ""} {
		node := cluster.node(guest, "") // A plugin has one writer.
		v := cluster.provision(csiClaim("old-"+protocol, protocol, csiUse(fsType)))
		pods[protocol] = pod{v, node.startWriter(cluster.startPod(v, node))}
		a.CLI("snapshot", "create", v.VolumeId+"@old")
	}

	a.Stop()
	a.ServerProgram = ""
	a.Start()
	for protocol, p := range pods {
		node := p.writer.node
		p.writer.awaitProgress()
		a.CLI("snapshot", "create", p.volume.VolumeId+"@new")
		a.CLI("volume", "resize", p.volume.VolumeId, "128MiB")
		a.CLI("volume", "create", "clone-"+protocol, "--from", p.volume.VolumeId+"@old")
		a.CLI("volume", "show", p.volume.VolumeId)
		p.writer.stop()
		cluster.stopPod(p.volume, node)
		p.writer.requireComplete(node.Runf(t, "cat %s/numbers", cluster.startPod(p.volume, node)))
		cluster.stopPod(p.volume, node)

		fresh := cluster.provision(csiClaim("new-"+protocol, protocol, p.volume.capability))
		node.Runf(t, "echo text >%s/file", cluster.startPod(fresh, node))
		cluster.stopPod(fresh, node)
	}
	for _, noun := range []string{"volume", "snapshot", "pool", "token"} {
		a.CLI(noun, "list")
	}
	a.CLI("events")

	a.Stop()
	requireRollbackRefused(t, a, previous)
	a.Start()
	for protocol := range pods {
		if v := a.Volume("clone-" + protocol); v.Problem != "" {
			t.Errorf("after the refused rollback, volume %s has the problem %q", v.Name, v.Problem)
		}
	}
}

// requireRollbackRefused tries the earlier release on the new inventory, and on the pool alone. Neither may change.
func requireRollbackRefused(t *testing.T, a *rig.Appliance, previous string) {
	pool := filepath.Join(a.DataDir, "pool")
	checksums := func() string {
		return rig.Run(t, "sh", "-c", `find "$@" -type f -exec cksum {} + | sort`, "-", pool,
			filepath.Join(a.DataDir, "inventory.db"))
	}
	before := checksums()
	serve := exec.Command("timeout", "20", previous, "serve", "--data-dir", a.DataDir, "--api", "127.0.0.1:0",
		"--iscsi", "off", "--nfs", "off")
	if output, err := serve.CombinedOutput(); err == nil || !strings.Contains(string(output), "newer") {
		t.Errorf("the earlier release on the new inventory gave %v:\n%s", err, output)
	}
	old := rig.Start(t, rig.Options{ServerProgram: previous, ClientProgram: previous})
	_, err := old.TryCLI("pool", "add", "upgraded", pool)
	if err == nil || !strings.Contains(err.Error(), "this program reads up to") {
		t.Errorf("adding the new pool to the earlier release gave %v", err)
	}
	if after := checksums(); after != before {
		t.Errorf("the earlier release changed the files from\n%s\nto\n%s", before, after)
	}
}
