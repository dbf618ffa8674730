package volumes

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/await"
)

func TestAVolumeFromCreateToPurge(t *testing.T) {
	eachType(t, func(t *testing.T, kind api.VolumeType) {
		a := newAppliance(t)
		made := a.create(api.CreateVolume{Name: "DB", Type: api.VolumeType(strings.ToUpper(string(kind))), SizeBytes: 2 * mib})
		if made.Name != "db" || made.Type != kind || made.Pool != "default" || (made.ISCSI == nil) == (made.NFS == nil) || a.admits("db", client, clientIQN) {
			t.Fatalf("got %+v", made)
		}
		got(a.Allow(a.ctx, "Db", api.Grant{Who: client}))(t)
		a.put("db", "precious")

		a.restart()
		if v := a.await(strings.ToUpper(made.ID)); v.UsedBytes == 0 {
			t.Fatal("its use is unknown after a restart")
		}
		attachment := a.attach("db")
		equal(t, got(a.Connections(a.ctx, api.ConnectionFilter{Volume: "db"}))(t).Items[0].Address, client)
		refused(t, a.DeleteVolume(a.ctx, "db"), api.CodeInUse, client)
		refused(t, a.PurgeVolume(a.ctx, "db"), api.CodePrecondition, "delete it first")
		attachment.Detach()
		must(t, a.DeleteVolume(a.ctx, "db"))
		refused(t, errOf(a.Volume(a.ctx, made.ID)), api.CodeNotFound, "undelete")
		refused(t, a.DeleteVolume(a.ctx, made.ID), api.CodeNotFound)
		equal(t, a.admits("db", client, clientIQN), false)

		a.create(request("db", kind))
		equal(t, refused(t, errOf(a.UndeleteVolume(a.ctx, "db", api.Undelete{})), api.CodeAlreadyExists, "--as"), "as")
		equal(t, got(a.UndeleteVolume(a.ctx, "db", api.Undelete{As: "Old"}))(t).ID, made.ID)
		equal(t, a.text("old"), "precious")
		equal(t, a.text("db"), "")

		must(t, a.DeleteVolume(a.ctx, "old"))
		must(t, a.PurgeVolume(a.ctx, "old"))
		refused(t, errOf(a.UndeleteVolume(a.ctx, made.ID, api.Undelete{})), api.CodeNotFound)
		a.requireTidy()

		var kinds []string
		for _, event := range slices.Backward(got(a.Events(a.ctx, api.EventFilter{Volume: made.ID}))(t).Items) {
			kinds = append(kinds, event.Kind+" by "+event.Token)
		}
		equal(t, strings.Join(kinds, ", "), "volume.created by ops, grant.allowed by ops, volume.deleted by ops, "+
			"volume.undeleted by ops, volume.deleted by ops, volume.purged by ops")
	})
}

func TestTheEventOfASmallResizeShowsTheDifference(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	made := a.create(api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: 2 * mib})
	got(a.UpdateVolume(a.ctx, "db", api.UpdateVolume{SizeBytes: new(2*mib + 4096)}))(t)
	equal(t, got(a.Events(a.ctx, api.EventFilter{Volume: made.ID}))(t).Items[0].Message,
		`volume "db" was resized from 2097152 bytes to 2101248 bytes`)
}

