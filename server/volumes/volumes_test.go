package volumes_test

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
	"stowage.dev/stowage/server/record"
	. "stowage.dev/stowage/server/storage/storagetest"
	"stowage.dev/stowage/test/await"
)

func TestAVolumeFromCreateToPurge(t *testing.T) {
	EachType(t, func(t *testing.T, kind api.VolumeType) {
		a := New(t)
		made := a.Create(api.CreateVolume{
			Name: "DB", Type: api.VolumeType(strings.ToUpper(string(kind))), SizeBytes: 2 * MiB,
		})
		if made.Name != "db" || made.Type != kind || made.Pool != "default" ||
			(made.ISCSI == nil) == (made.NFS == nil) || a.Admits("db", Client, ClientIQN) {
			t.Fatalf("got %+v", made)
		}
		Got(a.Volumes.Allow(a.Ctx, "Db", api.Grant{Who: Client}))(t)
		a.Put("db", "precious")

		a.Restart()
		if v := a.Await(strings.ToUpper(made.ID)); v.UsedBytes == 0 {
			t.Fatal("its use is unknown after a restart")
		}
		attachment := a.Attach("db")
		Equal(t, Got(a.Exports.Connections(a.Ctx, api.ConnectionFilter{Volume: "db"}))(t).Items[0].Address, Client)
		Refused(t, a.Volumes.Delete(a.Ctx, "db"), api.CodeInUse, Client)
		Refused(t, a.Volumes.Purge(a.Ctx, "db"), api.CodePrecondition, "delete it first")
		attachment.Detach()
		Must(t, a.Volumes.Delete(a.Ctx, "db"))
		Refused(t, ErrOf(a.Volumes.Get(a.Ctx, made.ID)), api.CodeNotFound, "undelete")
		Refused(t, a.Volumes.Delete(a.Ctx, made.ID), api.CodeNotFound)
		Equal(t, a.Admits("db", Client, ClientIQN), false)

		a.Create(Request("db", kind))
		Equal(t, Refused(t, ErrOf(a.Volumes.Undelete(a.Ctx, "db", api.Undelete{})), api.CodeAlreadyExists, "--as"),
			"as")
		Equal(t, Got(a.Volumes.Undelete(a.Ctx, "db", api.Undelete{As: "Old"}))(t).ID, made.ID)
		Equal(t, a.Text("old"), "precious")
		Equal(t, a.Text("db"), "")

		Must(t, a.Volumes.Delete(a.Ctx, "old"))
		Must(t, a.Volumes.Purge(a.Ctx, "old"))
		Refused(t, ErrOf(a.Volumes.Undelete(a.Ctx, made.ID, api.Undelete{})), api.CodeNotFound)
		a.RequireConsistent()

		var kinds []string
		for _, event := range slices.Backward(Got(a.Events(a.Ctx, api.EventFilter{Volume: made.ID}))(t).Items) {
			kinds = append(kinds, event.Kind+" by "+event.Token)
		}
		Equal(t, strings.Join(kinds, ", "), "volume.created by ops, grant.allowed by ops, volume.deleted by ops, "+
			"volume.undeleted by ops, volume.deleted by ops, volume.purged by ops")
	})
}

func TestTheEventOfASmallResizeShowsTheDifference(t *testing.T) {
	t.Parallel()
	a := New(t)
	made := a.Create(api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: 2 * MiB})
	Got(a.Volumes.Update(a.Ctx, "db", api.UpdateVolume{SizeBytes: new(2*MiB + 4096)}))(t)
	Equal(t, Got(a.Events(a.Ctx, api.EventFilter{Volume: made.ID}))(t).Items[0].Message,
		`volume "db" was resized from 2097152 bytes to 2101248 bytes`)
}

