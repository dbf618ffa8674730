package controller

import (
	"context"
	"encoding/json"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/google/go-cmp/cmp"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/csi/class"
	"stowage.dev/stowage/server/csi/fleet"
)

// These tests use scripted appliances, for states that a real one passes through too quickly or too
// rarely. Package csi tests the controller against the real one.

const id = "0123456789abcdef01234567"

// script maps "METHOD PATH" to a reply. For a nil reply, the request hangs.
type script map[string]any

func (s script) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply, known := s[r.Method+" "+strings.TrimPrefix(r.URL.Path, api.Prefix)]
	if !known {
		reply = api.Errorf(api.CodeNotFound, "not in the script")
	}
	switch reply := reply.(type) {
	case nil:
		<-r.Context().Done()
	case *api.Error:
		w.WriteHeader(reply.Status)
	}
	_ = json.NewEncoder(w).Encode(reply)
}

// scripted returns a controller of appliances named a, b and so on.
func scripted(t *testing.T, scripts ...script) *Service {
	t.Helper()
	config := fleet.Config{Appliances: map[string]fleet.Endpoint{}}
	for i, script := range scripts {
		server := httptest.NewServer(script)
		t.Cleanup(server.Close)
		config.Appliances[string(rune('a'+i))] = fleet.Endpoint{Server: server.URL, ProvisionerToken: "token"}
	}
	appliances, err := fleet.New(config, api.RoleProvisioner)
	if err != nil {
		t.Fatal(err)
	}
	return New(appliances)
}

func TestLongSnapshotIsReturnedAsNotReady(t *testing.T) {
	t.Parallel()
	snapshot := api.Snapshot{ID: id, VolumeID: id, State: api.StateCreating}
	request := &csi.CreateSnapshotRequest{Name: "big", SourceVolumeId: id}
	reply, err := scripted(t, script{
		"GET /volumes/" + id: api.Volume{ID: id}, "GET /snapshots": api.Page[api.Snapshot]{},
		"POST /snapshots": snapshot, "GET /snapshots/" + id: snapshot,
	}).CreateSnapshot(t.Context(), request)
	if err != nil || reply.GetSnapshot().GetSnapshotId() != id || reply.GetSnapshot().GetReadyToUse() {
		t.Errorf("got %v, %v", reply, err)
	}

	snapshot.State, snapshot.Problem = api.StateFailed, "the pool is full"
	_, err = scripted(t, script{
		"GET /volumes/" + id: api.Volume{ID: id},
		"GET /snapshots":     api.Page[api.Snapshot]{Items: []api.Snapshot{snapshot}},
	}).CreateSnapshot(t.Context(), request)
	if err == nil || !strings.Contains(err.Error(), snapshot.Problem) {
		t.Errorf("a failed copy gave %v", err)
	}
}

func TestUnfinishedCloneIsNeverReturned(t *testing.T) {
	t.Parallel()
	clone := api.Volume{ID: id, State: api.StateCreating}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := awaitClone(ctx, scripted(t, script{"GET /volumes/" + id: clone}).fleet.All()[0],
		clone); api.CodeOf(err) != api.CodeBusy {
		t.Errorf("got %v", err)
	}
}

func TestUnconfirmedFenceIsUnavailable(t *testing.T) {
	t.Parallel()
	_, err := scripted(t, script{
		"GET /volumes/" + id:                api.Volume{ID: id},
		"DELETE /volumes/" + id + "/grants": api.Errorf(api.CodeInternal, "the disk failed"),
	}).ControllerUnpublishVolume(t.Context(), &csi.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: "node1"})
	if api.CodeOf(err) != api.CodeUnavailable {
		t.Errorf("got %v", err)
	}
}

func TestLookupPrefersThePoolsNewOwnerAndWaitsForNoOther(t *testing.T) {
	t.Parallel()
	const get = "GET /volumes/" + id
	service := scripted(t, script{get: api.Volume{ID: id, State: api.StateOffline}}, script{get: nil},
		script{get: api.Volume{ID: id, State: api.StateReady}})
	if appliance, _, err := service.volume(t.Context(), id); err != nil || appliance.Name != "c" {
		t.Errorf("got %+v, %v", appliance, err)
	}
}