func TestBadRequestsNameTheirFieldAndLeaveNothing(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	manyLabels := map[string]string{}
	for n := range maxLabels + 1 {
		manyLabels[fmt.Sprint("k", n)] = ""
	}
	type r = api.CreateVolume
	for field, edits := range map[string][]func(*r){
		"name": {
			func(r *r) { r.Name = "../up" }, func(r *r) { r.Name = "" }, func(r *r) { r.Name = "a\nb" }, func(r *r) { r.Name = "db\n" },
			func(r *r) { r.Name = strings.Repeat("a", 400) }, func(r *r) { r.Name = strings.Repeat("Ab", 12) },
		},
		"type": {func(r *r) { r.Type = "" }, func(r *r) { r.Type = "disk" }},
		"size_bytes": {
			func(r *r) { r.SizeBytes = 0 }, func(r *r) { r.SizeBytes = -1 }, func(r *r) { r.SizeBytes = 10 },
			func(r *r) { r.SizeBytes = math.MaxInt64 }, func(r *r) { r.SizeBytes = maxSizeBytes },
		},
		"inode_limit": {func(r *r) { r.InodeLimit = -1 }, func(r *r) { r.Type, r.InodeLimit = api.TypeBlock, 1000 }},
		"pool":        {func(r *r) { r.Pool = "none" }},
		"protocols": {
			func(r *r) { r.Protocols = []api.Protocol{"iscsi"} },
			func(r *r) { r.Name, r.Protocols = "Global", []api.Protocol{"smb"} },
		},
		"labels": {
			func(r *r) { r.Labels = manyLabels }, func(r *r) { r.Labels = map[string]string{"a b": ""} },
			func(r *r) { r.Labels = map[string]string{"a": "\x1b[2J"} }, func(r *r) { r.Labels = map[string]string{"a": "\xff"} },
			func(r *r) { r.Labels = map[string]string{"a": strings.Repeat("x", maxLabelValueBytes+1)} },
		},
		"grants": {
			func(r *r) { r.Grants = []api.Grant{{Who: "web-1"}} }, func(r *r) { r.Grants = []api.Grant{{Who: clientIQN}} },
			func(r *r) { r.Grants = []api.Grant{{Who: "node:none"}} }, func(r *r) { r.Grants = []api.Grant{{Who: client, Exclusive: true}} },
		},
		"chap":        {func(r *r) { r.CHAP = true }},
		"smb_encrypt": {func(r *r) { r.SMBEncrypt = true }},
		"stripes":     {func(r *r) { r.Stripes = &api.Stripes{Count: 2} }},
		"from":        {func(r *r) { r.From = "none" }, func(r *r) { r.From = "none@x" }, func(r *r) { r.From, r.AdoptPath = "x", "/y" }},
		"adopt_path":  {func(r *r) { r.AdoptPath = "relative" }, func(r *r) { r.AdoptPath = filepath.Join(a.dir, "none") }},
	} {
		for n, edit := range edits {
			bad := request("db", api.TypeFile)
			edit(&bad)
			_, err := a.CreateVolume(a.ctx, bad)
			code := api.CodeOf(err)
			if refused(t, err, code) != field || code == api.CodeInternal || strings.Contains(err.Error(), "\n") || len(err.Error()) > 300 {
				t.Errorf("case %d of %s gave %#v", n, field, err)
			}
		}
	}
	equal(t, a.names(api.VolumeFilter{}), nil)
	a.requireTidy()
}

func TestARepeatedCreateReturnsTheSameVolumeOrNamesTheDifference(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.addPool("other")
	asked := api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: 2_000_001, CHAP: true,
		Grants: []api.Grant{{Who: "::ffff:" + client}}, Labels: map[string]string{"a": "b"}}
	first := a.create(asked)
	equal(t, first.SizeBytes, 2_000_384)
	equal(t, a.create(asked), first)
	for words, edit := range map[string]func(*api.CreateVolume){
		"a size":    func(r *api.CreateVolume) { r.SizeBytes *= 2 },
		"the type":  func(r *api.CreateVolume) { r.Type = api.TypeFile },
		"in pool":   func(r *api.CreateVolume) { r.Pool = "other" },
		"protocols": func(r *api.CreateVolume) { r.CHAP = false },
		"grants":    func(r *api.CreateVolume) { r.Grants = []api.Grant{{Who: client, ReadOnly: true}} },
		"labels":    func(r *api.CreateVolume) { r.Labels = map[string]string{"a": "c"} },
		"source":    func(r *api.CreateVolume) { r.From = "db" },
		"exists":    func(r *api.CreateVolume) { r.MustBeNew = true },
	} {
		other := asked
		edit(&other)
		refused(t, errOf(a.CreateVolume(a.ctx, other)), api.CodeAlreadyExists, words)
	}
}