func TestBadRequestsNameTheirFieldAndLeaveNothing(t *testing.T) {
	t.Parallel()
	a := New(t)
	manyLabels := map[string]string{}
	for n := range record.MaxLabels + 1 {
		manyLabels[fmt.Sprint("k", n)] = ""
	}
	type r = api.CreateVolume
	for field, edits := range map[string][]func(*r){
		"name": {
			func(r *r) { r.Name = "../up" }, func(r *r) { r.Name = "" }, func(r *r) { r.Name = "a\nb" }, func(r *r) {
				r.Name = "db\n"
			},
			func(r *r) { r.Name = strings.Repeat("a", 400) }, func(r *r) { r.Name = strings.Repeat("Ab", 12) },
		},
		"type": {func(r *r) { r.Type = "" }, func(r *r) { r.Type = "disk" }},
		"size_bytes": {
			func(r *r) { r.SizeBytes = 0 }, func(r *r) { r.SizeBytes = -1 }, func(r *r) { r.SizeBytes = 10 },
			func(r *r) { r.SizeBytes = math.MaxInt64 }, func(r *r) { r.SizeBytes = api.MaxVolumeBytes },
		},
		"inode_limit": {func(r *r) { r.InodeLimit = -1 }, func(r *r) { r.Type, r.InodeLimit = api.TypeBlock, 1000 }},
		"pool":        {func(r *r) { r.Pool = "none" }},
		"protocols": {
			func(r *r) { r.Protocols = []api.Protocol{"iscsi"} },
			func(r *r) { r.Name, r.Protocols = "Global", []api.Protocol{"smb"} },
		},
		"labels": {
			func(r *r) { r.Labels = manyLabels }, func(r *r) { r.Labels = map[string]string{"a b": ""} },
			func(r *r) { r.Labels = map[string]string{"a": "\x1b[2J"} }, func(r *r) {
				r.Labels = map[string]string{"a": "\xff"}
			},
			func(r *r) { r.Labels = map[string]string{"a": strings.Repeat("x", record.MaxLabelValueBytes+1)} },
		},
		"grants": {
			func(r *r) { r.Grants = []api.Grant{{Who: "web-1"}} }, func(r *r) {
				r.Grants = []api.Grant{{Who: ClientIQN}}
			},
			func(r *r) { r.Grants = []api.Grant{{Who: "node:none"}} }, func(r *r) {
				r.Grants = []api.Grant{{Who: Client, Exclusive: true}}
			},
		},
		"chap":        {func(r *r) { r.CHAP = true }},
		"smb_encrypt": {func(r *r) { r.SMBEncrypt = true }},
		"stripes":     {func(r *r) { r.Stripes = &api.Stripes{Count: 2} }},
		"from": {func(r *r) { r.From = "none" }, func(r *r) { r.From = "none@x" },
			func(r *r) { r.From, r.AdoptPath = "x", "/y" }},
		"adopt_path": {func(r *r) { r.AdoptPath = "relative" },
			func(r *r) { r.AdoptPath = filepath.Join(a.Dir, "none") }},
	} {
		for n, edit := range edits {
			bad := Request("db", api.TypeFile)
			edit(&bad)
			_, err := a.Volumes.Create(a.Ctx, bad)
			code := api.CodeOf(err)
			if Refused(t, err, code) != field || code == api.CodeInternal || strings.Contains(err.Error(), "\n") ||
				len(err.Error()) > 300 {
				t.Errorf("case %d of %s gave %#v", n, field, err)
			}
		}
	}
	Equal(t, a.Names(api.VolumeFilter{}), nil)
	a.RequireConsistent()
}

func TestARepeatedCreateReturnsTheSameVolumeOrNamesTheDifference(t *testing.T) {
	t.Parallel()
	a := New(t)
	a.AddPool("other")
	asked := api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: 2_000_001, CHAP: true,
		Grants: []api.Grant{{Who: "::ffff:" + Client}}, Labels: map[string]string{"a": "b"}}
	first := a.Create(asked)
	Equal(t, first.SizeBytes, 2_000_384)
	Equal(t, a.Create(asked), first)
	for words, edit := range map[string]func(*api.CreateVolume){
		"a size":    func(r *api.CreateVolume) { r.SizeBytes *= 2 },
		"the type":  func(r *api.CreateVolume) { r.Type = api.TypeFile },
		"in pool":   func(r *api.CreateVolume) { r.Pool = "other" },
		"protocols": func(r *api.CreateVolume) { r.CHAP = false },
		"grants":    func(r *api.CreateVolume) { r.Grants = []api.Grant{{Who: Client, ReadOnly: true}} },
		"labels":    func(r *api.CreateVolume) { r.Labels = map[string]string{"a": "c"} },
		"source":    func(r *api.CreateVolume) { r.From = "db" },
		"exists":    func(r *api.CreateVolume) { r.MustBeNew = true },
	} {
		other := asked
		edit(&other)
		Refused(t, ErrOf(a.Volumes.Create(a.Ctx, other)), api.CodeAlreadyExists, words)
	}
}

