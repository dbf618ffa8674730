package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

func createDisk(a *rig.Appliance, size string, flags ...string) api.Volume {
	a.CLI(append([]string{"volume", "create", "db", "--type", "block", "--size", size}, flags...)...)
	return a.Volume("db")
}

// libiscsiScore runs the suite, and returns the names of its tests by their outcome.
func libiscsiScore(t *testing.T, volume api.Volume, flags ...string) map[string][]string {
	t.Helper()
	need.Program(t, "iscsi-test-cu", "python3")
	path := filepath.Join(t.TempDir(), "score.json")
	// Its exit status says whether any test failed, which the results say too.
	output, _ := rig.Try(rig.Path(t, "test/bench/iscsi-score"),
		append(flags, "--budget", "300", "--timeout", "120", "--json", path, iscsiURL(volume))...)
	t.Log(output)
	var results struct{ Tests map[string][2]string }
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &results)
	}
	if err != nil {
		t.Fatal(err)
	}
	outcomes := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(results.Tests)) {
		outcomes[results.Tests[name][0]] = append(outcomes[results.Tests[name][0]], name)
	}
	return outcomes
}

// docs/iscsi.md gives the reason for each test that fails or is skipped.
func TestISCSIConformanceScore(t *testing.T) {
	t.Parallel()
	const passed = 193
	failing := []string{"SCSI.GetLBAStatus.UnmapSingle", "SCSI.WriteSame10.UnmapUntilEnd"}
	a := rig.Start(t, rig.Options{})
	volume := createDisk(a, "256MiB", "--allow", rig.Network)
	outcomes := libiscsiScore(t, volume)
	unexpected := slices.DeleteFunc(outcomes["failed"], func(name string) bool {
		return slices.Contains(failing, name)
	})
	if len(outcomes["passed"]) < passed || len(unexpected) > 0 || len(outcomes["notrun"]) > 0 {
		t.Errorf("%d passed, want %d; these failed: %v; these did not run: %v", len(outcomes["passed"]), passed,
			unexpected, outcomes["notrun"])
	}

	a.CLI("volume", "allow", "db", rig.Network, "--read-only")
	if outcomes := libiscsiScore(t, volume, "--only", "ReadOnly"); len(outcomes["passed"]) != 1 {
		t.Errorf("under a read-only grant: %v", outcomes)
	}
}

func TestISCSIWithQemu(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{})
	url := iscsiURL(createDisk(a, "256MiB", "--allow", rig.Network))
	qemuIO := func(commands ...string) {
		t.Helper()
		args := []string{"-f", "raw", "-d", "unmap", url}
		for _, command := range commands {
			args = append(args, "-c", command)
		}
		if output := rig.Run(t, "qemu-io", args...); strings.Contains(output, "failed") {
			t.Fatal(output)
		}
	}
	var writes, reads []string
	for i, extent := range []string{"0 1", "511 2", "4097 12345", "65535 262147", "1000001 1048577", "8388607 20000003",
		"268435455 1"} {
		writes = append(writes, fmt.Sprintf("write -P %d %s", i+1, extent))
		reads = append(reads, fmt.Sprintf("read -P %d %s", i+1, extent))
	}
	qemuIO(append(writes, "write -f -P 9 40M 4k", "write -P 9 64M 40M", "write -z -u 65M 20M", "discard 85M 18M",
		"flush")...)
	a.Crash()
	qemuIO(append(reads, "read -P 0 1 510", "read -P 0 513 3584", "read -P 9 40M 4k", "read -P 9 64M 1M",
		"read -P 0 65M 38M", "read -P 9 103M 1M")...)
	if used := a.Volume("db").UsedBytes; used < 20<<20 || used > 30<<20 {
		t.Errorf("the volume uses %d bytes, and 24 MiB of it hold data", used)
	}
}

// guestDisk is the volume "db" as a guest has it.
type guestDisk struct {
	guest  *rig.Guest
	volume api.Volume
	login  string // The lines that `volume show` prints.
}

