package web

import (
	"fmt"

	"stowage.dev/stowage/api"
)

const (
	// liveHeader marks the script's refreshes, which must not consume a pending notice.
	liveHeader = "Stowage-Live"
	// jobHeader names the job that the notice on the refreshed page is about.
	jobHeader = "Stowage-Job"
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
	job, err := v.renderer.jobs.Get(v.ctx, v.Header.Get(jobHeader))
	if err != nil || !job.State.Ended() {
		return nil
	}
	if job.State == api.JobCancelled {
		return new(noticef("The job to %s was cancelled.", job.Description))
	}
	return new(noticef("The job to %s has %s.", job.Description, job.State).with(job.Problem))
}
