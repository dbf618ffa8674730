package web_test

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
)

func TestTheOverviewShowsAServiceThatIsDown(t *testing.T) {
	a := servertest.Start(t)
	must(a.Client.CreateVolume(t.Context(), api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: 1 << 20}))
	signIn(t, a, a.Token).get("/").lacks("is not running")
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	a.Restart("--iscsi", taken.Addr().String())
	signIn(t, a, a.Token).get("/").has("--iscsi is not running").has("already in use")
}

func TestADenyShowsAsPendingWhileItsPoolIsOffline(t *testing.T) {
	pool := filepath.Join(t.TempDir(), "pool")
	must(0, os.Mkdir(pool, 0o755))
	a := servertest.Start(t, "--default-pool", pool)
	must(a.Client.CreateVolume(t.Context(), api.CreateVolume{
		Name: "db", Type: api.TypeBlock, SizeBytes: 1 << 20, Grants: []api.Grant{{Who: "192.0.2.11"}},
	}))
	signIn(t, a, a.Token).get("/volumes/db").lacks("Pending:")
	a.Stop()
	must(0, os.Rename(pool, pool+"-away"))
	a.Restart()
	if _, err := a.Client.Deny(t.Context(), "db", "192.0.2.11"); err == nil {
		t.Fatal("the deny succeeded without its manifest")
	}
	signIn(t, a, a.Token).get("/volumes/db").has("Pending: 192.0.2.11 is being denied")
}