func newGuestDisk(t *testing.T, a *rig.Appliance, guest *rig.Guest) guestDisk {
	d := guestDisk{guest: guest, volume: a.Volume("db")}
	for line := range strings.Lines(a.CLI("volume", "show", "db", "--show-secrets")) {
		if strings.HasPrefix(strings.TrimSpace(line), "iscsiadm ") {
			d.login += line
		}
	}
	t.Cleanup(func() {
		_, _ = guest.Try(d.script(`cd /; timeout 30 umount $dir || :; $node --logout || :; $node -o delete`))
	})
	return d
}

// script gives a script $node for iscsiadm, $dir to mount on, `disks` to list the paths, and `await COMMAND`.
// It repeats an iscsiadm that exits with 6, which happens if another test deletes a node record meanwhile.
func (d guestDisk) script(script string) string {
	return fmt.Sprintf(`node='iscsiadm -m node -T %s'; dir=/mnt/%s
disks() { grep -ls %[2]s /sys/block/sd*/device/vpd_pg80 | cut -d/ -f4 | sed s,^,/dev/, || :; }
await() { for _ in {1..600}; do eval "$1" && return; sleep 0.2; done; false; }
iscsiadm() { for _ in 1 2 3; do command iscsiadm "$@" && return || status=$?; ((status == 6)) || break; done
  return $status; }
`, d.volume.ISCSI.Target, d.volume.ID) + script
}

// attach logs in, and returns the device.
func (d guestDisk) attach(t *testing.T) string {
	t.Helper()
	return strings.TrimSpace(d.guest.Run(t, d.script("{\n"+d.login+"} >/dev/null\nawait '[[ -b $(disks) ]]'; disks")))
}

func (d guestDisk) run(t *testing.T, script string) string {
	t.Helper()
	return d.guest.Run(t, d.script("disk=$(disks)\n"+script))
}

func TestISCSIExt4OutlastsACrashIsTrimmedAndGrows(t *testing.T) {
	t.Parallel()
	a, guest := rig.Start(t, rig.Options{}), rig.SharedGuest(t, 1)
	createDisk(a, "256MiB", "--allow", guest.Address)
	d := newGuestDisk(t, a, guest)
	d.attach(t)
	d.run(t, `mkfs.ext4 -q -b 4096 $disk; mount --mkdir $disk $dir; cd $dir
git init -q repo
(cd repo; for i in 1 2 3; do echo $i >file$i; done; git add .
 git -c user.name=test -c user.email=test@example.test commit -qm first)
echo temporary >"$(mktemp -p . temp.XXXXXX)"
head -c 6000001 /dev/urandom | tee data | cksum >data.sum; ln data data.link
mkdir many; (cd many; touch {1..3000})
dd if=/dev/zero of=ballast bs=1M count=32 status=none; sync -f .`)

	a.Crash()
	d.run(t, `echo afterwards >$dir/later; umount $dir; blockdev --flushbufs $disk
e2fsck -fn $disk; mount $disk $dir; cd $dir
git -C repo fsck --strict; [[ $(git -C repo show HEAD:file2) == 2 ]]
[[ $(cat temp.* later) == $'temporary\nafterwards' && $(cksum <data.link) == $(<data.sum) && $(stat -c %h data) == 2 ]]
[[ $(ls -U many | wc -l) == 3000 ]]`)

	before := a.Volume("db").UsedBytes
	d.run(t, `rm $dir/ballast; sync -f $dir; fstrim $dir`)
	rig.Eventually(t, "fstrim has lowered used_bytes", func() bool { return a.Volume("db").UsedBytes <= before-30<<20 })

	a.CLI("volume", "resize", "db", "512MiB")
	d.run(t, `dd if=$disk of=/dev/null count=1 iflag=direct status=none
dmesg | grep "$(basename $(readlink /sys/block/${disk#/dev/}/device)): Capacity data has changed"
$node --rescan; [[ $(blockdev --getsize64 $disk) == $((512 << 20)) ]]
resize2fs $disk; (( $(df -m --output=size $dir | tail -1) > 450 )); [[ $(cksum <$dir/data) == $(<$dir/data.sum) ]]`)
}

