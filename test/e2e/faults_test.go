package e2e

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/initiator"
	"stowage.dev/stowage/test/nfs3client"
	"stowage.dev/stowage/test/nfsclient"
	"stowage.dev/stowage/test/rig"
)

const (
	nfs3ErrIO     = nfs3client.Status(5)
	mediumError   = 0x03
	hardwareError = 0x04
)

// startWithFaultyPool returns a user of the pool "bad", which can be made to fail, and one of a healthy pool.
func startWithFaultyPool(t *testing.T) (a *rig.Appliance, filesystem *rig.Faulty, bad, good *poolUser) {
	t.Helper()
	filesystem = rig.MountFaulty(t)
	a = rig.Start(t, rig.Options{})
	a.CLI("pool", "add", "bad", filesystem.Dir)
	return a, filesystem, newPoolUser(t, a, "bad"), newPoolUser(t, a, "default")
}

func isIOError(err error) bool {
	status, isSCSI := errors.AsType[initiator.Status](err)
	return isSCSI && (status.Key == mediumError || status.Key == hardwareError) || errors.Is(err, nfs3ErrIO) ||
		errors.Is(err, nfsclient.Status(nfs.NFS4ERR_IO))
}

func requireIOError(t *testing.T, what string, err error) {
	t.Helper()
	if !isIOError(err) {
		t.Errorf("%s gave %v, want an I/O error", what, err)
	}
}

func createOnBadPool(t *testing.T, a *rig.Appliance) error {
	_, err := a.Client.CreateVolume(t.Context(), api.CreateVolume{
		Name: "new", Pool: "bad", Type: api.TypeBlock, SizeBytes: 1 << 20,
	})
	return err
}

func TestAFailedWriteIsAnErrorAndAnEvent(t *testing.T) {
	t.Parallel()
	a, filesystem, bad, good := startWithFaultyPool(t)
	filesystem.Set(rig.WritesFail)
	for protocol, write := range bad.stableWrites('b') {
		requireIOError(t, protocol, write())
	}
	requireRefusal(t, createOnBadPool(t, a), api.CodeInternal, `"new"`, "input/output error", "dmesg")
	awaitErrorEvent(t, a, "volume.fault", bad.disk.Name, "input/output error")
	awaitErrorEvent(t, a, "volume.fault", bad.files.Name, "input/output error")
	good.requireWorks('b')

	filesystem.Set(rig.Healthy)
	bad.requireWorks('c')
	noError(t, "repeating the create", createOnBadPool(t, a))
}

func TestAfterAFailedSyncALaterOneProvesNothing(t *testing.T) {
	t.Parallel()
	a, filesystem, bad, good := startWithFaultyPool(t)
	_, err := bad.iscsi.Run(initiator.Write(8, pageOf('b')))
	noError(t, "iSCSI", err)
	written4, err := bad.v4.Write(nfsclient.File{Handle: bad.file4}, 4096, pageOf('b'), nfs.UNSTABLE4)
	noError(t, "NFSv4", err)
	written3, err := bad.v3.Write(bad.file3, 4096, pageOf('b'), false)
	noError(t, "NFSv3", err)

	filesystem.Set(rig.SyncsFail)
	_, err = bad.iscsi.Run(initiator.SynchronizeCache())
	requireIOError(t, "SYNCHRONIZE CACHE", err)
	_, err = bad.v4.Commit(bad.file4)
	requireIOError(t, "NFSv4 COMMIT", err)
	_, err = bad.v3.Commit(bad.file3)
	requireIOError(t, "NFSv3 COMMIT", err)
	_, err = bad.v4.Mkdir(bad.root, "dir")
	requireIOError(t, "NFSv4 CREATE", err)
	requireIOError(t, "NFSv3 LINK", bad.v3.Link(bad.file3, bad.root, "link"))
	requireIOError(t, "NFSv3 SETATTR", bad.v3.Chmod(bad.file3, 0o600))
	for protocol, write := range bad.stableWrites('a') {
		requireIOError(t, "a stable write over "+protocol, write())
	}
	requireRefusal(t, createOnBadPool(t, a), api.CodeInternal, `"new"`, "input/output error")
	awaitErrorEvent(t, a, "volume.fault", bad.disk.Name, "sync")
	awaitErrorEvent(t, a, "volume.fault", bad.files.Name, "sync")
	good.requireWorks('b')

	filesystem.Set(rig.Healthy)
	_, err = bad.iscsi.Run(initiator.SynchronizeCache())
	requireIOError(t, "a second SYNCHRONIZE CACHE", err)
	if verifier, err := bad.v4.Commit(bad.file4); err != nil || verifier == written4.Writeverf {
		t.Errorf("a second NFSv4 COMMIT gave %v and the verifier %x, want a new one", err,
			binary.BigEndian.Uint64(verifier[:]))
	}
	if verifier, err := bad.v3.Commit(bad.file3); err != nil || verifier == written3 {
		t.Errorf("a second NFSv3 COMMIT gave %v and the verifier %x, want a new one", err, verifier)
	}
	bad.awaitReturn('a')
	bad.requireWorks('c')
}

