package volumes

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/await"
)

var whoCases = map[string]string{ // What is typed, and what is kept; "" if it is refused.
	" 192.0.2.11\r\n": client, "\uFEFF192.0.2.11": client, "192.0.2.11/32": client, "::ffff:192.0.2.11": client,
	"::FFFF:192.0.2.0/120": "192.0.2.0/24", "0.0.0.0/0": "0.0.0.0/0", "[2001:DB8:0::1]": "2001:db8::1", "fe80::1%eth0": "fe80::1",
	"IQN.2004-10.com.Example:One": clientIQN, "InitiatorName=" + clientIQN: clientIQN, "eui.02004567A425678D": "eui.02004567a425678d",
	"Node:Worker-1.example.com": "node:worker-1.example.com",

	"": "", "*": "", "web-1": "", "192.0.2.11/24": "", "192.0.2.0/33": "", "192.0.2.011": "", "192.0.2.11:2049": "", "0.0.0.0": "",
	"0.0.0.0/32": "", "224.0.0.1": "", "192.0.2.1,192.0.2.2": "", "iqn.x": "", clientIQN + "\nx": "", "node:": "", "node:a b": "",
}

func TestWhoHasOneSpelling(t *testing.T) {
	for typed, want := range whoCases {
		if have, err := parseWho("who", typed); (err != nil) != (want == "") || err == nil && have.String() != want {
			t.Errorf("%q gave %v and %v, want %q", typed, have, err, want)
		}
	}
	refused(t, errOf(parseWho("who", "192.0.2.11/24")), api.CodeInvalid, "write 192.0.2.11 for the one, or 192.0.2.0/24")
}

func FuzzWho(f *testing.F) {
	for typed := range whoCases {
		f.Add(typed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		if first, err := parseWho("who", typed); err == nil {
			if again, err := parseWho("who", first.String()); err != nil || again != first || !isOneLine(first.String()) {
				t.Fatalf("%q is kept as %q, which reads as %v, %v", typed, first, again, err)
			}
		}
	})
}

func TestDenyWaitsForRequestsInFlight(t *testing.T) {
	t.Parallel()
	a := newAppliance(t, func(a *appliance) { a.timing.fence = 10 * time.Millisecond })
	a.create(request("db", api.TypeBlock))
	attachment := a.attach("db")
	inFlight := attachment.Enter()
	for range 2 { // A repeat must wait again, though the grant is gone.
		refused(t, errOf(a.Deny(a.ctx, "db", "::ffff:"+client)), api.CodeUnavailable, "in flight")
	}
	if attachment.Enter() != nil || a.admits("db", client, clientIQN) {
		t.Fatal("the client is still admitted")
	}
	inFlight.Leave()
	await.Until(t, "the fence is confirmed", func() bool { return errOf(a.Deny(a.ctx, "db", client)) == nil })
	a.requireTidy()
}

func TestAllowReplacesAGrantUpToTheLimit(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	asked := request("db", api.TypeFile)
	for n := range maxGrants - 1 {
		asked.Grants = append(asked.Grants, api.Grant{Who: fmt.Sprintf("10.0.%d.%d", n/200, n%200)})
	}
	a.create(asked)
	attachment := a.attach("db")
	equal(t, len(got(a.Allow(a.ctx, "db", api.Grant{Who: client + "/32", ReadOnly: true}))(t).Grants), maxGrants)
	pass := attachment.Enter()
	equal(t, pass.ReadOnly, true)
	pass.Leave()
	refused(t, errOf(a.Allow(a.ctx, "db", api.Grant{Who: "192.0.2.12"})), api.CodeTooLarge)
}