// These require a login to fail, and tell by iscsiadm's exit status who refused whom.
const (
	targetRefuses    = "\n$node --login && exit 1 || [[ $? == 24 ]]\n"
	initiatorRefuses = "\n$node --login && exit 1 || [[ $? == 19 ]]\n"
)

func TestISCSIFioVerifiesThroughACrashWithCHAPAndDigests(t *testing.T) {
	t.Parallel()
	a, guest := rig.Start(t, rig.Options{}), rig.SharedGuest(t, 2)
	volume := createDisk(a, "64MiB", "--chap", "--allow", guest.IQN)
	d := newGuestDisk(t, a, guest)
	lines := slices.Collect(strings.Lines(d.login))
	create, secrets, login := lines[0], strings.Join(lines[1:len(lines)-1], ""), lines[len(lines)-1]
	const set, wrong = "$node -o update -n ", " -v not-the-right-one"
	d.run(t, create+targetRefuses+
		secrets+set+"node.session.auth.password"+wrong+targetRefuses+
		secrets+set+"node.session.auth.password_in"+wrong+initiatorRefuses)
	d.login = secrets + set + "node.session.auth.chap_algs -v SHA3-256,SHA256,SHA1,MD5" +
		" -n 'node.conn[0].iscsi.HeaderDigest' -v CRC32C -n 'node.conn[0].iscsi.DataDigest' -v CRC32C\n" + login
	disk := d.attach(t)
	d.run(t, `cd -P /sys/block/${disk#/dev/}/device/../../connection*/iscsi_connection/*
		[[ $(<header_digest)$(<data_digest) == 11 ]]`)

	// The rate keeps it writing for some seconds, on any machine.
	fio := guest.Background(t,
		"cd /tmp; fio --name=verify --filename="+disk+" --direct=1 --ioengine=libaio --iodepth=16 --rw=randwrite"+
			" --bsrange=4k-512k --size=32M --rate=,6M --verify=crc32c --verify_fatal=1 --verify_state_save=0")
	written := func() uint64 {
		page, err := a.Client.Connections(t.Context(), api.ConnectionFilter{Volume: volume.ID})
		if err != nil || len(page.Items) != 1 || page.Items[0].Client != guest.IQN {
			return 0
		}
		return page.Items[0].Counters.WrittenBytes
	}
	rig.Eventually(t, "fio writes", func() bool { return written() > 0 })
	a.Crash()
	if output := fio(); !strings.Contains(output, "err= 0") || written() == 0 {
		t.Errorf("fio wrote %d bytes after the crash, and said:\n%s", written(), output)
	}
	if log := a.Log(); strings.Contains(log, volume.ISCSI.CHAP.Secret) ||
		strings.Contains(log, volume.ISCSI.CHAP.TargetSecret) {
		t.Error("a CHAP secret is in the log")
	}
}

const guestWrite = "dd if=/dev/zero of=$disk bs=4k count=1 oflag=direct status=none"

func TestISCSIPreemptedGuestCannotWrite(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{})
	createDisk(a, "64MiB", "--allow", rig.Network)
	first, second := newGuestDisk(t, a, rig.SharedGuest(t, 1)), newGuestDisk(t, a, rig.SharedGuest(t, 2))
	first.attach(t)
	second.attach(t)
	const persist, cannotWrite = "sg_persist -n $disk ", "\n" + guestWrite + " && exit 1 || :\n"
	first.run(t, persist+"--out --register --param-sark=a1;"+
		persist+"--out --reserve --param-rk=a1 --prout-type=5;"+guestWrite)
	second.run(t, cannotWrite+persist+"--out --register --param-sark=b2;"+
		persist+"--out --preempt-abort --param-rk=b2 --param-sark=a1 --prout-type=5;"+guestWrite)
	first.run(t, cannotWrite)

	a.Crash()
	first.run(t, "dd if=$disk of=/dev/null count=1 iflag=direct status=none"+cannotWrite)
	status := second.run(t, guestWrite+";"+persist+"--read-full-status")
	for _, want := range []string{"Key=0xb2", "Reservation holder", "Write Exclusive, registrants only",
		second.guest.IQN} {
		if !strings.Contains(status, want) || strings.Contains(status, "Key=0xa1") {
			t.Fatalf("want %q, and the second key alone, in:\n%s", want, status)
		}
	}
}