func TestALostPoolGoesOfflineAloneAndComesBack(t *testing.T) {
	t.Parallel()
	heal := func(f *rig.Faulty) { f.Set(rig.Healthy) }
	for name, outage := range map[string]struct {
		begin, end func(*rig.Faulty)
		cause      string
	}{
		"read-only": {func(f *rig.Faulty) { f.Set(rig.ReadOnly) }, heal, "read-only file system"},
		"vanished":  {(*rig.Faulty).Vanish, (*rig.Faulty).Return, "not mounted"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, filesystem, bad, good := startWithFaultyPool(t)
			outage.begin(filesystem)
			awaitErrorEvent(t, a, "pool.offline", `"bad"`, outage.cause)
			for protocol, write := range bad.stableWrites('b') {
				if write() == nil {
					t.Errorf("%s took a write", protocol)
				}
			}
			requireRefusal(t, createOnBadPool(t, a), api.CodeUnavailable, `"bad"`, outage.cause)
			if state := a.Volume(bad.disk.Name).State; state != api.StateOffline {
				t.Errorf("the disk is %s", state)
			}
			good.requireWorks('b')
			if name == "vanished" && rig.Run(t, "ls", "-A", filesystem.Dir) != "" {
				t.Error("something was written to the empty mount point")
			}

			outage.end(filesystem)
			bad.awaitReturn('a')
			bad.requireWorks('c')
		})
	}
}

func TestAHungPoolStallsNoOther(t *testing.T) {
	t.Parallel()
	a, filesystem, bad, good := startWithFaultyPool(t)
	filesystem.Set(rig.Hung)
	stuck := bad.stableWrites('b')
	answers := make(chan error, len(stuck))
	for _, write := range stuck {
		go func() { answers <- write() }()
	}
	good.requireWorks('b')
	awaitErrorEvent(t, a, "pool.offline", `"bad"`, "does not answer")
	requireRefusal(t, createOnBadPool(t, a), api.CodeUnavailable, `"bad"`, "does not answer")
	good.awaitReturn('b') // Its session has lain idle, and answered no ping.
	good.requireWorks('c')
	a.CLI("snapshot", "create", good.disk.Name+"@meanwhile")
	if listed := a.CLI("volume", "list"); !mentions(listed, bad.disk.Name, "offline") {
		t.Errorf("the list shows no offline volume:\n%s", listed)
	}
	waiting := len(stuck)
	for ; len(answers) > 0; waiting-- {
		if <-answers == nil {
			t.Error("a write was acknowledged while its disk hung")
		}
	}

	filesystem.Set(rig.Healthy)
	for range waiting {
		noError(t, "a write that had waited", <-answers)
	}
	bad.awaitReturn('b')
}

func TestAFullDataDirectoryRefusesChangesAndVolumesCarryOn(t *testing.T) {
	t.Parallel()
	small := rig.TempDir(t)
	rig.NeedLab(t)
	rig.Run(t, "mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", small)
	t.Cleanup(func() { _, _ = rig.Try("umount", "--lazy", small) })
	a := rig.Start(t, rig.Options{DataDir: filepath.Join(small, "data")})
	a.CLI("pool", "add", "spacious", rig.TempDir(t))
	user := newPoolUser(t, a, "spacious")
	filler := filepath.Join(small, "filler")
	if os.WriteFile(filler, make([]byte, 24<<20), 0o600) == nil {
		t.Fatal("the filesystem did not fill")
	}

	// The inventory has space reserved, which takes a while to use up.
	var kept string
	var err error
	for round := 0; err == nil && round < 10_000; round++ {
		labels := map[string]string{}
		for i := range 60 {
			labels[fmt.Sprint("key", i)] = fmt.Sprint(round, strings.Repeat("x", 240))
		}
		if _, err = a.Client.UpdateVolume(t.Context(), user.disk.ID, api.UpdateVolume{Labels: &labels}); err == nil {
			kept = fmt.Sprint(round)
		} else if got := a.Volume(user.disk.ID).Labels["key0"]; got == labels["key0"] {
			kept = fmt.Sprint(round) // The change was recorded, but marking it as applied found no space.
		}
	}
	requireRefusal(t, err, api.CodeNoSpace, "inventory", "free some space")
	awaitErrorEvent(t, a, "inventory.failed", "no space")
	user.requireWorks('b')
	_, err = user.v4.Create(user.root, "opened")
	noError(t, "an OPEN whose client cannot be recorded", err)
	awaitErrorEvent(t, a, "nfs.failed", "no space")

	a.Crash()
	user.awaitReturn('b')
	if got := strings.TrimRight(a.Volume(user.disk.ID).Labels["key0"], "x"); got != kept {
		t.Errorf("after a restart the label is %q, want %q", got, kept)
	}
	noError(t, "freeing space", os.Remove(filler))
	a.CLI("volume", "resize", user.disk.Name, "32MiB")
}

