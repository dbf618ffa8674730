package web_test

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/require"
)

func createDisk(t *testing.T, a *servertest.Appliance, name string) api.Volume {
	return must(a.Client.CreateVolume(t.Context(),
		api.CreateVolume{Name: name, Type: api.TypeBlock, SizeBytes: 1 << 20}))
}

func takeSnapshot(t *testing.T, a *servertest.Appliance, volume, name string) api.Snapshot {
	taken := must(a.Client.CreateSnapshot(t.Context(), api.CreateSnapshot{Volume: volume, Name: name}))
	return must(a.Client.WaitForSnapshot(t.Context(), taken, nil))
}

func TestTheNewestSnapshotsComeFirstAndListsHaveATotal(t *testing.T) {
	t.Parallel()
	a := servertest.Start(t)
	createDisk(t, a, "db")
	for i := range 52 {
		takeSnapshot(t, a, "db", fmt.Sprintf("s%02d", i))
	}
	u := signIn(t, a, a.Token)
	volume := u.get("/volumes/db").has(">s51<").lacks(">s00<")
	first := u.get(volume.find(`href="([^"]+)">All 52 snapshots`)).has("1–50 of 52").lacks(`rel="prev"`)
	second := u.get(first.find(`rel="next" href="([^"]+)"`)).has("51–52 of 52").has(">s00<")
	u.get(second.find(`rel="prev" href="([^"]+)"`)).has("1–50 of 52").has(">s51<")
	u.get("/volumes").has("1 in all")
	u.get("/jobs").has("1–50 of 52")
	u.get("/events?search=" + url.QueryEscape("DB@s")).has("1–50 of ")
}

func TestTheVolumesPageFiltersAndSortsByUse(t *testing.T) {
	t.Parallel()
	a := servertest.Start(t)
	createDisk(t, a, "plain")
	u := signIn(t, a, a.Token)
	u.submit("/new/volume", "name", "db", "type", "block", "size_bytes", "1Mi", "labels", "env=prod",
		"grants", "192.0.2.0/24")
	list := u.get("/volumes").has(`name="selector"`).has(`name="client"`)
	u.get(list.find(`href="([^"]+sort=-used)">Used`)).has("2 in all")
	for _, query := range []string{"selector=env%3Dprod", "client=192.0.2.7"} {
		u.get("/volumes?" + query).has(">db<").lacks(">plain<").has("1 in all")
	}
	u.get("/volumes?client=198.51.100.1").has("No volume matches")
	u.get("/volumes?client=no%21body").has(`class="banner bad"`).has(`value="no!body"`)
}

func TestDeletedVolumesCanBeToldApartAndKeepTheirEvents(t *testing.T) {
	t.Parallel()
	a := servertest.Start(t)
	u := signIn(t, a, a.Token)
	createDisk(t, a, "other")
	for range 2 {
		db := createDisk(t, a, "db")
		u.submit("/volumes/db/delete", "confirm", "db").has("<code>" + db.ID + "</code>")
		u.get("/trash/" + db.ID + "/purge").has("with the ID " + db.ID)
	}
	gone := createDisk(t, a, "gone")
	u.submit("/volumes/gone/delete", "confirm", "gone")
	u.submit("/trash/"+gone.ID+"/purge", "confirm", "gone")
	await.Until(t, "the volume is purged", func() bool { return !strings.Contains(u.get("/trash").source, gone.ID) })
	for _, query := range []string{"volume=gone", "search=GONE", "search=" + gone.ID} {
		u.get("/events?" + query).has(`Volume "gone" was created`).lacks("other").has(" UTC</time>")
	}
	u.do(http.StatusNotFound, http.MethodGet, "/events?volume=never", "")
	require.Equal(t, 0, len(must(a.Client.Events(t.Context(), api.EventFilter{Search: "%"})).Items))
}

func TestADoubleClickChangesOnceAndShowsThatOutcome(t *testing.T) {
	t.Parallel()
	a := servertest.Start(t)
	u := signIn(t, a, a.Token)
	const secret = `<pre>([^<]+)</pre>`
	form := append(u.get("/new/token").hidden(), "name", "eyes", "role", "viewer")
	first := u.post(http.StatusOK, "/new/token", form...).find(secret)
	require.Equal(t, first, u.post(http.StatusOK, "/new/token", form...).find(secret))
	u.post(http.StatusConflict, "/new/token", append(u.get("/new/token").hidden(), form[2:]...)...).lacks(first)

	createDisk(t, a, "db")
	form = append(u.get("/volumes/db/delete").hidden(), "confirm", "db")
	for range 2 {
		u.post(http.StatusOK, "/volumes/db/delete", form...).has("is in the trash")
	}
}

