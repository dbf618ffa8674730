package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/rig"
)

// wholeLab admits the guests.
var wholeLab = api.Grant{Who: rig.Network}

// labGrants also admits our own clients, which bind no reserved port.
var labGrants = []api.Grant{{Who: rig.Network, AnyPort: true}}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// noError is must for an error that does not say what was being done.
func noError(t testing.TB, what string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", what, err)
	}
}

// shown runs a command with -o json, and returns what it printed.
func shown[T any](t *testing.T, a *rig.Appliance, args ...string) (value T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(a.CLI(append(args, "-o", "json")...)), &value))
	return value
}

func refusedWith(t *testing.T, a *rig.Appliance, words string, args ...string) {
	t.Helper()
	if _, err := a.TryCLI(args...); err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("stowage %s gave %v; want a refusal with %q", strings.Join(args, " "), err, words)
	}
}

func addDefaultPool(a *rig.Appliance, name, dir string, flags ...string) {
	a.CLI(append([]string{"pool", "add", name, dir}, flags...)...)
	a.CLI("pool", "set-default", name)
}

func createOpen(a *rig.Appliance, name string, flags ...string) {
	a.CLI(append([]string{"volume", "create", name, "--allow", rig.Network}, flags...)...)
}

// iscsiURL names a disk to libiscsi and QEMU.
func iscsiURL(volume api.Volume) string {
	target, credentials := volume.ISCSI, ""
	if target.CHAP != nil {
		credentials = target.CHAP.User + "%" + target.CHAP.Secret + "@"
	}
	return fmt.Sprintf("iscsi://%s%s/%s/0", credentials, target.Host, target.Target)
}

// onDisk runs qemu-io's commands on a volume. A read with -P fails if the pattern differs.
func onDisk(t *testing.T, a *rig.Appliance, name string, commands ...string) {
	t.Helper()
	args := []string{"-f", "raw"}
	for _, command := range commands {
		args = append(args, "-c", command)
	}
	rig.Run(t, "qemu-io", append(args, iscsiURL(a.Volume(name)))...)
}

// mountInGuest mounts a file volume until the test ends, and returns where.
func mountInGuest(t *testing.T, guest *rig.Guest, a *rig.Appliance, name string) string {
	t.Helper()
	dir := "/mnt/" + a.Host + "-" + name
	t.Cleanup(func() { _, _ = guest.Try("umount --force --lazy " + dir) })
	guest.Runf(t, "mount --mkdir -t nfs %s:/%s %s", a.Host, name, dir)
	return dir
}

// whenFree repeats a command until the appliance has seen its last client leave.
func whenFree(t *testing.T, a *rig.Appliance, args ...string) {
	t.Helper()
	rig.Eventually(t, "stowage "+strings.Join(args, " ")+" finds no client", func() bool {
		_, err := a.TryCLI(args...)
		if err != nil && !strings.Contains(err.Error(), "connected") {
			t.Fatal(err)
		}
		return err == nil
	})
}

// guestMount is a file volume in a guest, over NFS or SMB.
type guestMount struct {
	guest   *rig.Guest
	dir     string
	command string
}

// inside makes a script run in the mount, with `same GOT WANT` and `fails MESSAGE COMMAND...` to check things.
func (m guestMount) inside(script string) string {
	return `same() { [[ $1 == "$2" ]] || { echo "line ${BASH_LINENO[0]}: got '$1', want '$2'"; return 1; }; }
fails() {
	local output
	if output=$("${@:2}" 2>&1) || [[ $output != *"$1"* ]]; then echo "${*:2}: got '$output', want '$1'"; return 1; fi
}
cd ` + m.dir + "\n" + script
}

func (m guestMount) run(t *testing.T, script string) string {
	t.Helper()
	return m.guest.Run(t, m.inside(script))
}