func TestSecretsAreShownOnlyWhenAskedForAndRotate(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.create(api.CreateVolume{Name: "disk", Type: api.TypeBlock, SizeBytes: mib, CHAP: true})
	a.create(api.CreateVolume{Name: "share", Type: api.TypeFile, SizeBytes: mib, Protocols: []api.Protocol{" SMB", "nfs"}})
	a.create(request("plain", api.TypeFile))
	refused(t, errOf(a.RotatePassword(a.ctx, "plain")), api.CodePrecondition)

	disk, share := got(a.VolumeWithSecrets(a.ctx, "disk"))(t).ISCSI.CHAP, got(a.VolumeWithSecrets(a.ctx, "share"))(t).SMB
	newDisk, newShare := got(a.RotatePassword(a.ctx, "disk"))(t).ISCSI.CHAP, got(a.RotatePassword(a.ctx, "share"))(t).SMB
	equal(t, a.table.ByName("disk").Export().CHAP.Secret, newDisk.Secret)
	equal(t, a.table.ByName("share").Export().Share.Password, newShare.Password)

	public := string(got(json.Marshal([]any{got(a.Volumes(a.ctx, api.VolumeFilter{}))(t), a.await("disk"), a.await("share"),
		got(a.Events(a.ctx, api.EventFilter{}))(t)}))(t))
	secrets := []string{disk.Secret, disk.TargetSecret, share.Password, newDisk.Secret, newDisk.TargetSecret, newShare.Password}
	for n, secret := range secrets {
		if len(secret) < 16 || strings.Contains(public, secret) || slices.Index(secrets, secret) != n {
			t.Errorf("secret %d is weak, shown or used twice: %q", n, secret)
		}
	}
}

func TestResize(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.create(request("disk", api.TypeBlock))
	disk := a.attach("disk")
	equal(t, got(a.UpdateVolume(a.ctx, "disk", api.UpdateVolume{SizeBytes: new(3*mib - 1)}))(t).SizeBytes, 3*mib)
	equal(t, disk.Disk.Size(), 3*mib)
	refused(t, errOf(a.UpdateVolume(a.ctx, "disk", api.UpdateVolume{SizeBytes: new(2 * mib)})), api.CodeOutOfRange, "shrinking")
	refused(t, errOf(a.UpdateVolume(a.ctx, "disk", api.UpdateVolume{SizeBytes: new(int64(maxSizeBytes))})), api.CodeNoSpace, `pool "default"`)

	a.create(request("folder", api.TypeFile))
	folder, large := a.attach("folder"), strings.Repeat("x", int(5*mib))
	if storeText(folder.Data, large) == nil {
		t.Fatal("a write passed the size")
	}
	got(a.UpdateVolume(a.ctx, "folder", api.UpdateVolume{SizeBytes: new(8 * mib), InodeLimit: new(int64(100))}))(t)
	must(t, storeText(folder.Data, large))
	refused(t, errOf(a.UpdateVolume(a.ctx, "folder", api.UpdateVolume{SizeBytes: new(4 * mib)})), api.CodeOutOfRange, "holds 5 MiB")
	equal(t, got(a.UpdateVolume(a.ctx, "folder", api.UpdateVolume{SizeBytes: new(6 * mib)}))(t).InodeLimit, 100)
	equal(t, got(a.Pool(a.ctx, "default"))(t).Space.PromisedBytes, 9*mib)
	a.requireTidy()
}

func TestProtocolsAndLabelsChange(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.create(request("db", api.TypeFile))
	overNFS := a.attach("db")
	v := got(a.UpdateVolume(a.ctx, "db", api.UpdateVolume{Protocols: []api.Protocol{"smb"}, SMBEncrypt: new(true), Labels: &map[string]string{"a": "<b>"}}))(t)
	if v.NFS != nil || !v.SMB.Encrypt || v.SizeMethod != api.SizeByMeasure || v.Labels["a"] != "<b>" || overNFS.Enter() != nil {
		t.Fatalf("got %+v", v)
	}
	if a.snapshot("db", "s").Caveat == "" {
		t.Fatal("a snapshot of a share has no caveat")
	}
	a.config.SMBPort = 0
	got(a.UpdateVolume(a.ctx, "db", api.UpdateVolume{Protocols: []api.Protocol{"nfs3"}}))(t)
	refused(t, errOf(a.UpdateVolume(a.ctx, "db", api.UpdateVolume{Protocols: []api.Protocol{"smb"}})), api.CodePrecondition, "--smb")
	a.requireTidy()
}

