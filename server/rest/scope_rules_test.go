package rest_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/require"
)

const mib = 1 << 20

type labels = map[string]string

func disk(name string, mebibytes int64) api.CreateVolume {
	return api.CreateVolume{Name: name, Type: api.TypeBlock, SizeBytes: mebibytes * mib}
}

func errOf[T any](_ T, err error) error { return err }

func TestAScopedTokenCannotLeaveItsScope(t *testing.T) {
	t.Parallel()
	a, ctx := servertest.Start(t), t.Context()
	ours, theirs := a.NewTeam("ours", "192.0.2.1"), a.NewTeam("theirs", "192.0.2.2")
	a.NewScopedToken(api.CreateToken{Name: "cluster", Role: api.RoleViewer, Scope: "cluster=b"})
	c := ours.Client
	must(a.Client.UpdateVolume(ctx, "ours-db", api.UpdateVolume{SetLabels: labels{"cluster": "a"}}))
	before := ours.State() + theirs.State()
	for _, change := range []api.UpdateVolume{
		{SetLabels: labels{"team": "theirs"}}, {RemoveLabels: []string{"team"}}, {Labels: &labels{}},
		{SetLabels: labels{"cluster": "b"}}, {RemoveLabels: []string{"cluster"}},
	} {
		require.Equal(t, api.CodeForbidden, api.CodeOf(errOf(c.UpdateVolume(ctx, "ours-db", change))))
	}
	for _, request := range []api.CreateVolume{
		{Name: "x", Type: api.TypeFile, SizeBytes: mib, Labels: labels{"team": "theirs"}},
		{Name: "x", Type: api.TypeFile, SizeBytes: mib, Labels: labels{"cluster": "b"}},
		{Name: "x", From: "ours-db", Labels: labels{"team": ""}},
		{Name: "x", AdoptPath: t.TempDir(), SizeBytes: mib},
	} {
		require.Equal(t, api.CodeForbidden, api.CodeOf(errOf(c.CreateVolume(ctx, request))))
	}

	// A clash says that the name is taken, and nothing more, even if the request describes the other volume.
	twin := disk("theirs-db", 1)
	twin.CHAP = true
	for _, request := range []api.CreateVolume{twin, disk("theirs-db", 2)} {
		require.Equal(t, `volume "theirs-db" exists already; choose another name`,
			errOf(c.CreateVolume(ctx, request)).Error())
	}
	clash := errOf(c.RegisterNode(ctx, "other", api.RegisterNode{Addresses: []string{"192.0.2.2"}}))
	require.Error(t, clash, "outside this token's scope")
	require.Equal(t, "", theirs.Leak(clash.Error()))
	const stored = "theirs-node@team=theirs"
	require.Error(t, errOf(c.RegisterNode(ctx, stored, api.RegisterNode{})), "cannot name a node")
	require.Error(t, errOf(c.Allow(ctx, "ours-db", api.Grant{Who: "node:" + stored})), "cannot name a node")
	require.Error(t, errOf(c.PublishedVolume(ctx, stored, "theirs-db")), "cannot name a node")
	require.Equal(t, before, ours.State()+theirs.State())

	// An administrator hands a volume over, with its snapshots.
	must(a.Client.UpdateVolume(ctx, "theirs-db", api.UpdateVolume{SetLabels: labels{"team": "ours"}}))
	require.Equal(t, []api.Grant{{Who: "198.51.100.7"}}, must(c.Volume(ctx, "theirs-db")).Grants)
	must(c.Snapshot(ctx, theirs.IDs["{snapshot}"]))
	require.Equal(t, api.CodeNotFound, api.CodeOf(errOf(theirs.Client.Snapshot(ctx, theirs.IDs["{snapshot}"]))))
}

