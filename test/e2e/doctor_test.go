package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"stowage.dev/stowage/test/rig"
)

func TestDoctorOnAnApplianceAndANode(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{})
	disk := rig.MountXFS(t, 320<<20)
	addDefaultPool(a, "main", disk.Dir)
	createOpen(a, "disk", "--type", "block", "--size", "1MiB")
	if output := a.CLI("doctor"); !strings.Contains(output, "the inventory and the pool agree") {
		t.Errorf("for a healthy appliance, doctor printed:\n%s", output)
	}
	if err := os.Remove(filepath.Join(disk.Dir, "volumes", a.Volume("disk").ID, "data/disk.img")); err != nil {
		t.Fatal(err)
	}
	if output, err := a.TryCLI("doctor"); err == nil || !strings.Contains(output, "has no data") {
		t.Errorf("of a lost image it says %v:\n%s", err, output)
	}

	token := strings.TrimSpace(a.CLI("token", "create", "nodes", "--role", "node"))
	doctor := fmt.Sprintf("env STOWAGE_SERVER=%s STOWAGE_TOKEN=%s STOWAGE_CA='%s' %s doctor --node", a.Server, token,
		a.CA, rig.Stowage(t))
	guest := rig.SharedGuest(t, 1)
	if output := guest.Run(t, doctor); !strings.Contains(output, guest.IQN) ||
		!strings.Contains(output, a.Host+":3260 answers") {
		t.Errorf("for a healthy node, doctor printed:\n%s", output)
	}
	// In a network of its own there is no iscsid, and no way to the appliance.
	if output, err := guest.Try("unshare --net " + doctor); err == nil ||
		!strings.Contains(output, "systemctl enable --now iscsid") {
		t.Errorf("for a node with no network, doctor gave %v:\n%s", err, output)
	}
}
