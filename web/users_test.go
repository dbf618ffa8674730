package web_test

import (
	"net/http"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/need"
)

func TestUsersAndAPrivateVolume(t *testing.T) {
	need.Root(t)
	a := servertest.Start(t)
	u := signIn(t, a, a.Token)
	u.post(http.StatusUnprocessableEntity, "/new/user", "name", "alice", "uid", "0", "password", "correct horse").
		has("UID 0").lacks("correct horse")
	u.submit("/new/user", "name", "alice", "uid", "1001", "password", "correct horse").has("alice")
	u.submit("/users/alice/edit", "uid", "1001", "groups", "2000, 2001").has("2000 2001")

	must(a.Client.CreateVolume(t.Context(), api.CreateVolume{Name: "lab", Type: api.TypeFile, SizeBytes: 1 << 20}))
	u.submit("/volumes/lab/edit", "protocols", "nfs4", "smb_users", "@2000", "mode", "2770").has("0:2000 2770")
	u.submit("/volumes/lab/allow", "who", "192.0.2.1").has("root squashed")
	u.get("/users").has(">lab</a>")
	u.submit("/users/alice/delete", "confirm", "alice").has("There is no user yet")
}
