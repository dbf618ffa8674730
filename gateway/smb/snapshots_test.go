package smb

import (
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/tree"
	"stowage.dev/stowage/test/need"
)

func TestSnapshotsAreReadOnlyAndLeadNowhereElse(t *testing.T) {
	r := newRig(t)
	need.That(t, r.smbd.ownMounts, "root outside a container, to make a mount namespace")
	const version = "@GMT-2026.01.02-03.04.05"
	monday := tree.ServedSnapshot{
		ID: store.NewID(), Name: "monday", Path: filepath.Join(r.store.Dir, "private", "data"),
		CreatedAt: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
	}
	must(t, os.Mkdir(filepath.Dir(monday.Path), 0o700))
	must(t, makeDirs(0o777, monday.Path, monday.Path+"/dir"))
	must(t, os.WriteFile(monday.Path+"/dir/file", []byte("of monday"), 0o644))
	must(t, os.WriteFile(monday.Path+"/secret", []byte("root's"), 0o600))
	must(t, os.WriteFile(r.store.Dir+"/outside", []byte("outside"), 0o644))
	must(t, os.Symlink(r.store.Dir+"/outside", monday.Path+"/file-link"))
	must(t, os.Symlink(r.store.Dir, monday.Path+"/dir-link"))
	must(t, os.Symlink("../../outside", monday.Path+"/relative-link"))

	var served atomic.Pointer[[]tree.ServedSnapshot]
	served.Store(&[]tree.ServedSnapshot{monday})
	edits := []func(*access.Export){
		grants(grant(here+"/32", access.Rights{}), grant(there+"/32", access.Rights{RootSquash: true})),
		func(e *access.Export) { e.Snapshots = func() []tree.ServedSnapshot { return *served.Load() } },
	}
	r.add("share", edits...)
	export := r.Table.ByName("share").Export()
	must(t, os.Mkdir(export.Path+"/dir", 0o777))
	must(t, os.WriteFile(export.Path+"/dir/file", []byte("live"), 0o644))
	r.add("own", edits...)
	own := r.Table.ByName("own").Export().Path + "/.snapshots"
	must(t, os.Mkdir(own, 0o755))
	must(t, os.WriteFile(own+"/mine", nil, 0o644))
	// The snapshot's symlink has become a directory since.
	must(t, os.Mkdir(export.Path+"/dir-link", 0o777))
	shows := func(output, words string) {
		t.Helper()
		if !strings.Contains(output, words) {
			t.Errorf("smbclient should show %q:\n%s", words, output)
		}
	}

	output, _ := r.try(here, "share", "allinfo dir/file")
	shows(output, version)
	if output := r.works(here, "share", "recurse; ls"); strings.Contains(output, "monday") {
		t.Errorf("a walk of the share enters the snapshots:\n%s", output)
	}
	for _, root := range []string{version, ".snapshots/monday"} {
		shows(r.works(there, "share", "get "+root+"/dir/file -"), "of monday")
		r.fails("ACCESS_DENIED", there, "share", "get "+root+"/secret -")
		// smbclient goes on after a failure, and prints each.
		attempts := []string{
			"get @/file-link -", "get @/relative-link -", "get @/dir-link/outside -", "put outside @/dir/file",
			"put outside @/new", "mkdir @/new", "rm @/dir/file", "rename @/dir/file moved",
			"hardlink @/dir/file linked", "setea @/dir/file name value",
		}
		output, _ := r.try(here, "share", strings.ReplaceAll(strings.Join(attempts, ";"), "@", root))
		if strings.Count(output, "NT_STATUS_") < len(attempts) {
			t.Errorf("all of %q should fail in %s:\n%s", attempts, root, output)
		}
	}
	if data, err := os.ReadFile(monday.Path + "/dir/file"); string(data) != "of monday" {
		t.Errorf("the snapshot's file has %q: %v", data, err)
	}
	if !exists(export.Path + "/dir/file") {
		t.Error("a change of a previous version went to the volume")
	}
	if mounts, _ := os.ReadFile("/proc/self/mountinfo"); strings.Contains(string(mounts), export.ID.String()) {
		t.Errorf("smbd's mounts have reached the host:\n%s", mounts)
	}

	shows(r.works(here, "own", "ls .snapshots/*"), "mine")
	shows(r.works(here, "own", "get "+version+"/secret -"), "root's")

	served.Store(new([]tree.ServedSnapshot))
	r.Table.SnapshotsChanged(export.ID)
	await(t, "the mount point is gone", func() bool { return !exists(export.Path + "/.snapshots") })
	r.fails("NOT_FOUND", here, "share", "get "+version+"/secret -")
}

func TestSnapshotsOfOneSecondGetDifferentVersions(t *testing.T) {
	at := time.Date(2026, 1, 2, 3, 4, 5, 0, time.FixedZone("", 3600))
	names := versionNames([]tree.ServedSnapshot{
		{Path: "second", CreatedAt: at.Add(time.Millisecond)}, {Path: "first", CreatedAt: at},
	})
	if names["@GMT-2026.01.02-02.04.05"] != "first" || names["@GMT-2026.01.02-02.04.06"] != "second" {
		t.Errorf("got %v", names)
	}
}
