package e2e

import (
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