func TestANodeGrantFollowsTheNode(t *testing.T) {
	t.Parallel()
	const otherIQN, moved = "iqn.2004-10.com.example:two", "192.0.2.33"
	a := newAppliance(t)
	a.create(api.CreateVolume{Name: "disk", Type: api.TypeBlock, SizeBytes: mib})
	a.create(api.CreateVolume{Name: "folder", Type: api.TypeFile, SizeBytes: mib})
	refused(t, errOf(a.Allow(a.ctx, "disk", api.Grant{Who: "node:one"})), api.CodeNodeNotFound)
	a.register("One", clientIQN, client)
	a.register("two", otherIQN, "192.0.2.12")
	a.register("bare", "", "192.0.2.13")
	refused(t, errOf(a.RegisterNode(a.ctx, "x", api.RegisterNode{IQN: clientIQN, Addresses: []string{moved}})), api.CodeAlreadyExists, `"x"`, `"one"`)
	refused(t, errOf(a.RegisterNode(a.ctx, "x", api.RegisterNode{Addresses: []string{"::ffff:" + client}})), api.CodeAlreadyExists, `"x"`, `"one"`)
	refused(t, errOf(a.Allow(a.ctx, "disk", api.Grant{Who: "node:bare"})), api.CodePrecondition, "open-iscsi")
	refused(t, errOf(a.Allow(a.ctx, "folder", api.Grant{Who: "node:one", Direct: true})), api.CodePrecondition, "Lustre")

	got(a.Allow(a.ctx, "disk", api.Grant{Who: "node:one", Exclusive: true}))(t)
	got(a.Allow(a.ctx, "folder", api.Grant{Who: "node:one"}))(t)
	refused(t, errOf(a.Allow(a.ctx, "disk", api.Grant{Who: "node:two"})), api.CodeInUse, "node:one")
	refused(t, errOf(a.Allow(a.ctx, "folder", api.Grant{Who: "node:two", Exclusive: true})), api.CodeInUse, "node:one")
	got(a.Allow(a.ctx, "folder", api.Grant{Who: "node:two"}))(t)
	equal(t, []bool{a.admits("disk", client, otherIQN), a.admits("disk", moved, clientIQN)}, []bool{false, false})
	equal(t, got(a.PublishedVolume(a.ctx, "two", "folder"))(t).Grants, []api.Grant{{Who: "node:two"}})
	refused(t, errOf(a.PublishedVolume(a.ctx, "two", "disk")), api.CodeNotFound)

	disk, folder := a.attach("disk"), a.attach("folder")
	a.atStep(func(string, string) error { return errors.New("nothing has changed, so nothing may be written") })
	a.register("one", "InitiatorName="+clientIQN, client, client)
	a.onStep.Store(nil)
	a.register("one", clientIQN, moved)
	if disk.Enter() != nil || folder.Enter() != nil || !a.admits("disk", moved, clientIQN) || !a.admits("folder", moved, "") {
		t.Fatal("the grants did not follow")
	}
	a.requireTidy()

	refused(t, a.RemoveNode(a.ctx, "one"), api.CodeInUse, `"disk"`, `"folder"`)
	equal(t, got(a.Deny(a.ctx, "folder", "node:one"))(t).Grants, []api.Grant{{Who: "node:two"}})
	must(t, a.DeleteVolume(a.ctx, "disk"))
	must(t, a.RemoveNode(a.ctx, "one"))
	equal(t, got(a.UndeleteVolume(a.ctx, "disk", api.Undelete{}))(t).Grants, nil)
}

// The grant is put in the record here, since Allow gives one only on Lustre.
func TestADirectGrantRefusesCopiesAndDeletes(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.register("one", "", "192.0.2.21")
	a.create(request("db", api.TypeFile))
	a.snapshot("db", "s")
	_, err := a.change(a.ctx, "db", func(ctx context.Context, v *volume) error {
		r := v.current()
		return errors.Join(errOf(r.allow("", api.Grant{Who: "node:one", Direct: true})), a.commit(v, r), a.settle(ctx, v))
	})
	must(t, err)
	equal(t, a.admits("db", "192.0.2.21", ""), false)
	refused(t, errOf(a.CreateSnapshot(a.ctx, api.CreateSnapshot{Volume: "db", Name: "t"})), api.CodePrecondition, "node:one")
	refused(t, errOf(a.CreateVolume(a.ctx, api.CreateVolume{Name: "copy", From: "db"})), api.CodePrecondition, "node:one")
	refused(t, errOf(a.RestoreSnapshot(a.ctx, "db@s")), api.CodeInUse, "node:one")
	refused(t, a.DeleteVolume(a.ctx, "db"), api.CodeInUse, "node:one")
	got(a.Deny(a.ctx, "db", "node:one"))(t)
	must(t, a.DeleteVolume(a.ctx, "db"))
}

func TestWhatMayHaveBeenWrittenIsNeverBlank(t *testing.T) {
	t.Parallel()
	a := newAppliance(t)
	a.register("one", clientIQN, client)
	create := func(name, from string) {
		a.create(api.CreateVolume{Name: name, Type: api.TypeBlock, SizeBytes: mib, From: from, Grants: []api.Grant{{Who: "node:one"}}})
	}
	format := func(name string) api.Content {
		return got(a.SetContent(a.ctx, "one", name, api.ContentFormatting))(t).Content
	}

	create("blank", "")
	a.snapshot("blank", "s")
	create("clone-of-blank", "blank")
	equal(t, got(a.PublishedVolume(a.ctx, "one", "clone-of-blank"))(t).Content, api.ContentBlank)

	equal(t, format("blank"), api.ContentFormatting)
	a.put("blank", "half a filesystem")
	a.restart()
	equal(t, format("blank"), api.ContentFormatting)
	create("clone-of-formatting", "blank")
	equal(t, format("clone-of-formatting"), api.ContentWritten)
	equal(t, got(a.Allow(a.ctx, "blank", api.Grant{Who: "192.0.2.99"}))(t).Content, api.ContentWritten)

	create("by-hand", "")
	attachment := a.attach("by-hand")
	got(attachment.Disk.WriteAt([]byte("not even flushed"), mib/2))(t)
	create("clone-of-written", "by-hand")
	equal(t, []api.Content{format("by-hand"), format("clone-of-written")}, []api.Content{api.ContentWritten, api.ContentWritten})
	must(t, attachment.Disk.Discard(0, mib))
	equal(t, format("by-hand"), api.ContentWritten)

	create("restored", "")
	a.snapshot("restored", "s")
	got(a.RestoreSnapshot(a.ctx, "restored@s"))(t)
	a.awaitCopies()
	equal(t, format("restored"), api.ContentWritten)

	create("handed-over", "")
	got(a.SetContent(a.ctx, "one", "handed-over", api.ContentWritten))(t)
	a.loseInventory()
	got(a.Recover(a.ctx))(t)
	equal(t, format("handed-over"), api.ContentWritten)
	refused(t, errOf(a.SetContent(a.ctx, "one", "handed-over", api.ContentBlank)), api.CodeInvalid)
}
