package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
	"stowage.dev/stowage/server/csi/fleet"
	"stowage.dev/stowage/test/rig"
)

// printedBlock returns the lines that a command printed under a title, comments and all.
func printedBlock(t *testing.T, output, title string) string {
	t.Helper()
	_, block, found := strings.Cut(output, "\n# "+title)
	if !found {
		t.Fatalf("nothing is printed for %s:\n%s", title, output)
	}
	block, _, _ = strings.Cut(block, "\n\n")
	return "# " + block + "\n"
}

func TestPrintedLinesWorkWhenPastedOnIPv6AndOtherPorts(t *testing.T) {
	t.Parallel()
	const host, node = "2001:db8:5::1", "2001:db8:5::11"
	guest := rig.SharedGuest(t, 1)
	rig.Run(t, "ip", "addr", "replace", host+"/64", "dev", "lab0", "nodad")
	guest.Runf(t, "ip addr replace %s/64 dev eth0 nodad", node)
	a := rig.Start(t, rig.Options{Args: []string{
		"--advertise", host, "--iscsi", "[" + host + "]:3261", "--nfs", "[" + host + "]:2050", "--smb",
		"[" + host + "]:4445",
	}})
	if info, err := a.Client.Info(t.Context()); err != nil || info.PublicURL != a.Server {
		t.Errorf("the API is at %s, but says %s: %v", a.Server, info.PublicURL, err)
	}

	disk := a.CLI("volume", "create", "pasted-disk", "--type", "block", "--size", "16MiB", "--allow", node, "--chap",
		"--show-secrets")
	target := a.Volume("pasted-disk").ISCSI.Target
	t.Cleanup(func() {
		_, _ = guest.Try(fmt.Sprintf("iscsiadm -m node -T %s -u; iscsiadm -m node -T %[1]s -o delete", target))
	})
	guest.Run(t, printedBlock(t, disk, "iSCSI on Linux"))
	if _, err := a.TryCLI("volume", "delete", "pasted-disk", "--yes"); err == nil ||
		!strings.Contains(err.Error(), node) {
		t.Errorf("deleting a connected volume must fail and name the client: %v", err)
	}

	files := a.CLI("volume", "create", "pasted", "--type", "file", "--size", "16MiB", "--allow", node,
		"--protocols", "nfs4,nfs3,smb", "--smb-encrypt", "--show-secrets")
	t.Cleanup(func() { _, _ = guest.Try("umount -f /mnt/pasted") })
	var seen string
	for _, way := range []string{"NFSv4", "NFSv3", "SMB"} {
		lines := printedBlock(t, files, way+" on Linux")
		if way == "SMB" {
			lines = patientCIFS + lines
		}
		seen = guest.Run(t, lines+"echo "+way+" >/mnt/pasted/"+way+"; cat /mnt/pasted/*; umount /mnt/pasted")
	}
	if !strings.HasSuffix(strings.TrimSpace(seen), "NFSv3\nNFSv4\nSMB") {
		t.Errorf("the last mount saw %q", seen)
	}

	old := a.Volume("pasted").SMB.Password
	rotated := strings.TrimSpace(a.CLI("volume", "rotate-password", "pasted"))
	if rotated == old || rotated != a.Volume("pasted").SMB.Password {
		t.Error("rotate-password did not print a new password")
	}
	told := a.Log() + a.CLI("volume", "show", "pasted") + a.CLI("volume", "list", "-o", "json") + a.CLI("events")
	if strings.Contains(told, old) || strings.Contains(told, rotated) {
		t.Error("a password shows where it was not asked for")
	}
	if top := a.CLI("top", "--interval", "100ms"); !strings.Contains(top, "iscsi "+node) {
		t.Errorf("top does not show the initiator:\n%s", top)
	}
}

func TestValuesFromLoopbackWorkAfterTheOneStepAndAfterAMove(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{Args: []string{"--api", "127.0.0.1:18460"}})
	values := filepath.Join(t.TempDir(), "values.yaml")
	if err := os.WriteFile(values, []byte(a.CLI("kubernetes", "connect", "--name", "rack")), 0o600); err != nil {
		t.Fatal(err)
	}
	config, err := fleet.LoadConfig(values)
	if err != nil {
		t.Fatal(err)
	}
	endpoint := config.Appliances["rack"]
	restartAndCall := func(server string, args ...string) {
		a.Stop()
		a.Args = args
		a.Start()
		c, err := client.New(client.Config{Server: server, Token: endpoint.ProvisionerToken, CA: []byte(endpoint.CA)})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		if info, err := c.Info(t.Context()); err != nil || info.Role != api.RoleProvisioner ||
			info.PublicURL != server {
			t.Errorf("with %v: %+v, %v", args, info, err)
		}
	}
	restartAndCall(endpoint.Server, "--api", ":18460")
	if _, err := a.TryCLI("info", "--server", endpoint.Server, "--token", endpoint.NodeToken); err == nil ||
		!strings.Contains(err.Error(), "give --ca") {
		t.Errorf("without the CA: %v", err)
	}
	moved := rig.NewAddress(t)
	restartAndCall("https://"+moved+":18460", "--api", moved+":18460", "--advertise", moved)

	a.Stop()
	a.Args = []string{"--insecure-http"}
	a.Start()
	if !strings.HasPrefix(a.Server, "http://"+a.Host) || !strings.Contains(a.Log(), "plain HTTP beyond loopback") {
		t.Errorf("with --insecure-http it is at %s, and must warn", a.Server)
	}
}
