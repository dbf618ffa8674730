package web_test

import (
	"net/http"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/await"
)

func TestAScheduleFromItsCreationToItsDeletion(t *testing.T) {
	a := servertest.Start(t)
	u, ctx := signIn(t, a, a.Token), t.Context()
	must(a.Client.CreateVolume(ctx, api.CreateVolume{Name: "db", Type: api.TypeBlock, SizeBytes: 1 << 20}))
	u.get(u.get("/volumes/db").find(`href="([^"]+)">Add one`)).has(`value="db"`)

	for field, bad := range map[string]string{"cron": "noon", "keep": "7 daily, 3 daily", "selectors": "a:b"} {
		refused := u.post(http.StatusUnprocessableEntity, "/new/schedule",
			field, bad, "name", "leap", "cron", "0 0 29 2 *", "volumes", "db")
		if got := refused.find(`id="(\w+)-help">\s*<p class="error"`); got != field {
			t.Errorf("the error of %s appears beside %s", field, got)
		}
	}
	u.submit("/new/schedule", "name", "leap", "cron", "0 0 29 2 *", "volumes", "db", "selectors", "a=b\r\n\r\nc=d\r\n",
		"keep", "Last 3, daily 7").has("last 3, 7 daily").has("c=d")
	u.get("/").lacks(`id="unprotected"`)
	u.submit("/schedules/leap/run").has("has started a run")
	await.Until(t, "the run has ended", func() bool { return must(a.Client.Schedule(ctx, "leap")).LastRun != nil })
	u.get("/schedules/leap").has("snapshots taken: 1")
	u.get("/volumes/db").has(`by snapshot "leap-`).has(`href="/schedules/leap"`)

	u.submit("/schedules/leap/edit", "every", "366d", "options", "all", "keep", "2 weekly").has("all volumes")
	u.submit("/schedules/leap/pause").has("is paused")
	u.submit("/schedules/leap/resume").has("is resumed")
	u.get("/schedules").has("every 366d").has("2 weekly")
	u.submit("/schedules/leap/delete", "confirm", "leap").has("No schedules")
}
