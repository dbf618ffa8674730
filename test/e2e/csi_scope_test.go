package e2e

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"stowage.dev/stowage/test/require"
	"stowage.dev/stowage/test/rig"
)

// Each cluster has one node, and both nodes have the same name.
func TestTwoClustersShareAnAppliance(t *testing.T) {
	t.Parallel()
	appliance, ctx := rig.Start(t, rig.Options{}), t.Context()
	var (
		clusters [2]*csiCluster
		nodes    [2]*csiNode
		volumes  [2]*csiVolume
		paths    [2]string
	)
	for i, name := range []string{"red", "blue"} {
		values := appliance.CLI("kubernetes", "connect", "--scope", "cluster="+name, "--quota", "100MiB")
		clusters[i] = startCSICluster(t, appliance, values)
		nodes[i] = clusters[i].node(rig.SharedGuest(t, i+1), `sh -c 'exec "$@" --node-name worker' plugin`)
		volumes[i] = clusters[i].provision(csiClaim("pvc-"+name, []string{"nfs", "iscsi"}[i], csiUse("")))
		must(t, clusters[i].attach(volumes[i], "worker"))
		must(t, nodes[i].stage(volumes[i]))
		must(t, nodes[i].publish(volumes[i], "pod", false))
		paths[i] = nodes[i].target(volumes[i], "pod") + "/note"
		nodes[i].Runf(t, "echo %s | dd of=%s conv=fsync status=none", name, paths[i])
	}
	require.Contains(t, appliance.CLI("node", "list"), "worker@cluster=red", "worker@cluster=blue")
	require.Equal(t, "node:worker@cluster=red", appliance.Volume("pvc-red").Grants[0].Who)

	for i, cluster := range clusters {
		own, other := volumes[i], volumes[1-i]
		listed, err := cluster.ListVolumes(ctx, &csi.ListVolumesRequest{})
		must(t, err)
		require.True(t, len(listed.GetEntries()) > 0, "the cluster lists no volume")
		for _, entry := range listed.GetEntries() {
			require.True(t, entry.GetVolume().GetVolumeId() != other.VolumeId, "it lists the other's volume")
			require.Equal(t, []string{"worker"}, entry.GetStatus().GetPublishedNodeIds())
		}
		require.Equal(t, codes.NotFound, status.Code(cluster.attach(other, "worker")))
		require.True(t, nodes[i].stage(other) != nil, "a node has staged the other cluster's volume")
		// Both succeed, as they do for any volume that does not exist, and must change nothing.
		must(t, cluster.detach(other, "worker"))
		_, err = cluster.DeleteVolume(ctx, &csi.DeleteVolumeRequest{VolumeId: other.VolumeId})
		must(t, err)

		capacity, err := cluster.GetCapacity(ctx, &csi.GetCapacityRequest{})
		must(t, err)
		require.Equal(t, int64(100<<20-csiClaimBytes), capacity.GetAvailableCapacity())
		_, err = cluster.CreateVolume(ctx, csiClaim("pvc-more", "nfs", own.capability))
		require.Equal(t, codes.ResourceExhausted, status.Code(err))
		_, err = cluster.CreateSnapshot(ctx, &csi.CreateSnapshotRequest{SourceVolumeId: own.VolumeId, Name: "same"})
		must(t, err)
	}

	for i, name := range []string{"red", "blue"} {
		require.Contains(t, nodes[i].Runf(t,
			"echo more | dd of=%s oflag=append conv=notrunc,fsync status=none; cat %[1]s",
			paths[i]), name+"\nmore")
		must(t, nodes[i].unpublish(volumes[i], "pod"))
		must(t, nodes[i].unstage(volumes[i]))
		must(t, clusters[i].detach(volumes[i], "worker"))
		require.Equal(t, 0, len(appliance.Volume("pvc-"+name).Grants))
	}
}
