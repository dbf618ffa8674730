package replicate

import (
	"context"
	"slices"
	"time"

	"stowage.dev/stowage/server/catalog"
	"stowage.dev/stowage/server/jobs"
	"stowage.dev/stowage/server/record"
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
	isBehind := func(v *catalog.Volume) bool { return needsUpdate(v, members) }
	for _, next := range []step{
		{kindPromote, "promote", true, isAt(record.StagePromoting), s.roles.finishPromotion},
		{kindDemote, "save the unsent changes of", true, s.roles.isReplaced, s.roles.stepDown},
		{kindDemote, "hand over", true, isAt(record.StageSwitching), s.roles.finishSwitch},
		{kindReceive, "update", false, isBehind, s.Receiver.catchUp},
		{kindPromote, "promote", true, s.roles.takesOver(members), s.roles.takeOver},
		{kindPromote, "record the new roles of", true, s.roles.hasNewSource, s.roles.acknowledge},
		{kindDemote, "hand over", true, s.roles.isAskedToSwitch, s.roles.beginSwitch},
		{kindSend, "replicate", false, s.isDue, s.sender.sync},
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
	var t *task
	run := func(ctx context.Context, job *jobs.Job) error {
		members := s.volumes.members(id) // They may have changed while the task waited.
		now := s.nextStep(members)
		if next.kind == kindSend && len(members) > 0 && (t.joined || slices.ContainsFunc(members, s.isDue)) {
			return s.sender.sync(ctx, job, members)
		} else if now == nil || now.kind != next.kind {
			return nil
		}
		return now.run(ctx, job, filter(members, now.applies))
	}
	t = newTask(next.kind, next.action, members, run)
	if next.kind == kindSend {
		t = s.sender.newTask(members, run)
	}
	t.urgent = next.urgent
	s.groups.startIfFree(ctx, id, t)
}

// isDue reports whether a source's interval has passed. A time in the future is from a clock that was set back since.
func (s *Service) isDue(v *catalog.Volume) bool {
	state, now := stateOf(v), s.now()
	return isSource(v) && v.Withheld() == "" && s.sender.peerOf(v) != nil &&
		(now.Sub(state.DataTime) >= state.Every || state.DataTime.After(now.Add(time.Minute)))
}
