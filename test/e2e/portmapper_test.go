package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

var nfs3Only = nfsVersion{protocol: api.ProtocolNFS3}

func TestThePortmapperLetsClientsFindVersion3(t *testing.T) {
	t.Parallel()
	need.Program(t, "rpcinfo", "showmount", "nfs-ls")
	a := rig.Start(t, rig.Options{})
	answers := func() bool {
		_, err := rig.Try("rpcinfo", "-p", a.Host)
		return err == nil
	}
	nfsLatest.create(a, "newer", wholeLab)
	if answers() {
		t.Error("the portmapper runs although no volume needs it")
	}
	nfs3Only.create(a, "open", wholeLab, api.Grant{Who: rig.HostAddress})
	nfs3Only.create(a, "closed")
	rig.Eventually(t, "the first version 3 volume has started the portmapper", answers)
	a.Stop()
	a.Start()
	rig.Eventually(t, "the portmapper runs after a restart", answers)

	requirePortsAreFound(t, a)
	rig.Run(t, "rpcinfo", "-T", "udp", a.Host, "100000", "2")
	rig.Run(t, "nfs-ls", "nfs://"+a.Host+"/open")

	guest := rig.SharedGuest(t, 1)
	lines := printedBlock(t, a.CLI("volume", "show", "open"), "NFSv3 on Linux")
	if want := "mount -t nfs -o vers=3 " + a.Host + ":/open"; !strings.Contains(lines, want) {
		t.Fatalf("the recipe lacks %q:\n%s", want, lines)
	}
	t.Cleanup(func() { _, _ = guest.Try("umount -fl /mnt/open") })
	// The client's own rpcbind and statd must run. Otherwise it would refuse the lock without asking the server.
	guest.Runf(t, `rpcbind -w </dev/null &>/dev/null || true
		%s
		echo hello >/mnt/open/file
		for mode in --nonblock --exclusive; do
			if output=$(flock $mode /mnt/open/file true 2>&1); then exit 1; fi
			grep 'No locks available' <<<"$output"
		done
		test -z "$(dmesg | grep 'lockd: cannot monitor')"`, lines)
}

func TestThePortmapperRegistersWithTheHostsRPCBind(t *testing.T) {
	t.Parallel()
	need.Program(t, "rpcbind", "rpcinfo", "showmount")
	// The machine has a network and a /run of its own, so that its rpcbind meets no other.
	host := rig.NewMachine(t, "rpcbind")
	machine := exec.Command("ip", "netns", "exec", "rpcbind", "unshare", "--mount", "--propagation", "private",
		"sh", "-c", "mount -t tmpfs tmpfs /run && mkdir /run/rpcbind && exec rpcbind -f")
	noError(t, "starting rpcbind", machine.Start())
	t.Cleanup(func() { _ = machine.Process.Kill(); _ = machine.Wait() })
	rig.Eventually(t, "rpcbind answers", func() bool {
		_, err := rig.Try("rpcinfo", "-p", host)
		return err == nil
	})
	a := rig.StartAt(t, host, rig.Options{
		Wrapper: []string{"nsenter", "--net", "--mount", "--target", fmt.Sprint(machine.Process.Pid)},
		Args:    []string{"--portmapper", ":111"},
	})
	nfs3Only.create(a, "open", wholeLab)
	nfs3Only.create(a, "closed")
	requirePortsAreFound(t, a)

	// The registrations outlast a stop, so that mounted clients wait for the restart.
	a.Stop()
	rig.Run(t, "sh", "-c", `rpcinfo -p "$0" | grep '100003 *3 *tcp *2049'`, host)
	a.Start()
	requirePortsAreFound(t, a)
	a.Stop()
	a.Args = append(a.Args, "--nfs", host+":2050")
	a.Start()
	awaitErrorEvent(t, a, "portmapper.failed", "rpcinfo -d 100003 3")
}

// requirePortsAreFound runs the two checks that Proxmox makes of an NFS server, and others like them.
func requirePortsAreFound(t *testing.T, a *rig.Appliance) {
	t.Helper()
	exports := rig.Run(t, "showmount", "--no-headers", "--exports", a.Host)
	if !strings.Contains(exports, "/open") || strings.Contains(exports, "/closed") {
		t.Errorf("showmount lists:\n%s", exports)
	}
	for _, program := range [][]string{{"100003", "3"}, {"100003", "4"}, {"100005", "3"}, {"100021", "4"}} {
		rig.Run(t, "rpcinfo", "-T", "tcp", a.Host, program[0], program[1])
	}
	rig.Run(t, "sh", "-c", `rpcinfo -p "$0" | grep '100005 *3 *tcp *2049' && rpcinfo "$0" | grep -F "$0.8.1"`, a.Host)
}
