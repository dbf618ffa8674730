package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

// The README's first two blocks run as they are written, in a clone, and a client pastes what they print.
func TestREADME(t *testing.T) {
	t.Parallel()
	need.Program(t, "git", "make")
	guest := rig.SharedGuest(t, 1)
	text, err := os.ReadFile(rig.Path(t, "README.md"))
	if err != nil {
		t.Fatal(err)
	}
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(text), 2)
	dir := rig.TempDir(t)
	rig.Run(t, "sh", "-c", `cd "$1" && git ls-files -co --exclude-standard |
		tar -cT - --ignore-failed-read | tar -xC "$2"`, "sh", rig.Path(t), dir)

	// The appliance takes its standard ports on all addresses, so it gets a machine of its own in the lab.
	address := rig.NewMachine(t, "readme")
	output := rig.Run(t, "ip", "netns", "exec", "readme", "bash", "-euc", fmt.Sprintf(`
		cd %q
		export STOWAGE_DATA_DIR=$PWD/data
		(%s) >log 2>&1 &
		for _ in {1..1500}; do [ -e data/client.json ] && break; kill -0 $! || { cat log; exit 1; }; sleep 0.2; done
		%s
		make install PREFIX=$PWD/installed >/dev/null
		installed/bin/stowage volume list`, dir, blocks[0][1], blocks[1][1]))
	var pasted []string
	for line := range strings.Lines(output) {
		if line = strings.TrimSpace(line); regexp.MustCompile(`^(iscsiadm|mount|mkdir) `).MatchString(line) {
			pasted = append(pasted, line)
		}
	}
	t.Cleanup(func() { _, _ = guest.Try("umount /mnt/media; iscsiadm -m node -p " + address + " --logout") })
	guest.Runf(t, `%s
		echo hello >/mnt/media/greeting
		for _ in {1..300}; do
			disk=$(for c in /sys/class/iscsi_connection/*; do
				[ "$(cat $c/persistent_address)" = %s ] && ls $c/device/../target*/*/block
			done 2>/dev/null || true)
			[ -b "/dev/$disk" ] && break; sleep 0.2
		done
		test "$(blockdev --getsize64 /dev/$disk)" = $((10 << 30))
		echo hello | dd of=/dev/$disk conv=fsync status=none`, strings.Join(pasted, "\n"), address)
}
