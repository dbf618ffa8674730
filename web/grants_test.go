package web_test

import (
	"net/http"
	"slices"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
)

func TestNoFormChangesAProtectionUnseen(t *testing.T) {
	a := servertest.Start(t)
	u, ctx := signIn(t, a, a.Token), t.Context()
	narrow, wide := api.Grant{Who: "192.0.2.11", ReadOnly: true, RootSquash: true}, api.Grant{Who: "192.0.2.0/24"}
	must(a.Client.CreateVolume(ctx, api.CreateVolume{
		Name: "web", Type: api.TypeFile, SizeBytes: 1 << 20, Grants: []api.Grant{narrow, wide},
	}))
	expect := func(want ...api.Grant) {
		t.Helper()
		if got := must(a.Client.Volume(ctx, "web")).Grants; !slices.Equal(got, want) {
			t.Fatalf("the grants are %v, want %v", got, want)
		}
	}
	u.post(http.StatusConflict, "/volumes/web/allow", "who", "192.0.2.11/32").has("read-only, root squashed")
	const deny = "/volumes/web/deny?who=192.0.2.11"
	u.post(http.StatusConflict, deny, "confirm", "web").has("would widen access")
	expect(narrow, wide)

	edit := u.get("/volumes/web").find(`href="([^"]*allow\?who=192.0.2.11)"`)
	u.get(edit).has(`value="read-only" checked`).has(`value="root-squash" checked`)
	u.submit(edit, "options", "read-only")
	expect(api.Grant{Who: narrow.Who, ReadOnly: true}, wide)
	u.submit(deny, "confirm", "web", "widen", "on")
	expect(wide)

	u.post(http.StatusUnprocessableEntity, "/volumes/web/edit", "protocols", "nfs4", "smb_encrypt", "on").
		has("not shared over SMB")

	must(a.Client.CreateVolume(ctx, api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: 1 << 20}))
	u.submit("/volumes/db/edit", "chap", "on", "chosen_chap", "initiator-secret\r\n").lacks("initiator-secret")
	u.get("/volumes/db/edit").has(`name="chap" value="on" checked`).lacks("initiator-secret")
	if chap := must(a.Client.VolumeWithSecrets(ctx, "db")).ISCSI.CHAP; chap.Secret != "initiator-secret" {
		t.Errorf("the volume has the CHAP %v", chap)
	}
}

func TestGroupsAndWhatAHostCanReach(t *testing.T) {
	a := servertest.Start(t)
	u := signIn(t, a, a.Token)
	u.submit("/new/group", "name", "render", "members", "192.0.2.10-39\r\n").has("192.0.2.10-192.0.2.39")
	u.submit("/groups/render/add", "add", "198.51.100.7")
	must(a.Client.CreateVolume(t.Context(), api.CreateVolume{Name: "scenes", Type: api.TypeFile, SizeBytes: 1 << 20}))
	u.submit("/volumes/scenes/allow", "who", "group:render")
	u.get("/access?client=198.51.100.7").has(">scenes</a>").has("group:render")
	u.submit(u.get("/groups").find(`href="([^"]*remove\?member=198[^"]*)"`), "confirm", "render")
	u.get("/access?client=198.51.100.7").has("has access to no volume")
	u.get("/access?client=nas1").has("is not a client")
	u.submit("/volumes/scenes/deny?who=group:render", "confirm", "scenes")
	u.submit("/groups/render/delete", "confirm", "render").has("There is no group yet")
}