func TestADataDirectoryThatCannotSyncAcknowledgesNoChange(t *testing.T) {
	t.Parallel()
	filesystem := rig.MountFaulty(t)
	a := rig.Start(t, rig.Options{
		DataDir: filepath.Join(filesystem.Dir, "data"), Args: []string{"--default-pool", rig.TempDir(t)},
	})
	user := newPoolUser(t, a, "default")
	filesystem.Set(rig.SyncsFail)
	_, err := a.Client.CreateSnapshot(t.Context(), api.CreateSnapshot{Volume: user.disk.ID, Name: "s"})
	requireRefusal(t, err, api.CodeInternal, "inventory", "check the disk")
	_, err = a.Client.CreateToken(t.Context(), api.CreateToken{Name: "new", Role: api.RoleViewer})
	requireRefusal(t, err, api.CodeInternal, "inventory", "check the disk")
	awaitErrorEvent(t, a, "inventory.failed", "check the disk")
	user.requireWorks('b')

	filesystem.Set(rig.Healthy)
	a.CLI("snapshot", "create", user.disk.Name+"@s")
}

func TestADamagedManifestIsReportedAndWrittenAgain(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{})
	user := newPoolUser(t, a, "default")
	user.disconnect()
	a.Stop()
	manifest := func(v api.Volume) string { return filepath.Join(a.DataDir, "pool", "volumes", v.ID, "manifest.json") }
	noError(t, "cutting a manifest short", os.Truncate(manifest(user.disk), 40))
	noError(t, "removing a manifest", os.Remove(manifest(user.files)))
	a.Start()
	user.awaitReturn('a')
	for _, v := range []api.Volume{user.disk, user.files} {
		awaitErrorEvent(t, a, "volume.fault", v.Name, "manifest")
		rig.Eventually(t, "the manifest of "+v.Name+" is complete", func() bool {
			text, _ := os.ReadFile(manifest(v))
			return json.Valid(text) && mentions(string(text), v.Name, rig.Network)
		})
	}
}

func TestADamagedInventoryStopsTheStartAndItsAdviceWorks(t *testing.T) {
	t.Parallel()
	a := rig.Start(t, rig.Options{})
	user := newPoolUser(t, a, "default")
	user.disconnect()
	a.Stop()
	inventory := filepath.Join(a.DataDir, "inventory.db")
	intact, err := os.ReadFile(inventory)
	noError(t, "reading the inventory", err)
	for what, damaged := range map[string][]byte{
		"its header overwritten": append(pageOf('x'), intact[4096:]...),
		"its tables overwritten": append(intact[:4096:4096], make([]byte, len(intact)-4096)...),
		"its end cut off":        intact[:len(intact)/2],
	} {
		noError(t, "damaging the inventory", os.WriteFile(inventory, damaged, 0o600))
		output, err := rig.Try("timeout", "60", rig.Stowage(t), "serve", "--data-dir", a.DataDir, "--api", "off",
			"--iscsi", a.Host+":3260", "--nfs", "off")
		if err == nil || !mentions(output, "is damaged", "move inventory.db* aside", "stowage recover") {
			t.Errorf("with %s the start gave %v: %s", what, err, output)
		}
	}

	rig.Run(t, "sh", "-c", `mv "$0"* "$1"`, inventory, rig.TempDir(t))
	a.Start()
	a.CLI("recover")
	user.awaitReturn('a')
}
