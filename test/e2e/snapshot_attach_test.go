package e2e

import (
	"fmt"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/rig"
)

// snapshotAsDisk describes a snapshot's target as if it were a volume's.
func snapshotAsDisk(volume api.Volume, snapshot api.Snapshot) api.Volume {
	target := *volume.ISCSI
	target.Target = snapshot.ISCSITarget
	volume.ID, volume.ISCSI = snapshot.ID, &target
	return volume
}

func TestADisksSnapshotIsAttachedReadOnlyByLinux(t *testing.T) {
	t.Parallel()
	a, guest := rig.Start(t, rig.Options{}), rig.SharedGuest(t, 1)
	volume := createDisk(a, "64MiB", "--chap", "--allow", guest.Address)
	live := newGuestDisk(t, a, guest)
	live.attach(t)
	live.run(t, `mkfs.ext4 -q $disk; mount --mkdir $disk $dir; echo monday >$dir/note; fsfreeze -f $dir`)
	snapshot := shown[api.Snapshot](t, a, "snapshot", "create", "db@monday")
	live.run(t, `fsfreeze -u $dir; rm $dir/note; sync -f $dir`)

	old := guestDisk{guest: guest, volume: snapshotAsDisk(volume, snapshot)}
	for line := range strings.Lines(a.CLI("snapshot", "show", "db@monday", "--show-secrets")) {
		if strings.HasPrefix(line, "iscsiadm ") {
			old.login += line
		}
	}
	t.Cleanup(func() {
		_, _ = guest.Try(old.script(`timeout 30 umount $dir || :; $node --logout || :; $node -o delete`))
	})
	old.attach(t)
	old.run(t, `[[ $(blockdev --getro $disk) == 1 ]]
mount --mkdir -o ro,noload $disk $dir; [[ $(<$dir/note) == monday ]]`)
	refusedWith(t, a, "a client has it attached", "snapshot", "delete", "db@monday", "--yes")

	old.run(t, `umount $dir; $node --logout`)
	rig.Eventually(t, "the snapshot can be deleted", func() bool {
		_, err := a.TryCLI("snapshot", "delete", "db@monday", "--yes")
		return err == nil
	})
	live.run(t, `[[ ! -e $dir/note ]]; echo tuesday >$dir/note; sync -f $dir`)
}

func TestADisksSnapshotIsServedOnlyToItsVolumesClients(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{})
	volume := createDisk(a, "64MiB", "--allow", rig.Network)
	createOpen(a, "other", "--type", "block", "--size", "1MiB")
	onDisk(t, a, "db", "write -P 1 15M 2M")
	snapshot := shown[api.Snapshot](t, a, "snapshot", "create", "db@s")
	onDisk(t, a, "db", "write -P 2 15M 2M")
	read := func(disk api.Volume) error {
		_, err := rig.Try("qemu-io", "-r", "-f", "raw",
			"-c", "read -P 1 15M 2M", "-c", "read -P 0 48M 1M", iscsiURL(disk))
		return err
	}
	old := snapshotAsDisk(volume, snapshot)
	must(t, read(old))
	output, err := rig.Try("qemu-io", "-f", "raw", "-c", "write 15M 1M", iscsiURL(old))
	if !strings.Contains(fmt.Sprint(output, err), "write protected") {
		t.Errorf("a write to the snapshot gave %q and %v", output, err)
	}

	a.CLI("volume", "deny", "db", rig.Network)
	if read(old) == nil {
		t.Error("a client without a grant read the snapshot")
	}
	old.ISCSI.Target = a.Volume("other").ISCSI.Target + ":" + snapshot.ID
	if read(old) == nil {
		t.Error("the grant for another volume gave access to the snapshot")
	}
}
