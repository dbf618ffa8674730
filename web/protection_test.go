package web_test

import (
	"net/http"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
)

func TestPagesSayWhatProtectsEachVolume(t *testing.T) {
	a := servertest.Start(t)
	u, ctx := signIn(t, a, a.Token), t.Context()
	for _, name := range []string{"db", "logs"} {
		must(a.Client.CreateVolume(ctx, api.CreateVolume{Name: name, Type: api.TypeBlock, SizeBytes: 1 << 20}))
	}
	unprotected := func() page {
		overview := u.get("/")
		overview.source = overview.find(`(?s)id="unprotected">(.*?)</p>`)
		return overview
	}
	unprotected().has(">db<").has(">logs<")
	u.get("/volumes/db").has(">never<")

	snapshot := must(a.Client.CreateSnapshot(ctx, api.CreateSnapshot{Volume: "db", Name: "monday"}))
	must(a.Client.WaitForSnapshot(ctx, snapshot, nil))
	unprotected().lacks(">db<").has(">logs<")
	u.get("/volumes/db").has(`by snapshot "monday"`)
	u.get("/protection").has(`by snapshot "monday"`).has(">logs<")
	u.get("/").has(`With a snapshot</a></dt><dd class="figure"><b>1</b> of 2`).
		has(`With a backup</a></dt><dd class="figure"><b>0</b> of 2`)
	u.get("/volumes").has(">by snapshot<").has(">never<")
	u.get(u.get("/protection").find(`href="([^"]+)">Schedule<`)).has(`value="db"`)
	u.get("/protection?only=unprotected").lacks(">db<").has(">logs<")

	job := must(a.Client.WaitForJob(ctx, must(a.Client.Jobs(ctx, api.JobFilter{})).Items[0], nil))
	u.get("/jobs").has(`Take snapshot "db@monday"`).has("succeeded").lacks("/cancel")
	u.post(http.StatusConflict, "/jobs/"+job.ID+"/cancel").has("has already succeeded")

	must(0, a.Client.DeleteSnapshot(ctx, snapshot.ID))
	unprotected().has(">db<")
}
