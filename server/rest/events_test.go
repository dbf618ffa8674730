package rest_test

import (
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/require"
)

func TestAListOfEventsWaitsForOneThatItsCallerMaySee(t *testing.T) {
	t.Parallel()
	a, ctx := servertest.Start(t), t.Context()
	_, team := a.NewScopedToken(api.CreateToken{Name: "t", Role: api.RoleAdmin, Scope: "team=a"})
	// More full pages than the memory for lists has space for.
	filter := api.EventFilter{Paging: api.Paging{Limit: api.MaxPageSize}, WaitSeconds: 60}
	pages := make(chan api.Page[api.Event], 4)
	for range cap(pages) {
		go func() {
			page, _ := team.Events(ctx, filter) // A failure shows as an empty page.
			pages <- page
		}()
	}
	must(a.Client.CreateVolume(ctx, disk("other", 1)))
	must(a.Client.Volumes(ctx, api.VolumeFilter{Paging: filter.Paging}))
	require.Equal(t, 0, len(pages))
	own := must(team.CreateVolume(ctx, disk("own", 1)))
	for range cap(pages) {
		page := <-pages
		require.True(t, len(page.Items) == 1 && page.Items[0].VolumeID == own.ID, "%+v", page)
	}
	require.Error(t, errOf(team.Events(ctx, api.EventFilter{WaitSeconds: 61})), "wait must be at most 60")
}
