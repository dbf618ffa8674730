package controller

import (
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"stowage.dev/stowage/api"
)

func inEpoch(role api.ReplicationRole, epoch int64) script {
	volume := api.Volume{ID: id, State: api.StateReady, Replication: &api.VolumeRole{Role: role, Epoch: epoch}}
	return script{"GET /volumes/" + id: volume}
}

// restored is an appliance that has restored the volume from a backup, with its ID.
func restored() script {
	return script{"GET /volumes/" + id: api.Volume{ID: id, State: api.StateReady}}
}

func TestTheHighestEpochIsTheVolume(t *testing.T) {
	t.Parallel()
	const source, replica = api.ReplicationSource, api.ReplicationReplica
	hung := script{"GET /volumes/" + id: nil}
	for name, test := range map[string]struct {
		a, b script
		want string // An appliance's name, or an error's code.
	}{
		"a source and its replica":      {inEpoch(replica, 1), inEpoch(source, 1), "b"},
		"both serve after a partition":  {inEpoch(source, 1), inEpoch(source, 2), "b"},
		"the old appliance hangs":       {hung, inEpoch(source, 2), "b"},
		"a backup was restored on a":    {restored(), inEpoch(source, 2), "b"},
		"a backup was restored on b":    {inEpoch(source, 2), restored(), "a"},
		"only a restored backup serves": {restored(), inEpoch(replica, 2), "a"},
		"during a switch":               {inEpoch(replica, 2), inEpoch(replica, 1), string(api.CodeUnavailable)},
		"a replica outlives its source": {script{}, inEpoch(replica, 1), string(api.CodeNotFound)},
	} {
		appliance, _, err := scripted(t, test.a, test.b).volume(t.Context(), id)
		got := string(api.CodeOf(err))
		if err == nil {
			got = appliance.Name
		}
		if got != test.want {
			t.Errorf("%s: got %s (%v), want %s", name, got, err, test.want)
		}
	}
}

func TestALowerEpochThanWasSeenIsRefused(t *testing.T) {
	t.Parallel()
	for name, older := range map[string]script{
		"the replaced source": inEpoch(api.ReplicationSource, 1), "the restored backup": restored(),
	} {
		promoted := inEpoch(api.ReplicationSource, 2)
		s := scripted(t, older, promoted)
		if _, _, err := s.volume(t.Context(), id); err != nil {
			t.Fatal(err)
		}
		promoted["GET /volumes/"+id] = api.Errorf(api.CodeUnavailable, "it is stopping")
		if _, _, err := s.volume(t.Context(), id); api.CodeOf(err) != api.CodeUnavailable {
			t.Errorf("%s was used: %v", name, err)
		}
	}
}

func TestAListShowsThePromotedCopyWhateverHasBecomeOfTheOldSource(t *testing.T) {
	t.Parallel()
	listing := func(epoch int64) script {
		role := &api.VolumeRole{Role: api.ReplicationSource, Epoch: epoch}
		volume := api.Volume{ID: id, SizeBytes: epoch, Replication: role}
		return script{"GET /volumes": api.Page[api.Volume]{Items: []api.Volume{volume}}}
	}
	down := script{"GET /volumes": api.Errorf(api.CodeUnavailable, "it is stopping")}
	for name, scripts := range map[string][]script{
		"it still serves": {listing(1), listing(2)}, "a is down": {down, listing(2)}, "b is down": {listing(2), down},
	} {
		reply, err := scripted(t, scripts...).ListVolumes(t.Context(), &csi.ListVolumesRequest{})
		if entries := reply.GetEntries(); len(entries) != 1 || entries[0].GetVolume().GetCapacityBytes() != 2 {
			t.Errorf("%s: got %v, %v", name, reply, err)
		}
	}
	if _, err := scripted(t, down, down).ListVolumes(t.Context(), &csi.ListVolumesRequest{}); err == nil {
		t.Error("the list is empty when no appliance answers")
	}
	health := &csi.ControllerListVolumeHealthRequest{}
	if _, err := scripted(t, down, listing(2)).ControllerListVolumeHealth(t.Context(), health); err == nil {
		t.Error("the volumes of an appliance that is down look healthy")
	}
}
