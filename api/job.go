package api

import "time"

// JobState says whether a job has ended, and how.
type JobState string

// The states of a job.
const (
	JobQueued    JobState = "queued"
	JobRunning   JobState = "running"
	JobSucceeded JobState = "succeeded"
	JobFailed    JobState = "failed"
	JobCancelled JobState = "cancelled"
)

// Job is long work that the appliance does in the background, such as copying a snapshot.
type Job struct {
	ID          string     `json:"id"`
	Kind        string     `json:"kind" doc:"Stable, such as snapshot, clone or restore."`
	Description string     `json:"description"`
	VolumeID    string     `json:"volume_id,omitempty"`
	Pool        string     `json:"pool,omitempty"`
	State       JobState   `json:"state"`
	Progress    Progress   `json:"progress"`
	Problem     string     `json:"problem,omitempty" doc:"Why it failed."`
	CreatedAt   time.Time  `json:"created_at"`
	EndedAt     *time.Time `json:"ended_at,omitempty"`
}

// JobFilter selects jobs. The newest come first.
type JobFilter struct {
	Paging
	Volume string `query:"volume" maxLength:"63"`
	Active bool   `query:"active" doc:"Only the jobs that have not ended."`
}

// Ended reports whether the job has succeeded, failed or been cancelled.
func (s JobState) Ended() bool { return s != JobQueued && s != JobRunning }
