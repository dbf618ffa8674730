package web

import (
	"stowage.dev/stowage/api"
)

func (s *Site) jobList(v *visit) error {
	page, err := s.config.Storage.ListJobs(v.ctx, api.JobFilter{Paging: v.paging(), Volume: v.FormValue("volume")})
	return show(v, "jobs", "Jobs", page, err)
}

// activeJobs returns the newest jobs that have not ended. The volume's ID may be empty, for the jobs of all volumes.
func (s *Site) activeJobs(v *visit, volumeID string) (api.Page[api.Job], error) {
	const shown = 5
	return s.config.Storage.ListJobs(v.ctx,
		api.JobFilter{Paging: api.Paging{Limit: shown}, Volume: volumeID, Active: true})
}

func (s *Site) cancelJob(v *visit) (*form, error) {
	job, err := s.config.Storage.Jobs.Get(v.ctx, v.PathValue("job"))
	return &form{
		Title: "Cancel the job to " + job.Description, Submit: "Stop the job", Danger: true, Back: "/jobs",
		Intro: "Its unfinished work is discarded. A volume that was being restored stays as it was before.",
		apply: func(*form) (notice, error) {
			ended, err := s.config.Storage.Jobs.Cancel(v.ctx, job.ID)
			if ended.State != api.JobCancelled {
				return noticef("The job %s before it could be cancelled.", ended.State).with(ended.Problem), err
			}
			return noticef("The job is cancelled."), err
		},
	}, err
}
