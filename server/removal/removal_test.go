package removal

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"stowage.dev/stowage/api"
)

// inventory has twelve volumes, one deleted volume, and a snapshot in each of two pools.
type inventory struct{}

func (inventory) Volumes(_ context.Context, filter api.VolumeFilter) (page api.Page[api.Volume], err error) {
	if filter.Deleted {
		return api.Page[api.Volume]{Items: []api.Volume{{Name: "old"}}}, nil
	}
	for range 6 {
		page.Items = append(page.Items, api.Volume{Name: fmt.Sprint("v", len(filter.Cursor))})
	}
	if filter.Cursor == "" {
		page.NextCursor = "2"
	}
	return page, nil
}

func (inventory) Snapshots(context.Context, api.SnapshotFilter) (api.Page[api.Snapshot], error) {
	return api.Page[api.Snapshot]{Items: []api.Snapshot{
		{VolumeName: "old", Name: "monday", Pool: "fast"}, {VolumeName: "other", Name: "monday", Pool: "slow"},
	}}, nil
}

func TestRemovingAnOfflinePoolNamesAllThatItDrops(t *testing.T) {
	dropped, err := DroppedWithPool(t.Context(), inventory{}, api.Pool{Name: "fast", State: api.PoolOffline})
	want := "v1 and 2 more) and snapshots (old@monday) and deleted volumes (old) leave the inventory"
	if err != nil || !strings.Contains(dropped, want) {
		t.Errorf("got %q and %v, want %q", dropped, err, want)
	}
}

func TestADeleteOnAFullPoolIsCalledFinal(t *testing.T) {
	volume := api.Volume{Pool: "fast", State: api.StateReady}
	usual := FinalDelete(volume)
	volume.DeleteIsFinal = true
	if final := FinalDelete(volume); usual != "" || !strings.Contains(final, "cannot be undone") {
		t.Errorf("got %q with space and %q without", usual, final)
	}
}

func TestAPurgeNamesTheSnapshotsThatKeepTheData(t *testing.T) {
	kept, err := KeptAfterPurge(t.Context(), inventory{}, api.Volume{Name: "old", Pool: "fast"})
	if want := "Its snapshots keep their data until they are deleted: old@monday."; err != nil || kept != want {
		t.Errorf("got %q and %v, want %q", kept, err, want)
	}
}
