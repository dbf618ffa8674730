package csi_test

import (
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/fleet"
	"stowage.dev/stowage/server/servertest"
)

func TestTheDriverFollowsAPromotionWhileTheOldApplianceIsDown(t *testing.T) {
	t.Parallel()
	east, west, ctx := servertest.Start(t), servertest.Start(t), t.Context()
	p := startPlugin(t, fleet.Config{
		Appliances: map[string]fleet.Endpoint{"east": connect(east), "west": connect(west)},
	})
	request := claim("db", parameters{"appliance": "east", "protocol": "nfs", "replicateTo": "West"})
	refused(t, second(p.CreateVolume(ctx, request)), codes.InvalidArgument, "stowage peer add")
	refused(t, second(p.CreateVolume(ctx, claim("db", parameters{"replicateEvery": "1m"}))), codes.InvalidArgument,
		"needs replicateTo")
	token, _ := west.NewToken("east", api.RoleReplica)
	must(t, second(east.Client.SetPeer(ctx, "west", api.SetPeer{URL: west.URL, Token: token})))
	for _, a := range []*servertest.Appliance{east, west} {
		must(t, second(a.Client.RegisterNode(ctx, "one", api.RegisterNode{Addresses: []string{"192.0.2.21"}})))
		must(t, second(a.Client.RegisterNode(ctx, "two", api.RegisterNode{Addresses: []string{"192.0.2.22"}})))
	}
	const exclusive = spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	volume := p.create(request)
	must(t, p.publish(volume, "one", exclusive))
	job, err := east.Client.SyncReplication(ctx, "db")
	must(t, err)
	must(t, second(east.Client.WaitForJob(ctx, job, nil)))
	listed, err := p.ListVolumes(ctx, &spec.ListVolumesRequest{})
	if err != nil || len(listed.GetEntries()) != 1 {
		t.Fatalf("the list is %v: %v", listed, err)
	}

	east.Stop()
	refused(t, p.unpublish(volume, "one"), codes.Unavailable, "east")
	promotion, err := west.Client.Promote(ctx, "db", api.Promote{Force: true})
	must(t, err)
	must(t, second(west.Client.WaitForJob(ctx, promotion.Job, nil)))
	if listed, err = p.ListVolumes(ctx, &spec.ListVolumesRequest{}); err != nil || len(listed.GetEntries()) != 1 {
		t.Fatalf("while the old appliance is down, the list is %v: %v", listed, err)
	}
	refused(t, p.publish(volume, "two", exclusive), codes.FailedPrecondition, "one")
	must(t, p.unpublish(volume, "one"))
	must(t, p.publish(volume, "two", exclusive))
	if grants := stored(t, west, volume).Grants; len(grants) != 1 || grants[0].Who != "node:two" {
		t.Errorf("the promoted volume has the grants %v", grants)
	}
}
