package main

import (
	"context"

	"stowage.dev/stowage/api"
)

// await is how every command waits for long work. It calls wait, which is one of the client's WaitFor methods, and
// meanwhile draws a progress bar with the given label on a terminal.
func await[T any](
	s *session, label string, started T, wait func(context.Context, T, func(api.Progress)) (T, error),
) (T, error) {
	report, erase := s.progress(label)
	defer erase()
	return wait(s.ctx, started, report)
}

// waitForJob waits for a job that a call has just returned, and fails unless the job succeeds.
func (s *session) waitForJob(job api.Job, label string) (api.Job, error) {
	job, err := await(s, label, job, s.client.WaitForJob)
	if s.ctx.Err() != nil && !job.State.Ended() {
		s.notef("To stop the work too, run `stowage job cancel %s`.", job.ID)
	}
	return job, err
}

// waitForVolume waits for a volume's clone or restore.
func (s *session) waitForVolume(volume api.Volume, label string) (api.Volume, error) {
	return await(s, label, volume, s.client.WaitForVolume)
}
