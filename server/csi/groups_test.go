package csi_test

import (
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"stowage.dev/stowage/test/await"
)

func TestAGroupSnapshotIsTakenRestoredAndDeleted(t *testing.T) {
	t.Parallel()
	p, a := startCluster(t)
	ctx := t.Context()
	var volumes []string
	for _, name := range []string{"data", "log", "other"} {
		volumes = append(volumes, p.create(claim(name, overNFS)).GetVolumeId())
	}
	take := func(volumes ...string) (*spec.VolumeGroupSnapshot, error) {
		reply, err := p.CreateVolumeGroupSnapshot(ctx,
			&spec.CreateVolumeGroupSnapshotRequest{Name: "groupsnapshot-1", SourceVolumeIds: volumes})
		return reply.GetGroupSnapshot(), err
	}
	refused(t, second(take()), codes.InvalidArgument, "source volume IDs")
	refused(t, second(take(volumes[0], "missing")), codes.NotFound, "missing")
	group, err := take(volumes[0], "log")
	must(t, err)
	await.Until(t, "the group is ready", func() bool {
		again, err := take("log", volumes[0])
		if must(t, err); again.GetGroupSnapshotId() != group.GetGroupSnapshotId() {
			t.Fatalf("the repeated call gave %v, not %v", again, group)
		}
		return again.GetReadyToUse()
	})
	refused(t, second(take(volumes[0], volumes[2])), codes.AlreadyExists, "other volumes")
	refused(t, second(take(volumes[0])), codes.AlreadyExists, "other volumes")

	id, bySource := group.GetGroupSnapshotId(), map[string]string{}
	for _, snapshot := range group.GetSnapshots() {
		bySource[snapshot.GetSourceVolumeId()] = snapshot.GetSnapshotId()
	}
	members := []string{bySource[volumes[0]], bySource["log"]}
	got, err := p.GetVolumeGroupSnapshot(ctx,
		&spec.GetVolumeGroupSnapshotRequest{GroupSnapshotId: id, SnapshotIds: members})
	must(t, err)
	snapshots := got.GetGroupSnapshot().GetSnapshots()
	if len(snapshots) != 2 || snapshots[1].GetGroupSnapshotId() != id {
		t.Errorf("the group is %v", got)
	}
	restore := claim("restored", overNFS)
	restore.VolumeContentSource = &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Snapshot{
		Snapshot: &spec.VolumeContentSource_SnapshotSource{SnapshotId: members[1]},
	}}
	if source := stored(t, a, p.create(restore)).Source; source.VolumeID != volumes[1] {
		t.Errorf("the restored volume comes from %v", source)
	}

	remove := func(members ...string) error {
		return second(p.DeleteVolumeGroupSnapshot(ctx,
			&spec.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: id, SnapshotIds: members}))
	}
	refused(t, remove(members[0]), codes.InvalidArgument, "does not list")
	must(t, second(a.Client.HoldSnapshot(ctx, members[1])))
	refused(t, remove(members...), codes.FailedPrecondition, "held")
	must(t, second(a.Client.ReleaseSnapshot(ctx, members[1])))
	must(t, remove(members...))
	must(t, remove(members...))
	refused(t, second(p.GetSnapshot(ctx, &spec.GetSnapshotRequest{SnapshotId: members[0]})), codes.NotFound, members[0])
}