func TestHealthListsOnlyWhatIsWrong(t *testing.T) {
	t.Parallel()
	reply, err := scripted(t, script{"GET /volumes": api.Page[api.Volume]{Items: []api.Volume{
		{ID: "healthy", State: api.StateReady, Type: api.TypeBlock, SizeBytes: 8, UsedBytes: 8},
		{ID: "offline", State: api.StateOffline, Problem: "not mounted"},
		{ID: "degraded", State: api.StateReady, Problem: "a sync failed"},
		{ID: "full", State: api.StateReady, Type: api.TypeFile, SizeBytes: 8, UsedBytes: 8},
	}}}).ControllerListVolumeHealth(t.Context(), nil)
	var got []string
	for _, entry := range reply.GetEntries() {
		for _, problem := range entry.GetHealthStatuses() {
			got = append(got, entry.GetVolumeId()+" "+problem.GetStatus().String()+" "+problem.GetReason())
		}
	}
	if diff := cmp.Diff([]string{"offline INACCESSIBLE PoolOffline", "degraded DEGRADED ApplianceProblem",
		"full DEGRADED VolumeFull"}, got); err != nil || diff != "" {
		t.Errorf("%v\n%s", err, diff)
	}
}

func TestCapacityIsThatOfTheClassesPool(t *testing.T) {
	t.Parallel()
	service := scripted(t, script{"GET /pools": api.Page[api.Pool]{Items: []api.Pool{
		{Name: "local", Default: true, Space: api.Space{AvailableBytes: 1}},
		{Name: "home", Lustre: &api.LustrePool{FSName: "home"}, Space: api.Space{AvailableBytes: 2}},
		{Name: "scratch", Lustre: &api.LustrePool{FSName: "lustre"}, Space: api.Space{AvailableBytes: 3}},
	}}})
	for want, given := range map[int64]map[string]string{
		1: nil, 2: {"pool": "home"}, 3: {"protocol": "nfs", "fsName": "lustre"},
		0: {"protocol": "lustre"}, // Two pools match, so the request is refused.
	} {
		reply, err := service.GetCapacity(t.Context(), &csi.GetCapacityRequest{Parameters: given})
		if reply.GetAvailableCapacity() != want || (err != nil) != (want == 0) {
			t.Errorf("%v gave %v, %v; want %d", given, reply, err, want)
		}
	}
}

func TestLustreVolumeIsOnlyForNodesWithTheClient(t *testing.T) {
	type segments = map[string]string
	for _, c := range []struct{ allowed, want []segments }{
		{nil, []segments{{class.TopologyLustre: "true"}}},
		{
			[]segments{{class.TopologyNode: "node1"}, {class.TopologyNode: "node3", class.TopologyLustre: "false"}},
			[]segments{{class.TopologyNode: "node1", class.TopologyLustre: "true"}},
		},
		{[]segments{{class.TopologyLustre: "false"}}, nil},
	} {
		asked := &csi.TopologyRequirement{}
		for _, allowed := range c.allowed {
			asked.Requisite = append(asked.Requisite, &csi.Topology{Segments: allowed})
		}
		topologies, err := accessibleTopology(class.Lustre, asked)
		var got []segments
		for _, topology := range topologies {
			got = append(got, topology.GetSegments())
		}
		if !cmp.Equal(got, c.want) || (err != nil) != (c.want == nil) {
			t.Errorf("%v gave %v, %v; want %v", c.allowed, got, err, c.want)
		}
	}
}

func TestChooseSize(t *testing.T) {
	const least, refusal = minExt4Bytes, 0
	for _, c := range []struct{ required, limit, want int64 }{
		{0, 0, defaultSizeBytes},
		{0, 2*least + 1, 2 * least},
		{1, 0, least},
		{1_000_000_000, 0, 1_000_001_536},
		{1, least - 1, refusal},
		{least + 1, least + 2, refusal},
		{math.MaxInt64, 0, refusal},
	} {
		got, err := chooseSize(&csi.CapacityRange{RequiredBytes: c.required, LimitBytes: c.limit}, least,
			defaultSizeBytes)
		if got != c.want || (api.CodeOf(err) == api.CodeOutOfRange) != (c.want == refusal) {
			t.Errorf("%+v gave %d, %v", c, got, err)
		}
	}
}
