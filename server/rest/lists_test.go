package rest_test

import (
	"bytes"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
	"stowage.dev/stowage/server/servertest"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/initiator"
	"stowage.dev/stowage/test/require"
)

func TestListsByUseAndByClient(t *testing.T) {
	t.Parallel()
	a, ctx := servertest.Start(t), t.Context()
	_, team := a.NewScopedToken(api.CreateToken{Name: "b", Role: api.RoleViewer, Scope: "team=b"})
	for name, kibibytes := range map[string]int{"a": 128, "b": 256, "c": 0} {
		request := disk(name, 1)
		request.Grants, request.Labels = []api.Grant{{Who: "127.0.0.1"}}, labels{"team": name}
		volume := must(a.Client.CreateVolume(ctx, request))
		session := must(initiator.Login(initiator.Config{
			Address: servertest.PortalOf(volume), Target: volume.ISCSI.Target, Name: "iqn.2026-12.test:" + name,
		}))
		defer session.Close()
		if kibibytes > 0 {
			must(session.Run(initiator.WriteFUA(0, bytes.Repeat([]byte{1}, kibibytes<<10))))
		}
		must(a.Client.WaitForSnapshot(ctx, must(a.Client.CreateSnapshot(ctx, api.CreateSnapshot{Volume: name})), nil))
	}
	volumesBy := func(order string) (names string) {
		for _, volume := range must(client.All(func(paging api.Paging) (api.Page[api.Volume], error) {
			paging.Limit = 1
			return a.Client.Volumes(ctx, api.VolumeFilter{Paging: paging, Sort: order})
		})) {
			names += volume.Name
		}
		return names
	}
	await.Until(t, "the volumes are in order of use", func() bool { return volumesBy("-used") == "bac" })
	require.Equal(t, "cab", volumesBy("used"))
	snapshots := must(a.Client.Snapshots(ctx, api.SnapshotFilter{Sort: "-used"})).Items
	require.True(t, len(snapshots) == 3 && snapshots[0].UsedBytes >= snapshots[1].UsedBytes &&
		snapshots[1].UsedBytes >= snapshots[2].UsedBytes, "not in order of use: %+v", snapshots)

	connected := func(c *client.Client, who string) string {
		var names []string
		for _, connection := range must(c.Connections(ctx, api.ConnectionFilter{Client: who})).Items {
			names = append(names, connection.VolumeName)
		}
		return strings.Join(names, "")
	}
	require.Equal(t, "abc", connected(a.Client, "127.0.0.0/8"))
	require.Equal(t, "", connected(a.Client, "192.0.2.1"))
	require.Equal(t, "c", connected(a.Client, "IQN.2026-12.test:c"))
	require.Equal(t, "b", connected(team, ""))
}
