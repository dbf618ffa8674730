// Package e2e tests the real program with clients that others wrote. Run it with `make test-e2e`.
package e2e

import (
	"os"
	"strings"
	"testing"

	"stowage.dev/stowage/test/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

// Every other test relies on a failing script being seen to fail.
func TestGuestReportsOutputAndStatus(t *testing.T) {
	t.Parallel()
	guest := rig.SharedGuest(t, 1)
	if got := guest.Run(t, "printf %s $(hostname)"); got != guest.Name {
		t.Errorf("the guest printed %q, want %q", got, guest.Name)
	}
	output, err := guest.Try("echo before; false | true; echo after")
	if err == nil || !strings.Contains(output, "before") || strings.Contains(output, "after") {
		t.Errorf("a failing pipeline gave %q and %v", output, err)
	}
}

// A guest that remembers an old address is cut off for longer than an NFS lease.
func TestTheLabKeepsItsHardwareAddressAsGuestsJoin(t *testing.T) {
	rig.NeedLab(t)
	rig.Run(t, "ip", "tuntap", "add", "joiner", "mode", "tap")
	defer rig.Run(t, "ip", "link", "delete", "joiner")
	const lowest = "02:00:00:00:00:01"
	rig.Run(t, "ip", "link", "set", "joiner", "address", lowest, "master", "lab0")
	if bridge := rig.Run(t, "ip", "-brief", "link", "show", "lab0"); strings.Contains(bridge, lowest) {
		t.Errorf("the bridge took the newcomer's address: %s", bridge)
	}
}
