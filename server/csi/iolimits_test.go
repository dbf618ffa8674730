package csi_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/require"
)

func TestAClassLimitsItsVolumes(t *testing.T) {
	t.Parallel()
	p, a := startCluster(t)
	unlimited := claim("share", parameters{"protocol": "smb", "maxIOPS": "500"})
	refused(t, second(p.CreateVolume(t.Context(), unlimited)), codes.InvalidArgument, "maxIOPS")

	created := p.create(claim("db", parameters{"maxIOPS": "500", "maxBandwidth": "100Mi"}))
	volume, err := a.Client.Volume(t.Context(), created.GetVolumeId())
	require.NoError(t, err)
	require.Equal(t, api.IOLimits{MaxIOPS: 500, MaxBandwidth: 100 << 20}, volume.IOLimits)
}
