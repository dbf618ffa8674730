package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/fakelustre"
	"stowage.dev/stowage/test/rig"
)

func TestAFullPoolGivesCleanErrorsAndRecovers(t *testing.T) {
	t.Parallel()
	xfs := rig.MountXFS(t, 320<<20)
	a := rig.Start(t, rig.Options{})
	addDefaultPool(a, "small", xfs.Dir)
	refusedWith(t, a, "small", "volume", "create", "huge", "--type", "block", "--size", "1GiB")
	createOpen(a, "disk", "--type", "block", "--size", "64MiB")
	createOpen(a, "files", "--type", "file", "--size", "64MiB")
	createOpen(a, "spare", "--type", "block", "--size", "1MiB")
	onDisk(t, a, "disk", "write -P 1 0 1M")
	guest := rig.SharedGuest(t, 1)
	dir := mountInGuest(t, guest, a, "files")
	guest.Runf(t, "echo kept >%s/before", dir)

	filler := filepath.Join(xfs.Dir, "filler")
	free := shown[api.Pool](t, a, "pool", "show", "small").Space.FreeBytes
	rig.Run(t, "fallocate", "--length", strconv.FormatInt(free-2<<20, 10), filler)
	output, err := rig.Try("qemu-io", "-f", "raw", "-c", "write -P 2 8M 32M", iscsiURL(a.Volume("disk")))
	if err == nil || !strings.Contains(output, "No space left") {
		t.Fatalf("a write to the full pool gave %v: %s", err, output)
	}
	guest.Runf(t, `
		output=$(dd if=/dev/zero of=%s/big bs=1M count=8 conv=fsync 2>&1) && exit 1
		grep 'No space left' <<<"$output"
		grep kept %[1]s/before`, dir)
	onDisk(t, a, "disk", "read -P 1 0 1M")
	rig.Eventually(t, "an event reports the full pool", func() bool {
		return slices.ContainsFunc(shown[[]api.Event](t, a, "events"), func(event api.Event) bool {
			return event.Pool == "small" && event.Severity != api.SeverityInfo && strings.Contains(event.Message, "%")
		})
	})
	a.CLI("volume", "delete", "spare", "--yes")

	if err := os.Remove(filler); err != nil {
		t.Fatal(err)
	}
	onDisk(t, a, "disk", "write -P 2 8M 32M", "flush", "read -P 2 8M 32M", "read -P 1 0 1M")
	guest.Runf(t, "dd if=/dev/zero of=%s/big bs=1M count=2 conv=fsync", dir)
}

func TestALostInventoryIsRebuiltFromThePool(t *testing.T) {
	t.Parallel()
	poolDir := rig.TempDir(t)
	a := rig.Start(t, rig.Options{Args: []string{"--nfs-lease", "5s"}})
	addDefaultPool(a, "kept", poolDir)
	grants := []api.Grant{{Who: rig.Network}}
	disk := a.Create(api.CreateVolume{Name: "disk", Type: api.TypeBlock, SizeBytes: 16 << 20, CHAP: true,
		Grants: grants, Labels: map[string]string{"team": "red"}})
	files := a.Create(api.CreateVolume{Name: "files", Type: api.TypeFile, SizeBytes: 16 << 20, Grants: grants})
	onDisk(t, a, "disk", "write -P 1 0 1M")
	a.CLI("snapshot", "create", "disk@first")
	onDisk(t, a, "disk", "write -P 2 0 1M")
	createOpen(a, "binned", "--type", "file", "--size", "1MiB")
	a.CLI("volume", "delete", "binned", "--yes")
	guest := rig.SharedGuest(t, 2)
	dir := mountInGuest(t, guest, a, "files")
	guest.Runf(t, "mkdir %s/dir; echo kept >%[1]s/dir/note; mount --mkdir --bind %[1]s/dir %[1]s.held", dir)
	t.Cleanup(func() { _, _ = guest.Try("umount --force --lazy " + dir + ".held") })

	a.Kill()
	a.DataDir = filepath.Join(rig.TempDir(t), "fresh")
	a.Start()
	a.CLI("pool", "add", "kept", poolDir)
	if output, err := a.TryCLI("doctor"); err == nil || !strings.Contains(output, "stowage recover") {
		t.Errorf("before the recovery, doctor gave %v:\n%s", err, output)
	}
	a.CLI("recover")

	if back := a.Volume("disk"); back.ID != disk.ID || back.Labels["team"] != "red" ||
		*back.ISCSI.CHAP != *disk.ISCSI.CHAP || a.Volume("files").ID != files.ID {
		t.Errorf("%+v came back as %+v", disk, back)
	}
	onDisk(t, a, "disk", "read -P 2 0 1M")
	createOpen(a, "earlier", "--from", "disk@first", "--pool", "kept")
	onDisk(t, a, "earlier", "read -P 1 0 1M")
	a.CLI("volume", "undelete", "binned")
	// The bind mount can't look its directory up again, so this works only if the old handle does.
	guest.Runf(t, `
		echo more >%s.held/second
		umount %[1]s.held %[1]s
		mount -t nfs %s:/files %[1]s
		test "$(cat %[1]s/dir/{note,second})" = $'kept\nmore'`, dir, a.Host)
}