func TestSecretsAreShownOnlyWhenAskedForAndRotate(t *testing.T) {
	t.Parallel()
	a := New(t)
	a.Create(api.CreateVolume{Name: "disk", Type: api.TypeBlock, SizeBytes: MiB, CHAP: true})
	a.Create(api.CreateVolume{
		Name: "share", Type: api.TypeFile, SizeBytes: MiB, Protocols: []api.Protocol{" SMB", "nfs"},
	})
	a.Create(Request("plain", api.TypeFile))
	Refused(t, ErrOf(a.Volumes.RotatePassword(a.Ctx, "plain")), api.CodePrecondition)

	disk, share := Got(a.Volumes.GetWithSecrets(a.Ctx, "disk"))(t).ISCSI.CHAP,
		Got(a.Volumes.GetWithSecrets(a.Ctx, "share"))(t).SMB
	newDisk, newShare := Got(a.Volumes.RotatePassword(a.Ctx, "disk"))(t).ISCSI.CHAP,
		Got(a.Volumes.RotatePassword(a.Ctx, "share"))(t).SMB
	Equal(t, a.Table.ByName("disk").Export().CHAP.Secret, newDisk.Secret)
	Equal(t, a.Table.ByName("share").Export().Share.Password, newShare.Password)

	public := string(Got(json.Marshal([]any{Got(a.Volumes.List(a.Ctx, api.VolumeFilter{}))(t), a.Await("disk"),
		a.Await("share"),
		Got(a.Events(a.Ctx, api.EventFilter{}))(t)}))(t))
	secrets := []string{disk.Secret, disk.TargetSecret, share.Password, newDisk.Secret, newDisk.TargetSecret,
		newShare.Password}
	for n, secret := range secrets {
		if len(secret) < 16 || strings.Contains(public, secret) || slices.Index(secrets, secret) != n {
			t.Errorf("secret %d is weak, shown or used twice: %q", n, secret)
		}
	}
}

func TestResize(t *testing.T) {
	t.Parallel()
	a := New(t)
	a.Create(Request("disk", api.TypeBlock))
	disk := a.Attach("disk")
	Equal(t, Got(a.Volumes.Update(a.Ctx, "disk", api.UpdateVolume{SizeBytes: new(3*MiB - 1)}))(t).SizeBytes, 3*MiB)
	Equal(t, disk.Disk.Size(), 3*MiB)
	Refused(t, ErrOf(a.Volumes.Update(a.Ctx, "disk", api.UpdateVolume{SizeBytes: new(2 * MiB)})), api.CodeOutOfRange,
		"shrinking")
	Refused(t, ErrOf(a.Volumes.Update(a.Ctx, "disk", api.UpdateVolume{SizeBytes: new(int64(api.MaxVolumeBytes))})),
		api.CodeNoSpace, `pool "default"`)

	a.Create(Request("folder", api.TypeFile))
	folder, large := a.Attach("folder"), strings.Repeat("x", int(5*MiB))
	if StoreText(folder.Data, large) == nil {
		t.Fatal("a write passed the size")
	}
	Got(a.Volumes.Update(a.Ctx, "folder", api.UpdateVolume{SizeBytes: new(8 * MiB), InodeLimit: new(int64(100))}))(t)
	Must(t, StoreText(folder.Data, large))
	Refused(t, ErrOf(a.Volumes.Update(a.Ctx, "folder", api.UpdateVolume{SizeBytes: new(4 * MiB)})), api.CodeOutOfRange,
		"holds 5 MiB")
	Equal(t, Got(a.Volumes.Update(a.Ctx, "folder", api.UpdateVolume{SizeBytes: new(6 * MiB)}))(t).InodeLimit, 100)
	Equal(t, Got(a.Pools.Get(a.Ctx, "default"))(t).Space.PromisedBytes, 9*MiB)
	a.RequireConsistent()
}

