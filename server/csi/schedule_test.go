package csi_test

import (
	"slices"
	"testing"

	"google.golang.org/grpc/codes"

	"stowage.dev/stowage/api"
)

func TestAClassNamesTheScheduleOfItsVolumes(t *testing.T) {
	t.Parallel()
	p, a := startCluster(t)
	request := claim("db", parameters{"schedule": "Hourly"})
	refused(t, second(p.CreateVolume(t.Context(), request)), codes.InvalidArgument, "stowage schedule create hourly")

	settings := api.ScheduleSettings{Every: "1h", Selectors: []string{"env=prod"}}
	hourly := api.CreateSchedule{Name: "hourly", ScheduleSettings: settings}
	must(t, second(a.Client.CreateSchedule(t.Context(), hourly)))
	volume, err := a.Client.Volume(t.Context(), p.create(request).GetVolumeId())
	if err != nil || !slices.Equal(volume.Protection.Schedules, []string{"hourly"}) {
		t.Errorf("the volume has %+v: %v", volume.Protection, err)
	}
}
