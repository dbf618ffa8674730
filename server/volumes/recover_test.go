package volumes

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/inventory"
	"stowage.dev/stowage/store/pool"
	"stowage.dev/stowage/store/tree"
	"stowage.dev/stowage/test/await"
)

func (a *appliance) manifestOf(v api.Volume) string {
	return filepath.Join(a.dir, v.Pool, "volumes", v.ID, "manifest.json")
}

func TestThePoolsAloneAreEnoughToRebuildFrom(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.addPool("other")
	a.register("one", clientIQN, "192.0.2.21")
	a.create(api.CreateVolume{Name: "disk", Type: api.TypeBlock, SizeBytes: mib, CHAP: true, Pool: "other",
		Labels: map[string]string{"a": "b"}, Grants: []api.Grant{{Who: client}, {Who: "node:one", Exclusive: true}}})
	a.create(api.CreateVolume{Name: "folder", Type: api.TypeFile, SizeBytes: mib, Protocols: []api.Protocol{"nfs4", "smb"}, Grants: []api.Grant{{Who: client}}})
	a.put("disk", "on the disk")
	a.put("folder", "in the folder")
	a.register("one", clientIQN, "192.0.2.22")
	a.snapshot("disk", "s")
	a.create(request("gone", api.TypeFile))
	a.snapshot("gone", "s")
	must(t, a.DeleteVolume(a.ctx, "gone"))
	attachment := a.attach("folder")
	handle, _, err := attachment.Tree.Lookup(tree.Caller{}, attachment.Tree.Root(), "file")
	must(t, err)
	attachment.Detach()
	a.quiesce()
	withSecrets := func() []api.Volume {
		return []api.Volume{got(a.VolumeWithSecrets(a.ctx, "disk"))(t), got(a.VolumeWithSecrets(a.ctx, "folder"))(t)}
	}
	before, volumes := a.describe(), withSecrets()

	a.loseInventory()
	a.ahead.Store(int64(2 * trashKeep))
	a.addPool("other")
	equal(t, a.needsAttention("`stowage recover` brings them back"), true)
	a.awaitEvent("pool.mismatch", "does not know")
	equal(t, len(got(a.Audit(a.ctx, "other"))(t).Unknown), 2)
	equal(t, got(a.Recover(a.ctx))(t), api.Recovery{Volumes: []string{"disk", "folder", "gone"}, Snapshots: []string{"disk@s", "gone@s"}})
	equal(t, got(a.Recover(a.ctx))(t), api.Recovery{})
	a.expireTrash(a.lookUp("folder").site)
	a.quiesce()
	equal(t, a.describe(), before)
	equal(t, withSecrets(), volumes)
	got(a.attach("folder").Tree.GetAttr(handle))(t)
	equal(t, []bool{a.admits("disk", "192.0.2.22", clientIQN), a.needsAttention("stowage recover")}, []bool{true, false})
	a.requireTidy()
}

func TestRecoverRenamesOrLeavesAloneAndSaysSo(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	long := strings.Repeat("n", 63)
	first := a.create(request(long, api.TypeBlock))
	a.put(long, "first")
	damaged, newer, odd := a.create(request("damaged", api.TypeFile)), a.create(request("newer", api.TypeFile)), a.create(request("odd", api.TypeFile))
	a.loseInventory()
	must(t, os.WriteFile(a.manifestOf(damaged), []byte("{"), 0o600))
	must(t, os.WriteFile(a.manifestOf(newer), []byte(`{"version": 99}`), 0o600))
	must(t, os.WriteFile(a.manifestOf(odd), bytes.Replace(got(os.ReadFile(a.manifestOf(odd)))(t), []byte(`"odd"`), []byte(`"a\nb"`), 1), 0o600))
	stray := a.folder("default/volumes/notes")
	a.create(request(long, api.TypeBlock))

	recovery := got(a.Recover(a.ctx))(t)
	equal(t, len(recovery.Volumes), 1)
	equal(t, []string{a.await(recovery.Volumes[0]).ID, a.text(recovery.Volumes[0]), a.text(long)}, []string{first.ID, "first", ""})
	for _, words := range []string{"is taken", "is damaged", "upgrade", "cannot name", "notes"} {
		if !strings.Contains(strings.Join(recovery.Problems, "\n"), words) {
			t.Errorf("%q is not among %q", words, recovery.Problems)
		}
	}
	a.restart()
	for _, path := range []string{a.manifestOf(damaged), a.manifestOf(newer), a.manifestOf(odd), stray} {
		got(os.Stat(path))(t)
	}
}

func TestADamagedManifestIsWrittenAgainFromTheInventory(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	used, idle := a.create(request("used", api.TypeBlock)), a.create(request("idle", api.TypeFile))
	must(t, os.WriteFile(a.manifestOf(used), []byte("noise"), 0o600))
	must(t, os.Remove(a.manifestOf(idle)))
	equal(t, len(got(a.Audit(a.ctx, "default"))(t).Missing), 2)
	a.put("used", "still served")
	a.awaitEvent("volume.fault", "written again")
	a.quiesce()
	equal(t, len(got(a.Recover(a.ctx))(t).Problems), 1)
	a.quiesce()
	a.requireTidy()
}