func TestProtocolsAndLabelsChange(t *testing.T) {
	t.Parallel()
	a := New(t)
	a.Create(Request("db", api.TypeFile))
	overNFS := a.Attach("db")
	v := Got(a.Volumes.Update(a.Ctx, "db", api.UpdateVolume{Protocols: []api.Protocol{"smb"}, SMBEncrypt: new(true),
		Labels: &map[string]string{"a": "<b>"}}))(t)
	if v.NFS != nil || !v.SMB.Encrypt || v.SizeMethod != api.SizeByMeasure || v.Labels["a"] != "<b>" ||
		overNFS.Enter() != nil {
		t.Fatalf("got %+v", v)
	}
	if a.Snapshot("db", "s").Caveat == "" {
		t.Fatal("a snapshot of a share has no caveat")
	}
	a.Volumes.Endpoints.SMB.Port = 0
	Got(a.Volumes.Update(a.Ctx, "db", api.UpdateVolume{Protocols: []api.Protocol{"nfs3"}}))(t)
	Refused(t, ErrOf(a.Volumes.Update(a.Ctx, "db", api.UpdateVolume{Protocols: []api.Protocol{"smb"}})),
		api.CodePrecondition, "--smb")
	a.RequireConsistent()
}

func TestListsAreFilteredSortedAndPaged(t *testing.T) {
	t.Parallel()
	a := New(t)
	a.AddPool("archive")
	for _, r := range []api.CreateVolume{
		{Name: "c", Type: api.TypeBlock, SizeBytes: 10 * MiB},
		{Name: "a", Type: api.TypeFile, SizeBytes: 9 * MiB, Labels: map[string]string{"claim": "Über 100%"}},
		{Name: "d", Type: api.TypeBlock, SizeBytes: 9 * MiB, Pool: "Archive"},
		{Name: "b-x", Type: api.TypeFile, SizeBytes: MiB},
		{Name: "gone", Type: api.TypeFile, SizeBytes: MiB},
	} {
		a.Create(r)
	}
	Must(t, a.Volumes.Delete(a.Ctx, "gone"))
	for filter, want := range map[api.VolumeFilter]string{
		{}: "a b-x c d", {Sort: "-name"}: "d c b-x a", {Sort: "size"}: "b-x a d c", {Sort: "-size"}: "c d a b-x",
		{Sort: "created"}: "c a d b-x", {Sort: "pool"}: "d a b-x c", {Sort: "-type"}: "b-x a d c",
		{Type: "file"}: "a b-x", {Pool: "archive"}: "d", {Deleted: true}: "gone",
		{Search: "-X"}: "b-x", {Search: "üBER"}: "a", {Search: "%"}: "a", {Search: "_"}: "",
		{Search: "' OR 1=1 --"}: "",
	} {
		for filter.Limit = range 4 {
			if have := strings.Join(a.Names(filter), " "); have != want {
				t.Errorf("%+v gave %q, want %q", filter, have, want)
			}
		}
	}
	bySize := Got(a.Volumes.List(a.Ctx, api.VolumeFilter{Sort: "size", Paging: api.Paging{Limit: 1}}))(t).NextCursor
	for _, filter := range []api.VolumeFilter{{Sort: "id; DROP"}, {Paging: api.Paging{Cursor: "x"}},
		{Paging: api.Paging{Cursor: bySize}}} {
		Refused(t, ErrOf(a.Volumes.List(a.Ctx, filter)), api.CodeInvalid)
	}
	pools := Got(a.Pools.List(a.Ctx, api.Paging{Limit: 1}))(t)
	Equal(t, Got(a.Pools.List(a.Ctx, api.Paging{Cursor: pools.NextCursor}))(t).Items[0].Name, "default")
	Refused(t, ErrOf(a.Pools.List(a.Ctx, api.Paging{Cursor: "abcd"})), api.CodeInvalid)
	Equal(t, len(a.Volumes.Summaries()), 4)
}

