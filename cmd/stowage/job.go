package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/api/client"
)

func newJob() *cobra.Command {
	command := group("job", "Watch and cancel long work, such as copies", newJobList(), newJobShow(), newJobCancel())
	command.Aliases = []string{"jobs"}
	return command
}

func formatJobState(job api.Job) string {
	if job.State != api.JobRunning {
		return string(job.State)
	}
	return formatState(api.State(job.State), &job.Progress)
}

func activeJobIDs(s *session, _ string) []string {
	page, _ := s.client.Jobs(s.ctx, api.JobFilter{Paging: fullPage, Active: true})
	return mapSlice(page.Items, func(job api.Job) string {
		return cobra.CompletionWithDesc(job.ID, safe(job.Description))
	})
}

func newJobList() *cobra.Command {
	var active bool
	command := clientCommand(&cobra.Command{
		Use: "list [VOLUME]", Aliases: []string{"ls"}, Short: "List jobs, the newest first",
		Example: "  stowage job list --active", ValidArgsFunction: completeFirst(volumeNames),
	}, func(s *session, args []string) error {
		jobs, err := client.All(func(paging api.Paging) (api.Page[api.Job], error) {
			return s.client.Jobs(s.ctx, api.JobFilter{Paging: paging, Volume: cmp.Or(args...), Active: active})
		})
		if err != nil {
			return err
		}
		return showList(s.printer, jobs, "ID|KIND|STATE|STARTED|TASK|PROBLEM", func(job api.Job) []string {
			return []string{
				job.ID, job.Kind, formatJobState(job), formatTime(job.CreatedAt), job.Description, job.Problem,
			}
		})
	})
	command.Flags().BoolVar(&active, "active", false, "list only the jobs that have not ended")
	return command
}

func newJobShow() *cobra.Command {
	var wait bool
	command := clientCommand(&cobra.Command{
		Use: "show ID", Short: "Show a job, or wait for it",
		Example: "  stowage job show 5f0c1e9a7b3d2c4e6a8b0d1f --wait", ValidArgsFunction: completeFirst(activeJobIDs),
	}, func(s *session, args []string) error {
		job, err := s.client.Job(s.ctx, args[0])
		if err == nil && wait {
			job, err = s.waitForJob(job, "Working")
		}
		if err != nil {
			return err
		}
		return show(s.printer, job, func() {
			var f fields
			f.add("ID", job.ID)
			f.add("Kind", job.Kind)
			f.add("Task", job.Description)
			f.add("Pool", job.Pool)
			f.add("State", formatJobState(job))
			if done := job.Progress; done.TotalBytes > 0 {
				f.add("Done", api.FormatSize(done.DoneBytes)+" of "+api.FormatSize(done.TotalBytes))
			}
			f.add("Problem", job.Problem)
			f.add("Started", formatTime(job.CreatedAt))
			f.add("Ended", formatOptionalTime(job.EndedAt))
			s.columns(f)
		})
	})
	command.Flags().BoolVar(&wait, "wait", false, "wait until the job has ended, and fail unless it succeeded")
	return command
}

func newJobCancel() *cobra.Command {
	return clientCommand(&cobra.Command{
		Use: "cancel ID", Short: "Stop a job, and discard its unfinished work",
		Example: "  stowage job cancel 5f0c1e9a7b3d2c4e6a8b0d1f", ValidArgsFunction: completeFirst(activeJobIDs),
	}, func(s *session, args []string) error {
		job, err := s.client.CancelJob(s.ctx, args[0])
		if err != nil {
			return err
		}
		return showLine(s.printer, job, "The job to %s %s.", job.Description,
			either(job.State == api.JobCancelled, "is cancelled", string(job.State)+" before it could be cancelled"))
	})
}
