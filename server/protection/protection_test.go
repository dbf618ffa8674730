package protection_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/protection"
)

func TestTheNewestCopyOfEachMethodIsShown(t *testing.T) {
	point := func(method api.ProtectionMethod, name string, second int64) api.RecoveryPoint {
		return api.RecoveryPoint{Method: method, Name: name, Time: time.Unix(second, 0)}
	}
	var registry protection.Registry
	if !registry.Of(protection.Volume{}).None() {
		t.Error("a volume is protected by nothing")
	}
	for _, part := range []api.Protection{
		{Latest: []api.RecoveryPoint{point(api.BySnapshot, "monday", 2)}},
		{Latest: []api.RecoveryPoint{point(api.ByBackup, "near", 1), point(api.ByBackup, "far", 3)}},
		{Schedules: []string{"nightly", "hourly"}},
	} {
		registry.Add(func(protection.Volume) api.Protection { return part })
	}
	want := api.Protection{
		Latest:    []api.RecoveryPoint{point(api.ByBackup, "far", 3), point(api.BySnapshot, "monday", 2)},
		Schedules: []string{"hourly", "nightly"},
	}
	if diff := cmp.Diff(want, registry.Of(protection.Volume{})); diff != "" {
		t.Error(diff)
	}
}
