package schedule

import (
	"context"
	"errors"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/auth"
	"stowage.dev/stowage/server/jobs"
)

const (
	// TickEvery is how often [Service.Tick] should be called. The time of day is polled because a timer counts elapsed
	// time, and would miss a step of the clock or a suspended machine.
	TickEvery = time.Second
	// OverdueAfter is how late a run may start before it counts as overdue.
	OverdueAfter = 10 * time.Minute

	// What a run could not do is tried again, so that a short outage does not cost a daily schedule its day.
	retryAfter = 5 * time.Minute
	maxRetries = 3
)

// retry is the work that a failed run has left. It is kept in memory only.
type retry struct {
	at     time.Time
	number int // Counts from 1.
	undone undone
}

func (e entry) overdue(now time.Time) bool {
	return !e.plan.paused && now.Sub(e.status.Due) > OverdueAfter
}

func (e entry) nextStart() time.Time {
	if e.retry != nil && e.retry.at.Before(e.status.Due) {
		return e.retry.at
	}
	return e.status.Due
}

// Tick starts the runs that are due, and reports those that are overdue. It does no I/O.
func (s *Service) Tick(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.now()
	mayBeSetBack := s.tickedAt.IsZero() || now.Before(s.tickedAt)
	s.tickedAt = now
	for _, e := range s.entries {
		if mayBeSetBack {
			if e.status.Due = e.plan.timetable.Rewind(e.status.Due, now); e.retry != nil {
				e.retry.at = now.Add(retryAfter)
			}
		}
		if e.overdue(now) && !e.reportedDue.Equal(e.status.Due) {
			e.reportedDue = e.status.Due
			s.reportOverdue(ctx, *e, now)
		}
		switch {
		case s.closed || e.plan.paused || now.Before(e.nextStart()):
		case e.job != nil:
			e.remind(now)
		case now.Before(e.status.Due):
			s.startLocked(ctx, e, e.retry)
		default:
			s.startLocked(ctx, e, nil)
		}
	}
}

func (s *Service) reportOverdue(ctx context.Context, e entry, now time.Time) {
	if e.job != nil {
		s.config.Report.Warn(ctx, e.plan.subject(), "schedule.overdue", "is overdue: %s", e.problem(now))
		return
	}
	s.config.Report.Warn(ctx, e.plan.subject(), "schedule.overdue", "missed the run that was due at %s, because the "+
		"appliance was stopped or its clock has jumped; one run makes up for that now", formatTime(e.status.Due))
}

// Run starts a run now, even of a paused schedule, and returns its job.
func (s *Service) Run(ctx context.Context, caller auth.Caller, name string) (api.Job, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.entries[api.Fold(name)]
	if e == nil {
		return api.Job{}, notFound(name)
	}
	switch err := authorize(caller, e.plan.ScheduleSettings); {
	case err != nil:
		return api.Job{}, err
	case s.closed:
		return api.Job{}, api.Errorf(api.CodeUnavailable, "the appliance is stopping; try again once it has started")
	case e.job != nil:
		return api.Job{}, api.Errorf(api.CodeBusy,
			"%s is running already; wait for it with `stowage job show %s --wait`", e.plan.title(), e.job.ID())
	default:
		s.startLocked(ctx, e, nil)
		return s.config.Jobs.Get(ctx, e.job.ID())
	}
}

// startLocked starts a complete run or, if again is not nil, a retry. However many runs were missed, one makes up for
// them. The new due time is stored when the run ends, so that an interrupted run is still due after a restart.
func (s *Service) startLocked(ctx context.Context, e *entry, again *retry) {
	r := &run{Service: s, entry: e, plan: e.plan, again: again, undone: undone{}, reminded: make(chan struct{}, 1)}
	r.outcome.StartedAt = s.now()
	if e.retry = nil; !r.outcome.StartedAt.Before(e.status.Due) {
		e.status.Due = e.plan.timetable.Next(r.outcome.StartedAt)
	}
	e.remind = r.remindLocked
	e.job = s.config.Jobs.Start(ctx, jobs.Spec{
		Kind: "schedule", Description: "run " + e.plan.title(), About: e.plan.subject(),
		Host: s.host, Queue: jobs.Queue{Name: "the appliance", Running: MaxSchedules},
		Run: func(ctx context.Context, job *jobs.Job) error {
			err := r.do(ctx, job.SetProgress)
			s.end(context.WithoutCancel(ctx), r, err)
			return err
		},
	})
}

// end records a run's outcome.
func (s *Service) end(ctx context.Context, r *run, err error) {
	s.changeMu.Lock()
	defer s.changeMu.Unlock()
	e, outcome, cancelled := r.entry, r.outcome, errors.Is(err, jobs.ErrCancelled)
	if outcome.EndedAt = s.now(); err != nil {
		outcome.Problem = err.Error()
	}
	s.mu.Lock()
	if e.job, e.remind = nil, nil; s.entries[r.plan.name] != e || s.closed && err != nil {
		s.mu.Unlock()
		return
	}
	if e.status.LastRun = &outcome; err == nil {
		e.status.LastSuccessAt = &outcome.StartedAt
	} else if number := r.retries() + 1; number <= maxRetries && !cancelled {
		e.retry = &retry{at: outcome.EndedAt.Add(retryAfter), number: number, undone: r.undone}
	}
	ended := *e
	s.mu.Unlock()

	about := r.plan.subject()
	_ = s.save(ctx, ended.plan, ended.status) // It reports a failure, which costs one more run after a restart.
	if err == nil {
		s.config.Report.Info(ctx, about, "schedule.succeeded", "ran; %s", outcome.Summary())
	} else if !cancelled {
		s.config.Report.Failure(ctx, about, "schedule.failed", about.Title+" failed: "+outcome.Problem)
	}
}