func TestANoticeFollowsItsJob(t *testing.T) {
	t.Parallel()
	a := servertest.Start(t)
	createDisk(t, a, "db")
	u := signIn(t, a, a.Token)
	u.submit("/new/pool", "name", "new", "path", t.TempDir())
	job := u.submit("/volumes/db/move", "pool", "new").has("is being moved").find(`data-job="(\w+)"`)
	u.header = http.Header{"Stowage-Live": {"1"}, "Stowage-Job": {job}}
	await.Until(t, "the refresh brings the outcome", func() bool {
		return strings.Contains(u.get("/volumes/db").source, "has succeeded.")
	})
}

func TestWhatWouldBeRefusedIsNotOffered(t *testing.T) {
	t.Parallel()
	a := servertest.Start(t)
	u := signIn(t, a, a.Token)
	u.submit("/new/pool", "name", "spare", "path", t.TempDir())
	u.get("/pools/default/remove").has("choose another first, with Edit on the Pools page").lacks(`name="confirm"`)

	createDisk(t, a, "db")
	restore := "/snapshots/" + takeSnapshot(t, a, "db", "first").ID + "/restore"
	u.get("/snapshots").has(restore)
	u.submit("/volumes/db/delete", "confirm", "db")
	u.get("/snapshots").has(">first<").lacks(restore)
	u.get(restore).has("undelete it, or make a new one with Clone").lacks(`name="confirm"`)
	u.post(http.StatusConflict, restore, "confirm", "db")

	u.submit("/new/adopted", "name", "old", "adopt_path", t.TempDir(), "size_bytes", "1Gi").lacks(" of 0<")
}

func TestAddPoolSaysWhatItFound(t *testing.T) {
	t.Parallel()
	a := servertest.Start(t)
	u, path := signIn(t, a, a.Token), filepath.Join(t.TempDir(), "fast")
	must(0, os.Mkdir(path, 0o755))
	u.submit("/new/pool", "name", "fast", "path", path).has("a new and empty pool")
	u.submit("/pools/fast/remove", "confirm", "fast")
	u.submit("/new/pool", "name", "fast", "path", path, "overcommit", "2").has("held a pool already")
	u.submit("/new/pool", "name", "fast", "path", path).has("nothing has changed")

	must(0, os.Rename(path, path+"2"))
	a.Restart()
	u = signIn(t, a, a.Token)
	await.Until(t, "the page says why the pool is offline", func() bool {
		return strings.Contains(u.get("/pools").lacks("Lstat").lacks("lstat").source, "mount its filesystem")
	})
	u.get("/new/pool").lacks(`value="1"`)
	u.submit("/new/pool", "name", "fast", "path", path+"2", "overcommit", "").has("at its new path").has("2×")
}

func TestSignInReturnsToThePageThatWasAskedFor(t *testing.T) {
	t.Parallel()
	a := servertest.Start(t)
	u := signIn(t, a, a.Token)
	u.post(http.StatusOK, "/sign-out")
	const next = `name="next" value="([^"]*)"`
	asked := u.get("/events?search=a%26b").lacks("was not applied").has("admin-$(date +%s)").find(next)
	require.Equal(t, asked, u.post(http.StatusUnauthorized, "/sign-in", "token", "wrong", "next", asked).find(next))
	u.post(http.StatusOK, "/sign-in", "token", a.Token, "next", asked).has(`value="a&b"`)

	u.post(http.StatusOK, "/sign-out")
	require.Equal(t, "/new/token", u.post(http.StatusOK, "/new/token", "name", "x").has("was not applied").find(next))

	// A browser sends the cookies of a host to all of its ports, and so does this jar.
	u.post(http.StatusOK, "/sign-in", "token", a.Token)
	b := servertest.Start(t)
	(&user{TB: t, server: b.URL, http: u.http, header: http.Header{}}).post(http.StatusOK, "/sign-in", "token", b.Token)
	u.get("/").has("Sign out")
}