func TestListsAreFilteredSortedAndPaged(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.addPool("archive")
	for _, r := range []api.CreateVolume{
		{Name: "c", Type: api.TypeBlock, SizeBytes: 10 * mib},
		{Name: "a", Type: api.TypeFile, SizeBytes: 9 * mib, Labels: map[string]string{"claim": "Über 100%"}},
		{Name: "d", Type: api.TypeBlock, SizeBytes: 9 * mib, Pool: "Archive"},
		{Name: "b-x", Type: api.TypeFile, SizeBytes: mib},
		{Name: "gone", Type: api.TypeFile, SizeBytes: mib},
	} {
		a.create(r)
	}
	must(t, a.DeleteVolume(a.ctx, "gone"))
	for filter, want := range map[api.VolumeFilter]string{
		{}: "a b-x c d", {Sort: "-name"}: "d c b-x a", {Sort: "size"}: "b-x a d c", {Sort: "-size"}: "c d a b-x",
		{Sort: "created"}: "c a d b-x", {Sort: "pool"}: "d a b-x c", {Sort: "-type"}: "b-x a d c",
		{Type: "file"}: "a b-x", {Pool: "archive"}: "d", {Deleted: true}: "gone",
		{Search: "-X"}: "b-x", {Search: "üBER"}: "a", {Search: "%"}: "a", {Search: "_"}: "", {Search: "' OR 1=1 --"}: "",
	} {
		for filter.Limit = range 4 {
			if have := strings.Join(a.names(filter), " "); have != want {
				t.Errorf("%+v gave %q, want %q", filter, have, want)
			}
		}
	}
	bySize := got(a.Volumes(a.ctx, api.VolumeFilter{Sort: "size", Paging: api.Paging{Limit: 1}}))(t).NextCursor
	for _, filter := range []api.VolumeFilter{{Sort: "id; DROP"}, {Paging: api.Paging{Cursor: "x"}}, {Paging: api.Paging{Cursor: bySize}}} {
		refused(t, errOf(a.Volumes(a.ctx, filter)), api.CodeInvalid)
	}
	pools := got(a.Pools(a.ctx, api.Paging{Limit: 1}))(t)
	equal(t, got(a.Pools(a.ctx, api.Paging{Cursor: pools.NextCursor}))(t).Items[0].Name, "default")
	refused(t, errOf(a.Pools(a.ctx, api.Paging{Cursor: "abcd"})), api.CodeInvalid)
	equal(t, len(a.Summaries()), 4)
}

func TestAdoptServesInPlaceAndNeverDeletes(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	folder, image, link := a.folder("srv/old"), filepath.Join(a.dir, "disk.img"), filepath.Join(a.dir, "link")
	must(t, os.WriteFile(filepath.Join(folder, "file"), []byte("from before"), 0o644))
	must(t, os.WriteFile(image, make([]byte, mib), 0o600))
	must(t, os.Symlink(folder, link))
	adopted := a.create(api.CreateVolume{Name: "old", AdoptPath: link})
	equal(t, a.create(api.CreateVolume{Name: "old", AdoptPath: link}).ID, adopted.ID)
	equal(t, a.text("old"), "from before")
	await.Until(t, "its use is known", func() bool { return a.await("old").UsedBytes > 0 })
	disk := a.create(api.CreateVolume{Name: "disk", AdoptPath: image})
	equal(t, []any{disk.Type, disk.SizeBytes, disk.Content}, []any{api.TypeBlock, mib, api.ContentWritten})

	a.create(request("own", api.TypeFile))
	a.addPool("other")
	for _, path := range []string{
		folder, a.folder("srv"), a.folder("srv/old/inner"), image, a.dir, a.folder("data"), a.folder("data/nfs4"),
		filepath.Join(a.dir, "data", "inventory.db"), a.folder("other"), a.folder("other/volumes"), a.table.ByName("own").Export().Path,
	} {
		_, err := a.CreateVolume(a.ctx, api.CreateVolume{Name: "second", AdoptPath: path})
		equal(t, refused(t, err, api.CodeOf(err)), "adopt_path")
	}
	refused(t, errOf(a.AddPool(a.ctx, api.AddPool{Name: "inner", Path: a.folder("srv/old/inner")})), api.CodeInUse, `volume "old"`)

	a.snapshot("old", "s")
	refused(t, errOf(a.RestoreSnapshot(a.ctx, "old@s")), api.CodePrecondition, "clone")
	a.create(api.CreateVolume{Name: "copy", From: "old@s", SizeBytes: mib, Grants: []api.Grant{{Who: client}}})
	equal(t, a.text("copy"), "from before")
	a.create(api.CreateVolume{Name: "again", From: "disk"})
	must(t, a.DeleteVolume(a.ctx, "old"))
	a.create(api.CreateVolume{Name: "new", AdoptPath: folder})
	refused(t, errOf(a.UndeleteVolume(a.ctx, "old", api.Undelete{})), api.CodeInUse, `volume "new"`)
	await.Until(t, "it is purged", func() bool { return a.PurgeVolume(a.ctx, "old") == nil })
	equal(t, a.text("new"), "from before")
}
