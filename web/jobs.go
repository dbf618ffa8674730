package web

import (
	"context"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/jobs"
)

// jobHandler serves the list of jobs, and the form that cancels one.
type jobHandler struct {
	jobs     *jobs.Runner
	listJobs jobLister
}

func (h *jobHandler) routes() routes {
	return routes{
		pages: []page{
			{"/jobs", auth.Read, h.jobList},
		},
		changes: []change{
			{"/jobs/{job}/cancel", auth.CancelJob, h.cancelJob},
		},
	}
}

func (h *jobHandler) jobList(v *visit) error {
	page, err := h.listJobs(v.ctx, api.JobFilter{Paging: v.paging(), Volume: v.FormValue("volume")})
	return show(v, "jobs", "Jobs", page, err)
}

func (h *jobHandler) cancelJob(v *visit) (*form, error) {
	job, err := h.jobs.Get(v.ctx, v.PathValue("job"))
	return &form{
		Title: "Cancel the job to " + job.Description, Submit: "Stop the job", Danger: true, Back: "/jobs",
		Intro: "Its unfinished work is discarded. A volume that was being restored stays as it was before.",
		apply: func(*form) (notice, error) {
			ended, err := h.jobs.Cancel(v.ctx, job.ID)
			if ended.State != api.JobCancelled {
				return noticef("The job %s before it could be cancelled.", ended.State).with(ended.Problem), err
			}
			return noticef("The job is cancelled."), err
		},
	}, err
}

// jobLister lists the jobs that the caller's scope may see.
type jobLister func(context.Context, api.JobFilter) (api.Page[api.Job], error)

// active returns the newest jobs that have not ended. The volume's ID may be empty, for the jobs of all volumes.
func (list jobLister) active(v *visit, volumeID string) (api.Page[api.Job], error) {
	const shown = 5
	return list(v.ctx, api.JobFilter{Paging: api.Paging{Limit: shown}, Volume: volumeID, Active: true})
}

// untilCopied is [notice.until] for calls that return a volume or a snapshot, in this state, instead of their job.
func (list jobLister) untilCopied(v *visit, n notice, volumeID string, state api.State) notice {
	if state != api.StateCreating && state != api.StateRestoring {
		return n
	}
	newest, err := list(v.ctx, api.JobFilter{Paging: api.Paging{Limit: 1}, Volume: volumeID})
	if err != nil || len(newest.Items) == 0 {
		return n
	}
	return n.until(newest.Items[0])
}
