package client

import (
	"context"
	"net/http"

	"stowage.dev/stowage/api"
)

// Jobs returns a page of jobs, the newest first.
func (c *Client) Jobs(ctx context.Context, filter api.JobFilter) (api.Page[api.Job], error) {
	query := listQuery(filter.Paging, map[string]string{"volume": filter.Volume})
	if filter.Active {
		query.Set("active", "true")
	}
	return get[api.Page[api.Job]](ctx, c, route{"jobs"}, query)
}

// Job returns a job by its ID.
func (c *Client) Job(ctx context.Context, id string) (api.Job, error) {
	return get[api.Job](ctx, c, route{"jobs", id}, nil)
}

// CancelJob stops a job, and returns it once it has ended. A job that is too far along to be stopped still succeeds.
func (c *Client) CancelJob(ctx context.Context, id string) (api.Job, error) {
	return call[api.Job, none](ctx, c, http.MethodPost, route{"jobs", id, "cancel"}, nil, nil)
}

// WaitForJob polls a job that a call has just returned until it has ended, and returns an error unless it succeeded.
// It calls report, if not nil, while the work goes on.
func (c *Client) WaitForJob(ctx context.Context, job api.Job, report func(api.Progress)) (api.Job, error) {
	for pause := firstPoll; !job.State.Ended(); pause *= 2 {
		pause = min(pause, slowestPoll)
		if err := reportAndSleep(ctx, pause, &job.Progress, report); err != nil {
			return job, err
		}
		next, err := c.Job(ctx, job.ID)
		if api.CodeOf(err) == api.CodeNotFound {
			return job, api.Errorf(api.CodeUnavailable, "the appliance no longer knows the job to %s, as after a "+
				"restart; `stowage events` shows how it ended", job.Description)
		} else if err != nil {
			return job, err
		}
		job = next
	}
	switch job.State {
	case api.JobCancelled:
		return job, api.Errorf(api.CodePrecondition, "the job to %s was cancelled", job.Description)
	case api.JobFailed:
		return job, api.Errorf(api.CodeInternal, "could not %s: %s", job.Description, job.Problem)
	}
	return job, nil
}
