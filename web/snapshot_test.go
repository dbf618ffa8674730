package web_test

import (
	"net/http"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
)

func TestSnapshotsAreTakenTogetherHeldAndAttached(t *testing.T) {
	t.Parallel()
	a, ctx := servertest.Start(t), t.Context()
	u := signIn(t, a, a.Token)
	must(a.Client.CreateVolume(ctx, api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: 1 << 20, CHAP: true}))
	must(a.Client.CreateVolume(ctx, api.CreateVolume{Name: "logs", Type: api.TypeFile, SizeBytes: 1 << 20}))
	u.post(http.StatusNotFound, "/new/snapshots", "volume", "db\r\nmissing", "name", "both").has("no volume")
	u.submit("/new/snapshots", "volume", "db\r\nlogs\r\n", "name", "both").has("at one instant: 2")
	snapshot := must(a.Client.WaitForSnapshot(ctx, must(a.Client.Snapshot(ctx, "db@both")), nil))

	path, secret := "/snapshots/"+snapshot.ID, must(a.Client.VolumeWithSecrets(ctx, "db")).ISCSI.CHAP.Secret
	u.get(path).has("logs@").has("-T " + snapshot.ISCSITarget).lacks(secret)
	u.get(path + "?secrets=shown").has(secret)
	viewer, _ := a.NewToken("viewer", api.RoleViewer)
	signIn(t, a, viewer).do(http.StatusForbidden, http.MethodGet, path+"?secrets=shown", "").lacks(secret)

	u.submit(path + "/hold").has("is held").lacks(path + "/delete")
	u.post(http.StatusConflict, path+"/delete", "confirm", "both").has("held against deletion")
	u.submit(path + "/release").has("is released")
	u.submit(path+"/delete", "confirm", "both").has("is deleted")
}