func TestAVolumeRemovedByHandIsReportedAndCanBeDeleted(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	must(t, os.RemoveAll(filepath.Dir(a.manifestOf(a.create(request("db", api.TypeBlock))))))
	a.restart()
	a.awaitEvent("pool.mismatch", "lacks the folders")
	equal(t, a.admits("db", client, clientIQN), false)
	equal(t, strings.Contains(a.await("db").Problem, "is missing"), true)
	if errOf(a.Allow(a.ctx, "db", api.Grant{Who: "192.0.2.12"})) == nil {
		t.Fatal("a grant was acknowledged with no manifest")
	}
	got(a.Deny(a.ctx, "db", client))(t)
	must(t, a.DeleteVolume(a.ctx, "db"))
	must(t, a.PurgeVolume(a.ctx, "db"))
	a.requireTidy()
}

func TestAnOldInventoryDoesNotPurgeWhatHasBeenUndeletedSince(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.create(request("db", api.TypeBlock))
	a.put("db", "precious")
	must(t, a.DeleteVolume(a.ctx, "db"))
	a.quiesce()
	old := got(a.db.Load())(t)
	got(a.UndeleteVolume(a.ctx, "db", api.Undelete{}))(t)
	must(t, a.db.Save(old))
	a.ahead.Store(int64(2 * trashKeep))
	a.restart()
	a.awaitEvent("pool.mismatch", "is not purged")
	a.quiesce()
	got(a.UndeleteVolume(a.ctx, "db", api.Undelete{}))(t)
	equal(t, a.text("db"), "precious")
}

func TestADamagedRowStopsTheStartWithTheWayOut(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.create(request("db", api.TypeBlock))
	rows := got(a.db.Load())(t)
	rows.Volumes[0].Manifest = "{"
	must(t, a.db.Save(rows))
	if _, err := Open(a.ctx, a.config); !errors.Is(err, inventory.ErrDamaged) || !strings.Contains(err.Error(), "stowage recover") {
		t.Fatalf("got %v", err)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add([]byte(`{"protocols":["nfs4","smb"],"smb_password":"x","grants":[{"who":"node:a"},{"who":"::ffff:10.0.0.1"}],"labels":{"a":"b"}}`))
	f.Add([]byte(`{"grants":[{"who":"node:a","exclusive":true}],"nodes":[{"name":"a","addresses":["10.0.0.1",""]}]}`))
	f.Add([]byte(`{"grants":[{"who":"node:a"}],"nodes":[{"name":"a","addresses":["10.0.0.1"]}],"source":{"volume":""}}`))
	f.Fuzz(func(t *testing.T, settings []byte) {
		m := &Manager{config: Config{now: time.Now}}
		found := &salvage{manager: m, site: &site{}, names: set[string]{}, nodes: map[string]inventory.Node{}}
		if found.addVolumeLocked(pool.Manifest{Name: "db", Type: pool.File, SizeBytes: mib, Settings: settings}) != nil {
			return
		}
		m.nodes = found.nodes
		r := got(recordOf(got(found.rows())(t).Volumes[0]))(t)
		got(m.grantedNodesLocked(&r))(t)
		for _, grant := range m.accessGrantsLocked(&r) {
			if !grant.Network.IsValid() {
				t.Fatalf("a grant of %+v has no network", r.Grants)
			}
		}
	})
}

// backUp returns a function that starts the appliance on the inventory as it is now.
func (a *appliance) backUp() (goBack func()) {
	rows := got(a.config.Inventory.Load())(a.t)
	return func() {
		must(a.t, a.config.Inventory.Save(rows))
		a.restart()
		a.quiesce()
	}
}

func TestAnOldInventoryKeepsCopiesThatHaveSinceEnded(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.create(request("db", api.TypeBlock))
	clone := request("clone", api.TypeBlock)
	clone.From = "db"
	for _, begin := range []func(){
		func() { got(a.CreateVolume(a.ctx, clone))(t) },
		func() { got(a.CreateSnapshot(a.ctx, api.CreateSnapshot{Volume: "clone", Name: "s"}))(t) },
	} {
		reached, release := a.stall(a.folder("default"), "rename incoming to data")
		begin()
		<-reached
		goBack := a.backUp()
		release()
		a.awaitCopies()
		a.put("clone", "only copy")
		goBack()
		equal(t, a.text("clone"), "only copy")
	}
	equal(t, got(a.Snapshot(a.ctx, "clone@s"))(t).State, api.StateReady)
}

func TestAnOldInventoryDoesNotTrashADiskThatWasBlankThen(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.create(request("db", api.TypeBlock))
	must(t, a.DeleteVolume(a.ctx, "db"))
	goBack := a.backUp()
	got(a.UndeleteVolume(a.ctx, "db", api.Undelete{}))(t)
	a.put("db", "only copy")
	goBack()
	a.quiesce()
	refused(t, a.PurgeVolume(a.ctx, "db"), api.CodePrecondition, "undeleted")
}

func TestAnOldInventoryCountsTheTrashsTimeFromTheLatestDelete(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.create(request("db", api.TypeFile))
	must(t, a.DeleteVolume(a.ctx, "db"))
	v := a.inTrash("db")[0]
	v.turn <- struct{}{}
	r := v.current()
	deletedAt := *r.DeletedAt
	r.DeletedAt = new(deletedAt.Add(-a.config.TrashKeep)) // The manifest keeps the later time.
	must(t, a.commit(v, r))
	v.turn.release()
	await.Until(t, "it has the later time", func() bool {
		a.expireTrash(v.site)
		return v.record.Load().DeletedAt.Equal(deletedAt)
	})
	equal(t, a.names(api.VolumeFilter{Deleted: true}), []string{"db"})
}
