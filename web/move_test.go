package web_test

import (
	"net/http"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/await"
)

func TestAVolumeIsRenamedMovedAndDrained(t *testing.T) {
	a := servertest.Start(t)
	u, ctx := signIn(t, a, a.Token), t.Context()
	must(a.Client.CreateVolume(ctx, api.CreateVolume{Name: "web", Type: api.TypeFile, SizeBytes: 1 << 20}))
	u.get("/volumes/web/move").has("There is no other pool").has("clients have unmounted it")
	must(a.Client.AddPool(ctx, api.AddPool{Name: "new", Path: t.TempDir()}))
	arrives := func(pool string) {
		await.Until(t, "the volume is in pool "+pool, func() bool {
			return len(must(a.Client.Jobs(ctx, api.JobFilter{Active: true})).Items) == 0 &&
				must(a.Client.Volume(ctx, "site")).Pool == pool
		})
	}

	u.post(http.StatusUnprocessableEntity, "/volumes/web/rename", "name", "a b").has("cannot name a volume")
	u.submit("/volumes/web/rename", "name", "site").has("named “site”")
	u.submit("/volumes/site/move", "pool", "new").has("is being moved")
	arrives("new")
	u.submit("/pools/new/drain", "to", "default").has("is being drained")
	arrives("default")
}