func TestISCSIDenyStopsAGuestThatNeverStopsWriting(t *testing.T) {
	t.Parallel()
	a, guest := rig.Start(t, rig.Options{}), rig.SharedGuest(t, 1)
	volume := createDisk(a, "16MiB")
	d := newGuestDisk(t, a, guest)
	refused := "(set -e\n" + d.login + ") && exit 1 || [[ $? == 24 ]]"
	d.run(t, refused)
	rig.Eventually(t, "the refusal is an event", func() bool {
		page, _ := a.Client.Events(t.Context(), api.EventFilter{Volume: volume.ID})
		return slices.ContainsFunc(page.Items, func(e api.Event) bool {
			return strings.Contains(e.Message, guest.Address) && strings.Contains(e.Message, guest.IQN) &&
				strings.Contains(e.Message, "no grant")
		})
	})

	a.CLI("volume", "allow", "db", guest.Address)
	a.CLI("volume", "allow", "db", "iqn.2008-11.org.linux-kvm", "--read-only") // That is qemu's name.
	disk := d.attach(t)
	image := func() string {
		path := filepath.Join(t.TempDir(), "image")
		rig.Run(t, "qemu-img", "convert", "-f", "raw", iscsiURL(volume), path)
		return strings.Fields(rig.Run(t, "cksum", path))[0]
	}
	blank := image()
	writer := guest.Background(t,
		"timeout 170 bash -c 'while dd if=/dev/urandom of="+disk+" bs=16k count=1024 oflag=direct; do :; done'")
	rig.Eventually(t, "the guest writes", func() bool { return image() != blank })
	if _, err := a.TryCLI("volume", "delete", "db", "--yes"); err == nil ||
		!strings.Contains(err.Error(), guest.Address) {
		t.Errorf("deleting a connected volume gave %v", err)
	}

	a.CLI("volume", "deny", "db", guest.Address)
	fenced := image()
	d.run(t, "$node --logout || :\n"+refused) // The logout fails the writes that wait.
	writer()
	if image() != fenced {
		t.Error("the disk changed after deny had returned")
	}
}

func TestISCSIMultipath(t *testing.T) {
	t.Parallel()
	need.Program(t, "multipath", "udevadm")
	a, guest := rig.Start(t, rig.Options{}), rig.NewGuest(t)
	createDisk(a, "64MiB", "--allow", guest.Address)
	d := newGuestDisk(t, a, guest)
	guest.Run(t, `modprobe -a dm_multipath dm_service_time; /lib/systemd/systemd-udevd --daemon &>/dev/null
printf '%s\n' 'defaults {' 'find_multipaths no' 'path_grouping_policy multibus' '}' \
	'blacklist_exceptions {' 'property ".*"' '}' >/etc/multipath.conf`)
	d.attach(t)
	d.run(t, `iscsiadm -m session -r 1 -o new; await '[[ $(disks | wc -l) == 2 ]]'; udevadm settle; multipath
[[ $(ls /sys/block/dm-0/slaves | wc -l) == 2 ]]
head -c 2M /dev/urandom >/tmp/data; dd if=/tmp/data of=/dev/dm-0 bs=64k count=16 oflag=direct status=none
iscsiadm -m session -r 1 --logout
dd if=/tmp/data of=/dev/dm-0 bs=64k skip=16 seek=16 oflag=direct status=none
dd if=/dev/dm-0 bs=1M count=2 iflag=direct status=none | cmp - /tmp/data`)
}
