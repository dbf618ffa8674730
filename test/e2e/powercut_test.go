package e2e

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/powercut"
	"stowage.dev/stowage/test/rig"
)

var (
	powerCuts = flag.Int("cuts", 10, "how many power cuts to make")
	powerSeed = flag.Uint64("seed", 1, "the seed of the power cuts")
)

// The subtests run in parallel with each other, which is safe because none creates a mount namespace: see powercut.Run.
func TestPowerCutsLoseNothingAcknowledged(t *testing.T) {
	run := func(name string, cutPower func(t *testing.T, cuts int, seed uint64), cuts int) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cutPower(t, cuts, *powerSeed)
		})
	}
	run("volumes", powercut.Run, *powerCuts)
	run("replicas", powercut.RunReplicas, *powerCuts/3)
	run("backups", powercut.RunBackups, *powerCuts/3)
}

// guestWriter writes files of 256 KiB until it is told to stop. It prints the checksum of each once its fsync has
// returned, and overwrites blocks of one more file with O_DIRECT and no fsync.
const guestWriter = `cd $dir; head -c 4M /dev/urandom >/tmp/$$.direct; fallocate -l 4M direct; sync -f .
for ((i = 0; i < 128; i++)); do
  head -c 256k /dev/urandom >/tmp/$$; dd if=/tmp/$$ of=file$i bs=256k conv=fsync status=none
  echo "$(cksum </tmp/$$) file$i" >>$sums
  dd if=/tmp/$$.direct of=direct bs=32k skip=$i seek=$i count=1 oflag=direct conv=notrunc status=none
  [[ ! -e $sums.stop ]] || break
done
cmp -n $((i * 32768)) <(dd if=direct bs=1M iflag=direct status=none) /tmp/$$.direct; rm /tmp/$$ /tmp/$$.direct`

// This test unmounts, so it must not run in parallel: see powercut.Run.
func TestAGuestsMountedExt4LivesThroughPowerCuts(t *testing.T) {
	guest, filesystem := rig.SharedGuest(t, 1), rig.MountExt4(t, 512<<20)
	a := rig.Start(t, rig.Options{DataDir: filepath.Join(filesystem.Dir, "data")})
	cutPower := func() {
		must(t, syscall.Kill(a.PID(), syscall.SIGKILL))
		filesystem.CutPower()
		a.Kill()
		filesystem.Unmount()
		filesystem.Mount()
		a.Start()
	}
	volume := createDisk(a, "128MiB", "--allow", guest.Address)
	d := newGuestDisk(t, a, guest)
	d.attach(t)
	const cacheIs = `[[ $(</sys/block/${disk#/dev/}/queue/write_cache) == "write %s" ]]` + "\n"
	d.run(t, fmt.Sprintf(cacheIs, "through")+`mkfs.ext4 -q -b 4096 $disk; mount --mkdir $disk $dir`)

	sums := filepath.Join(guest.Job, volume.ID)
	setSums := "sums=/job/" + volume.ID + "\n"
	filesWritten := func() int {
		text, _ := os.ReadFile(sums)
		return bytes.Count(text, []byte("\n"))
	}
	writer := guest.Background(t, d.script(setSums+guestWriter))
	for cut := range 3 {
		want := filesWritten() + 2
		rig.Eventually(t, "the guest writes more files", func() bool { return filesWritten() >= want })
		if cut < 2 {
			cutPower()
		}
	}
	must(t, os.WriteFile(sums+".stop", nil, 0o644))
	writer()
	d.run(t, setSums+`umount $dir; blockdev --flushbufs $disk; e2fsck -fn $disk; mount $disk $dir; cd $dir
cksum $(cut -d' ' -f3 $sums) | diff - $sums; cd /; umount $dir; $node --logout`)

	// In writeback mode a kill is still only a pause, but after a power cut the client's fsync must fail.
	a.CLI("volume", "set", "db", "--cache", "writeback")
	d.run(t, `$node --login; await '[[ -b $(disks) ]]'`)
	keepDirty := func() (stop func() string) {
		before := writtenBytes(t, a, volume)
		wait := guest.Background(t, d.script(setSums+`rm -f $sums.stop; disk=$(disks)
while [[ ! -e $sums.stop ]] && dd if=/dev/zero of=$disk bs=4k count=64 oflag=direct status=none; do :; done`))
		rig.Eventually(t, "the guest writes", func() bool { return writtenBytes(t, a, volume) > before+256<<10 })
		return func() string {
			must(t, os.WriteFile(sums+".stop", nil, 0o644))
			return wait()
		}
	}
	const fsync = `dd if=/dev/null of=$disk conv=fsync,notrunc status=none`
	stop := keepDirty()
	a.Crash()
	stop()
	d.run(t, fmt.Sprintf(cacheIs, "back")+fsync)

	stop = keepDirty()
	cutPower()
	stop()
	d.run(t, fsync+" && exit 1 || :")
	awaitErrorEvent(t, a, "volume.fault", guest.IQN, "write cache was lost")
	if report, _ := a.TryCLI("doctor"); !strings.Contains(report, "may have lost acknowledged writes") {
		t.Errorf("doctor does not report the fault:\n%s", report)
	}
	d.run(t, `$node --logout; $node --login; await '[[ -b $(disks) ]]'; disk=$(disks); `+guestWrite+"; "+fsync)
	if problem := a.Volume("db").Problem; problem != "" {
		t.Errorf("after the logout, the volume still has the problem %q", problem)
	}
}

// writtenBytes returns how much a volume's connected clients have written.
func writtenBytes(t *testing.T, a *rig.Appliance, volume api.Volume) (total uint64) {
	page, err := a.Client.Connections(t.Context(), api.ConnectionFilter{Volume: volume.ID})
	must(t, err)
	for _, connection := range page.Items {
		total += connection.Counters.WrittenBytes
	}
	return total
}
