package replicate

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/record"
	"stowage.dev/stowage/server/report"
)

// step is one thing that a group needs. It runs under the group's lock, with the members that it applies to.
type step struct {
	kind, action string // The action reads before the volumes' names.
	urgent       bool
	applies      func(*catalog.Volume) bool
	run          func(context.Context, *jobs.Job, []*catalog.Volume) error
}

// nextStep is the state machine of a group. It returns nil if nothing is due. It reads only memory.
func (s *Service) nextStep(members []*catalog.Volume) *step {
	for _, next := range []step{
		{kindPromote, "promote", true, isAt(record.StagePromoting), s.finishPromotion},
		{kindDemote, "save the unsent changes of", true, s.isReplaced, s.stepDown},
		{kindDemote, "hand over", true, isAt(record.StageSwitching), s.finishSwitch},
		{kindReceive, "update", false, func(v *catalog.Volume) bool { return needsUpdate(v, members) }, s.catchUp},
		{kindPromote, "promote", true, s.takesOver(members), s.takeOver},
		{kindPromote, "record the new roles of", true, s.hasNewPartner, s.acknowledge},
		{kindDemote, "hand over", true, s.isAskedToSwitch, s.beginSwitch},
		{kindSend, "replicate", false, s.isDue, s.sync},
	} {
		if slices.ContainsFunc(members, next.applies) {
			return &next
		}
	}
	return nil
}

func (s *Service) startNextStep(ctx context.Context, id string, members []*catalog.Volume) {
	next := s.nextStep(members)
	if next == nil {
		return
	}
	t := s.newTask(next.kind, next.action, members, func(ctx context.Context, job *jobs.Job) error {
		members := s.volumes.members(id) // They may have changed while the task waited.
		now := s.nextStep(members)
		if next.kind == kindSend && len(members) > 0 { // A user's request for a transfer may have joined this task.
			return s.sync(ctx, job, members)
		} else if now == nil || now.kind != next.kind {
			return nil
		}
		return now.run(ctx, job, filter(members, now.applies))
	})
	t.urgent = next.urgent
	s.groups.startIfFree(ctx, id, t)
}

// maxTransfers bounds the transfers to one peer that run at once.
const maxTransfers = 4

func (s *Service) newTask(
	kind, action string, members []*catalog.Volume, run func(context.Context, *jobs.Job) error,
) *task {
	about := subjectOf(members)
	t := &task{kind: kind, description: action + " " + about.Title, about: about}
	t.run = func(ctx context.Context, job *jobs.Job) error {
		err := run(ctx, job)
		if ctx.Err() != nil {
			return err
		}
		return s.explain(ctx, about, err)
	}
	if peer := s.peerOf(members[0]); kind == kindSend && peer != nil {
		t.description += " to " + peer.Subject().Title
		t.queue = jobs.Queue{Name: peer.Subject().Title, Running: maxTransfers, Waiting: unbounded}
	}
	return t
}

func subjectOf(members []*catalog.Volume) report.Subject {
	about := members[0].Subject()
	if len(members) > 1 {
		about.Title = "volumes " + report.FirstFew(catalog.Names(members))
	}
	return about
}

// taskEnded records the first of a run of failures, and the success that ends it.
func (s *Service) taskEnded(ctx context.Context, t *task, before groupStatus, err error) {
	switch {
	case errors.Is(err, jobs.ErrCancelled), errors.Is(err, jobs.ErrInterrupted):
	case err != nil && before.problem == "":
		s.volumes.Report.Event(ctx, t.about, api.SeverityError, "replication.failed",
			fmt.Sprintf("could not %s: %v", t.description, err))
	case err == nil && before.problem != "":
		s.volumes.Report.Event(ctx, t.about, api.SeverityInfo, "replication.recovered",
			"the replication of "+t.about.Title+" works again")
	}
	if t.urgent && err == nil {
		s.beatSoon()
	}
}

// isDue reports whether a source's interval has passed. A time in the future is from a clock that was set back since.
func (s *Service) isDue(v *catalog.Volume) bool {
	state, now := stateOf(v), s.now()
	return isSource(v) && v.Withheld() == "" && s.peerOf(v) != nil &&
		(now.Sub(state.DataTime) >= state.Every || state.DataTime.After(now.Add(time.Minute)))
}

// hasNewPartner reports whether the other end has been heard in the role that it has after a promotion, and this end's
// record does not show that yet.
func (s *Service) hasNewPartner(v *catalog.Volume) bool {
	state, remote := stateOf(v), s.heard.of(v)
	if isSource(v) {
		return !state.Paired && remote.Role == api.ReplicationReplica && remote.Epoch == state.Epoch
	}
	return remote.Role != "" && remote.Role != api.ReplicationReplica &&
		(remote.Epoch > state.Epoch || state.HandedOver && remote.Epoch == state.Epoch)
}

func (s *Service) acknowledge(ctx context.Context, _ *jobs.Job, members []*catalog.Volume) error {
	return each(ctx, members, func(ctx context.Context, v *catalog.Volume) error {
		if isSource(v) {
			return s.pair(ctx, v)
		}
		return s.volumes.update(ctx, v, func(state *record.Replication) {
			state.Epoch, state.HandedOver = max(state.Epoch, s.heard.of(v).Epoch), false
		})
	})
}

// pair records that a source's peer has a replica. From now on the source needs the peer's confirmation after each
// start.
func (s *Service) pair(ctx context.Context, v *catalog.Volume) error {
	if stateOf(v).Paired {
		return nil
	}
	s.heard.confirm(v, stateOf(v).Epoch)
	return s.volumes.update(ctx, v, func(state *record.Replication) { state.Paired = true })
}

// regroup gives a group of their own to the sources whose group was promoted without them.
func (s *Service) regroup(ctx context.Context, sources []*catalog.Volume) error {
	id := rand.Text()
	return each(ctx, sources, func(ctx context.Context, v *catalog.Volume) error {
		return s.volumes.update(ctx, v, func(state *record.Replication) { state.Group = id })
	})
}
