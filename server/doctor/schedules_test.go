package doctor

import (
	"strings"
	"testing"

	"stowage.dev/stowage/api"
)

func TestAScheduleThatProtectsNothingIsAFinding(t *testing.T) {
	for _, c := range []struct {
		schedule api.Schedule
		verdict  api.Verdict
		remedy   string
	}{
		{api.Schedule{CoveredVolumes: 1}, api.VerdictOK, ""},
		{api.Schedule{CoveredVolumes: 1, Problem: "it failed"}, api.VerdictFailure, "schedule run"},
		{api.Schedule{CoveredVolumes: 1, Problem: "it is late", Overdue: true, Job: "7"},
			api.VerdictFailure, "job cancel 7"},
		{api.Schedule{CoveredVolumes: 1, Paused: true}, api.VerdictWarning, "schedule resume"},
		{api.Schedule{}, api.VerdictWarning, "--volume"},
	} {
		if got := checkSchedule(c.schedule); got.Verdict != c.verdict || !strings.Contains(got.Remedy, c.remedy) {
			t.Errorf("%+v gives %+v", c.schedule, got)
		}
	}
}
