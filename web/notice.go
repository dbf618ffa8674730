package web

import (
	"fmt"

	"stowage.dev/stowage/api"
)

// notice is the outcome of a change. It is shown once, on the next page.
type notice struct {
	Text     string
	Detail   string
	Problems []string // What failed or needs attention. With any, the banner is a warning.
	Secret   string
	Job      string // The ID of the job that Text says is under way. The script replaces Text when it has ended.
}

func noticef(format string, args ...any) notice { return notice{Text: fmt.Sprintf(format, args...)} }

// with adds the problems that are not empty to n.
func (n notice) with(problems ...string) notice {
	for _, problem := range problems {
		if problem != "" {
			n.Problems = append(n.Problems, problem)
		}
	}
	return n
}

// until marks the text of n as true only until job has ended.
func (n notice) until(job api.Job) notice {
	n.Job = job.ID
	return n
}

// untilCopied is [notice.until] for calls that return a volume or a snapshot, in this state, instead of their job.
func (s *Site) untilCopied(v *visit, n notice, volumeID string, state api.State) notice {
	if state != api.StateCreating && state != api.StateRestoring {
		return n
	}
	newest, err := s.config.Storage.ListJobs(v.ctx, api.JobFilter{Paging: api.Paging{Limit: 1}, Volume: volumeID})
	if err != nil || len(newest.Items) == 0 {
		return n
	}
	return n.until(newest.Items[0])
}

// pendingNotice returns the notice for this page, or nil. A refresh by the script gets one only when the job that it
// asks about has ended.
func (v *visit) pendingNotice() *notice {
	if v.session == nil {
		return nil
	}
	if v.Header.Get(liveHeader) == "" {
		return v.session.notice.Swap(nil)
	}
	if v.ctx == nil || v.Header.Get(jobHeader) == "" {
		return nil
	}
	job, err := v.site.config.Storage.Jobs.Get(v.ctx, v.Header.Get(jobHeader))
	if err != nil || !job.State.Ended() {
		return nil
	}
	if job.State == api.JobCancelled {
		return new(noticef("The job to %s was cancelled.", job.Description))
	}
	return new(noticef("The job to %s has %s.", job.Description, job.State).with(job.Problem))
}