func TestAQuotaHoldsOnEveryPathAndUnderRaces(t *testing.T) {
	t.Parallel()
	a, ctx := servertest.Start(t), t.Context()
	_, c := a.NewScopedToken(api.CreateToken{
		Name: "t", Role: api.RoleProvisioner, Scope: "team=a", QuotaBytes: 8 * mib,
	})
	must(a.Client.CreateVolume(ctx, disk("not-counted", 20)))
	must(c.CreateVolume(ctx, disk("trashed", 2)))
	must(0, c.DeleteVolume(ctx, "trashed"))
	must(c.CreateVolume(ctx, disk("source", 2)))
	must(c.CreateVolume(ctx, disk("grown", 2)))
	require.Equal(t, int64(4*mib), must(c.Pools(ctx, api.Paging{})).Items[0].Space.AvailableBytes)

	// Each request adds 2 MiB, so exactly two fit.
	requests := []func() error{
		func() error { return errOf(c.UndeleteVolume(ctx, "trashed", api.Undelete{})) },
		func() error {
			return errOf(c.UpdateVolume(ctx, "grown", api.UpdateVolume{SizeBytes: new(int64(4 * mib))}))
		},
	}
	for i := range 6 {
		requests = append(requests,
			func() error { return errOf(c.CreateVolume(ctx, disk(fmt.Sprint("new-", i), 2))) },
			func() error {
				return errOf(c.CreateVolume(ctx, api.CreateVolume{Name: fmt.Sprint("c-", i), From: "source"}))
			})
	}
	results := make([]error, len(requests))
	var racers sync.WaitGroup
	for i, request := range requests {
		racers.Go(func() { results[i] = request() })
	}
	racers.Wait()
	accepted := 0
	for i, err := range results {
		if err == nil {
			accepted++
			continue
		}
		require.Equal(t, api.CodeNoSpace, api.CodeOf(err))
		require.Error(t, requests[i](), "team=a already have 8 MiB", "quota of 8 MiB")
	}
	require.Equal(t, 2, accepted)
	require.Equal(t, &api.Quota{LimitBytes: 8 * mib, ProvisionedBytes: 8 * mib}, must(c.Info(ctx)).Quota)

	// Over its quota, a team can still repeat a create, and make every change that adds nothing.
	must(a.Client.UpdateVolume(ctx, "not-counted", api.UpdateVolume{SetLabels: labels{"team": "a"}}))
	must(c.CreateVolume(ctx, disk("source", 2)))
	must(c.UpdateVolume(ctx, "source", api.UpdateVolume{SetLabels: labels{"tier": "gold"}}))
	must(0, c.DeleteVolume(ctx, "not-counted"))
}

func TestATokenKeepsItsLimitsOverARestart(t *testing.T) {
	t.Parallel()
	a, ctx := servertest.Start(t), t.Context()
	for field, bad := range map[string][]api.CreateToken{
		"scope": {{Scope: "team"}, {Scope: "team="}, {Scope: "a=b,c=d"}, {Scope: "team!=a"}, {Scope: " "},
			{Scope: api.LabelClaimNamespace + "=a"}, {Scope: "a=" + strings.Repeat("b", api.MaxScopeBytes)}},
		"quota_bytes": {{QuotaBytes: mib}, {Scope: "a=b", QuotaBytes: -1}},
		"expires_in":  {{ExpiresIn: "90"}, {ExpiresIn: "0d"}, {ExpiresIn: "-1h"}, {ExpiresIn: "60000d"}},
	} {
		for _, request := range bad {
			request.Name, request.Role = "bad", api.RoleViewer
			problem, isProblem := errors.AsType[*api.Error](errOf(a.Client.CreateToken(ctx, request)))
			require.True(t, isProblem && problem.Field == field, "%+v gave %v", request, problem)
		}
	}
	secret, _ := a.NewScopedToken(api.CreateToken{
		Name: "a", Role: api.RoleViewer, Scope: "\uFEFF team = a\r\n", QuotaBytes: mib, ExpiresIn: "90 D",
	})
	require.Error(t, errOf(a.Client.CreateToken(ctx, api.CreateToken{Name: "b", Role: "viewer", Scope: "Team=A"})),
		"only in letter case")
	before := must(a.Client.Tokens(ctx, api.Paging{})).Items[0]
	require.Equal(t, "90d", api.FormatDuration(before.ExpiresAt.Sub(before.CreatedAt).Round(time.Minute)))
	a.Restart()
	require.Equal(t, before, must(a.Client.Tokens(ctx, api.Paging{})).Items[0])
	require.Contains(t, send(t, a, secret, underPrefix("GET /info")).body, `"scope":"team=a"`, `"limit_bytes":1048576`)
	require.Contains(t, send(t, a, a.Token, "GET /metrics").body, `stowage_token_expiry_timestamp_seconds{token="a"}`)
}

