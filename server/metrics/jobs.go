package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/jobs"
)

var (
	activeJobs = describe("jobs", "Jobs that are queued or running.", "kind", "state")
	endedJobs  = describe("jobs_ended_total", "Jobs that have ended, by their outcome.", "kind", "state")
)

// collectJobs reports every state of each kind that has run, so that a first failure is an increase from zero.
func (s Sources) collectJobs(out sink) {
	tally, kinds := s.Jobs(), map[string]bool{}
	for class := range tally {
		kinds[class.Kind] = true
	}
	for kind := range kinds {
		for _, state := range []api.JobState{api.JobQueued, api.JobRunning} {
			out.gauge(activeJobs, tally[jobs.Class{Kind: kind, State: state}], kind, string(state))
		}
		for _, state := range []api.JobState{api.JobSucceeded, api.JobFailed, api.JobCancelled} {
			count := float64(tally[jobs.Class{Kind: kind, State: state}])
			out <- prometheus.MustNewConstMetric(endedJobs, prometheus.CounterValue, count, kind, string(state))
		}
	}
}