func TestAnUnmountedPoolIsLeftAloneAndComesBack(t *testing.T) {
	t.Parallel()
	xfs := rig.MountXFS(t, 320<<20)
	a := rig.Start(t, rig.Options{})
	a.CLI("pool", "add", "away", xfs.Dir)
	createOpen(a, "disk", "--type", "block", "--size", "16MiB", "--pool", "away")
	onDisk(t, a, "disk", "write -P 1 0 1M", "flush")
	a.Stop()
	xfs.Unmount()
	a.Start()

	refusedWith(t, a, "offline", "volume", "create", "new", "--type", "file", "--size", "1MiB", "--pool", "away")
	createOpen(a, "elsewhere", "--type", "block", "--size", "1MiB")
	onDisk(t, a, "elsewhere", "write 0 4k")
	if entries, err := os.ReadDir(xfs.Dir); len(entries) > 0 || err != nil {
		t.Errorf("the mount point holds %v, %v", entries, err)
	}
	xfs.Mount()
	rig.Eventually(t, "the volume is back", func() bool { return a.Volume("disk").State == api.StateReady })
	onDisk(t, a, "disk", "read -P 1 0 1M")
}

func TestASecondApplianceTakesOverAStandInForLustre(t *testing.T) {
	t.Parallel()
	lustre := fakelustre.New(t, rig.TempDir(t), fakelustre.Site{Enforced: true})
	dir := filepath.Join(lustre.Dir, "stowage")
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	first, second := rig.Start(t, rig.OnLustre(t, lustre, "flock")), rig.Start(t, rig.OnLustre(t, lustre, "localflock"))
	addDefaultPool(first, "scratch", dir)
	files := first.Create(api.CreateVolume{Name: "files", Type: api.TypeFile, SizeBytes: 16 << 20,
		Stripes: &api.Stripes{Count: 2}})
	want := api.LustreFolder{MGS: fakelustre.MGS, FSName: fakelustre.FSName,
		Path: "/stowage/volumes/" + files.ID + "/data"}
	if files.SizeMethod != api.SizeByQuota || files.Lustre == nil || *files.Lustre != want {
		t.Errorf("its size method is %s, at %+v", files.SizeMethod, files.Lustre)
	}
	lfs, data := rig.Build(t, "test/fakelustre/lfs"), lustre.Dir+want.Path
	project := strings.Fields(rig.Run(t, lfs, "project", "-d", data))[0]
	quota := rig.Run(t, lfs, "quota", "-q", "-p", project, lustre.Dir)
	layout := rig.Run(t, lfs, "getstripe", "-d", data)
	if strings.Fields(quota)[3] != "16384" || !strings.HasPrefix(layout, "stripe_count:  2") {
		t.Errorf("project %s has %s and %s", project, quota, layout)
	}
	createOpen(first, "disk", "--type", "block", "--size", "16MiB")
	onDisk(t, first, "disk", "write -P 1 0 1M", "flush")

	refusedWith(t, second, "localflock", "pool", "add", "scratch", dir)
	second.Stop()
	second.Wrapper = rig.OnLustre(t, lustre, "flock").Wrapper
	second.Start()
	refusedWith(t, second, "in use", "pool", "add", "scratch", dir)
	first.Kill()
	second.CLI("pool", "add", "scratch", dir)
	second.CLI("recover")
	if got := second.Volume("files"); got.ID != files.ID || got.SizeMethod != api.SizeByQuota {
		t.Errorf("it was taken over as %+v", got)
	}
	onDisk(t, second, "disk", "read -P 1 0 1M")

	first.Start()
	if pool := shown[api.Pool](t, first, "pool", "show", "scratch"); pool.State != api.PoolOffline {
		t.Errorf("when the first came back, its pool was %+v", pool)
	}
}
