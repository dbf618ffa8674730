package jobs

import (
	"context"
	"sync/atomic"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/report"
	"stowage.dev/stowage/store"
)

// Job is a job that has been started.
type Job struct {
	scope             string // That of the caller who started it.
	id                store.ID
	kind, description string
	about             report.Subject
	queue             Queue
	createdAt         time.Time
	cancel            context.CancelCauseFunc
	admitted          chan struct{} // Closed when the job may run.
	done              chan struct{} // Closed when the job has ended.

	doneBytes, totalBytes atomic.Int64

	// Guarded by Runner.mu.
	sequence uint64
	state    api.JobState
	err      error
	endedAt  *time.Time
}

// ID returns the ID that the API shows.
func (j *Job) ID() string { return j.id.String() }

// SetProgress records how far the job has come.
func (j *Job) SetProgress(doneBytes, totalBytes int64) {
	j.totalBytes.Store(totalBytes)
	j.doneBytes.Store(doneBytes)
}

// Progress returns how far the job has come, or nil if j is nil.
func (j *Job) Progress() *api.Progress {
	if j == nil {
		return nil
	}
	return &api.Progress{DoneBytes: j.doneBytes.Load(), TotalBytes: j.totalBytes.Load()}
}

// Wait returns the job's outcome once it has ended, or ctx's error if that ends first.
func (j *Job) Wait(ctx context.Context) error {
	select {
	case <-j.done:
		return j.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
