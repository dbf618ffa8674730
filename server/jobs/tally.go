package jobs

import (
	"maps"

	"stowage.dev/stowage/api"
)

// Class is a kind of job in one state.
type Class struct {
	Kind  string
	State api.JobState
}

// Tally counts the jobs that are queued or running now, and all that have ended since the appliance started.
func (r *Runner) Tally() map[Class]int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	tally := maps.Clone(r.ended)
	for _, queue := range r.queues {
		for _, j := range queue {
			tally[Class{j.kind, j.state}]++
		}
	}
	return tally
}