func TestAdoptServesInPlaceAndNeverDeletes(t *testing.T) {
	t.Parallel()
	a := New(t)
	folder, image, link := a.Path("srv/old"), filepath.Join(a.Dir, "disk.img"), filepath.Join(a.Dir, "link")
	Must(t, os.WriteFile(filepath.Join(folder, "file"), []byte("from before"), 0o644))
	Must(t, os.WriteFile(image, make([]byte, MiB), 0o600))
	Must(t, os.Symlink(folder, link))
	adopted := a.Create(api.CreateVolume{Name: "old", AdoptPath: link})
	Equal(t, a.Create(api.CreateVolume{Name: "old", AdoptPath: link}).ID, adopted.ID)
	Equal(t, a.Text("old"), "from before")
	await.Until(t, "its use is known", func() bool { return a.Await("old").UsedBytes > 0 })
	disk := a.Create(api.CreateVolume{Name: "disk", AdoptPath: image})
	Equal(t, []any{disk.Type, disk.SizeBytes, disk.Content}, []any{api.TypeBlock, MiB, api.ContentWritten})

	a.Create(Request("own", api.TypeFile))
	a.AddPool("other")
	for _, path := range []string{
		folder, a.Path("srv"), a.Path("srv/old/inner"), image, a.Dir, a.Path("data"), a.Path("data/nfs4"),
		filepath.Join(a.Dir, "data", "inventory.db"), a.Path("other"), a.Path("other/volumes"),
		a.Table.ByName("own").Export().Path,
	} {
		_, err := a.Volumes.Create(a.Ctx, api.CreateVolume{Name: "second", AdoptPath: path})
		Equal(t, Refused(t, err, api.CodeOf(err)), "adopt_path")
	}
	Refused(t, ErrOf(a.Pools.Add(a.Ctx, api.AddPool{Name: "inner", Path: a.Path("srv/old/inner")})), api.CodeInUse,
		`volume "old"`)

	a.Snapshot("old", "s")
	a.Create(api.CreateVolume{Name: "copy", From: "old@s", SizeBytes: MiB, Grants: []api.Grant{{Who: Client}}})
	Equal(t, a.Text("copy"), "from before")
	a.Create(api.CreateVolume{Name: "again", From: "disk"})
	Must(t, a.Volumes.Delete(a.Ctx, "old"))
	a.Create(api.CreateVolume{Name: "new", AdoptPath: folder})
	Refused(t, ErrOf(a.Volumes.Undelete(a.Ctx, "old", api.Undelete{})), api.CodeInUse, `volume "new"`)
	await.Until(t, "it is purged", func() bool { return a.Volumes.Purge(a.Ctx, "old") == nil })
	Equal(t, a.Text("new"), "from before")
}

func TestTheTrashExpires(t *testing.T) {
	t.Parallel()
	a := New(t, Busy)
	var deleted []api.Volume
	for range 2 {
		deleted = append(deleted, a.Create(Request("db", api.TypeFile)))
		Must(t, a.Volumes.Delete(a.Ctx, "db"))
		a.Ahead.Add(int64(TrashKeep / 3))
	}
	Refused(t, a.Volumes.Purge(a.Ctx, "db"), api.CodePrecondition, deleted[0].ID)
	a.Ahead.Add(int64(TrashKeep / 2))
	await.Until(t, "one is left", func() bool { return len(a.Names(api.VolumeFilter{Deleted: true})) == 1 })
	Equal(t, a.EventsOf("trash.expired")[0].VolumeID, deleted[0].ID)
	Equal(t, Got(a.Volumes.Undelete(a.Ctx, "db", api.Undelete{}))(t).ID, deleted[1].ID)
}

func TestAShrinkIsJudgedByWhatTheVolumeHoldsNow(t *testing.T) {
	t.Parallel()
	a := New(t)
	request := Request("web", api.TypeFile)
	request.SizeBytes = 4 * MiB
	file := filepath.Join(filepath.Dir(a.ManifestOf(a.Create(request))), "data", "file")
	shrink := func() error { return ErrOf(a.Volumes.Update(a.Ctx, "web", api.UpdateVolume{SizeBytes: new(MiB)})) }
	Must(t, os.WriteFile(file, make([]byte, 2*MiB), 0o600)) // The appliance does not see it being written.
	Refused(t, shrink(), api.CodeOutOfRange, "delete files first")
	v := a.Catalog.Lookup("web")
	Must(t, a.Usage.Measure(v, Got(v.Pool.Online())(t)))
	Equal(t, Got(a.Volumes.Get(a.Ctx, "web"))(t).UsedBytes >= 2*MiB, true)
	Must(t, os.Remove(file))
	Must(t, shrink())
}