func TestAScopedTokenCannotLiftALimit(t *testing.T) {
	t.Parallel()
	a, ctx := servertest.Start(t), t.Context()
	c := a.NewTeam("ours", "192.0.2.1").Client
	limit := func(iops, bandwidth int64) api.UpdateVolume {
		return api.UpdateVolume{MaxIOPS: &iops, MaxBandwidth: &bandwidth}
	}
	must(a.Client.UpdateVolume(ctx, "ours-db", limit(100, 0)))
	must(c.UpdateVolume(ctx, "ours-db", limit(50, 8*mib)))
	for _, lift := range []api.UpdateVolume{limit(51, 8*mib), limit(0, 8*mib), limit(10, 9*mib), limit(50, 0)} {
		err := errOf(c.UpdateVolume(ctx, "ours-db", lift))
		require.Equal(t, api.CodeForbidden, api.CodeOf(err))
		require.Error(t, err, "may only lower")
	}
	require.Equal(t, api.IOLimits{MaxIOPS: 50, MaxBandwidth: 8 * mib}, must(c.Volume(ctx, "ours-db")).IOLimits)
	must(a.Client.UpdateVolume(ctx, "ours-db", limit(0, 0)))
}

func TestSnapshotsCountAgainstAQuota(t *testing.T) {
	t.Parallel()
	a, ctx := servertest.Start(t), t.Context()
	_, c := a.NewScopedToken(api.CreateToken{Name: "t", Role: api.RoleAdmin, Scope: "team=a", QuotaBytes: 5 * mib})
	fill := func(name string) {
		must(c.UploadVolume(ctx, api.UploadVolume{Volume: disk(name, 2), Format: api.FormatRaw},
			func(out io.Writer) error { return errOf(out.Write(bytes.Repeat([]byte{1}, 2*mib))) }))
	}
	take := func(volume, name string) error {
		snapshot, err := c.CreateSnapshot(ctx, api.CreateSnapshot{Volume: volume, Name: name})
		if err == nil {
			_, err = c.WaitForSnapshot(ctx, snapshot, nil)
		}
		return err
	}
	// Neither of two identical snapshots has data of its own, and together they outlive their volume.
	fill("old")
	must(0, errors.Join(take("old", "one"), take("old", "two"), c.DeleteVolume(ctx, "old"), c.PurgeVolume(ctx, "old")))
	awaitSnapshots := func(mebibytes int64) {
		await.Until(t, "the quota counts the snapshots", func() bool {
			must(c.Snapshots(ctx, api.SnapshotFilter{})) // A listing measures them.
			return (must(c.Info(ctx)).Quota.SnapshotBytes+mib/2)/mib == mebibytes
		})
	}
	awaitSnapshots(2)
	require.Error(t, errOf(c.CreateVolume(ctx, disk("db", 4))), "quota of 5 MiB", "and their snapshots 2 MiB")

	fill("db")
	must(a.Client.UpdateVolume(ctx, "db", api.UpdateVolume{SizeBytes: new(int64(4 * mib))}))
	require.Error(t, take("db", "s"), "cannot have another snapshot")
	must(0, c.ExportVolume(ctx, "db", api.ExportOptions{Sparse: true}, io.Discard))
	must(0, errors.Join(c.DeleteSnapshot(ctx, "old@one"), c.DeleteSnapshot(ctx, "old@two")))
	awaitSnapshots(0)
	must(0, take("db", "s"))
}

func TestAVolumeThatIsHandedOverNamesNoNodeOfItsOldScope(t *testing.T) {
	t.Parallel()
	a, ctx := servertest.Start(t), t.Context()
	c, theirs := a.NewTeam("ours", "192.0.2.1").Client, a.NewTeam("theirs", "192.0.2.2")
	must(theirs.Client.Allow(ctx, "theirs-db", api.Grant{Who: "node:theirs-node", Exclusive: true}))
	must(a.Client.UpdateVolume(ctx, "theirs-db", api.UpdateVolume{SetLabels: labels{"team": "ours"}}))
	for _, err := range []error{
		errOf(c.RenameVolume(ctx, "theirs-db", api.RenameVolume{Name: "new"})),
		errOf(c.Allow(ctx, "theirs-db", api.Grant{Who: "node:ours-node", Exclusive: true})),
	} {
		require.Error(t, err, "a node outside this token's scope")
		require.True(t, !strings.Contains(err.Error(), "theirs-node"), "%v", err)
	}
	all := fmt.Sprint(must(c.Events(ctx, api.EventFilter{})).Items)
	require.True(t, strings.Contains(all, "admits a node outside") && !strings.Contains(all, "theirs-node"), "%s", all)
}
