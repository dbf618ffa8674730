package rest

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
)

type jobRef struct {
	Job string `path:"job" doc:"A job's ID."`
}

func (e *handler) jobRoutes() {
	register(e, route{id: "Jobs", pattern: "GET /jobs", action: auth.Read,
		summary: "List the jobs in progress, and those that ended recently"},
		func(ctx context.Context, in *api.JobFilter) (api.Page[api.Job], error) {
			return e.Storage.ListJobs(ctx, *in)
		})
	register(e, route{id: "Job", pattern: "GET /jobs/{job}", action: auth.Read,
		summary: "Show a job"},
		func(ctx context.Context, in *jobRef) (api.Job, error) { return e.Storage.Jobs.Get(ctx, in.Job) })
	register(e, route{id: "CancelJob", pattern: "POST /jobs/{job}/cancel", action: auth.CancelJob,
		summary: "Stop a job, and wait for it to end"},
		func(ctx context.Context, in *jobRef) (api.Job, error) { return e.Storage.Jobs.Cancel(ctx, in.Job) })
}
