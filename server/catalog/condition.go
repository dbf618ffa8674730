package catalog

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/server/pools"
	"stowage.dev/stowage/store/writecache"
)

// problemShownFor is how long a volume that is being served shows a past failure. The failure's event stays.
const problemShownFor = time.Hour

// RecordFault shows an I/O error as the volume's problem, records an event, and has the volume's pool checked.
func (c *Catalog) RecordFault(v *Volume, err error) {
	if !errors.Is(err, writecache.ErrWritesLost) { // That is shown for exactly as long as an initiator is faulted.
		v.fault.Store(&fault{message: err.Error(), at: c.config.Now()})
	}
	about := v.Subject()
	c.config.Report.Failure(context.Background(), about, "volume.fault", fmt.Sprintf("%s: %v", about.Title, err))
	v.Pool.CheckSoon()
}

// Missing says why a ready volume's data can't be found although its pool can, or returns "".
func (v *Volume) Missing() string {
	if v.Record().State != api.StateReady {
		return ""
	}
	reason, _ := v.missing.Load().(string)
	return reason
}

// SetMissing sets what [Volume.Missing] returns. If that is a change, it records an event and returns true.
func (c *Catalog) SetMissing(v *Volume, reason string) (changed bool) {
	old, _ := v.missing.Swap(reason).(string)
	switch ctx, about := context.Background(), v.Subject(); {
	case reason == old:
		return false
	case reason != "":
		c.config.Report.Event(ctx, about, api.SeverityError, "volume.fault", about.Title+" is offline: "+reason)
	default:
		v.ClearFault()
		c.config.Report.Info(ctx, about, "volume.changed", "is online again, because its data is back")
	}
	return true
}

// SetUnresponsive records whether a volume's adopted path has stopped answering. Its clients stay connected and wait,
// as they do for a hung pool.
func (c *Catalog) SetUnresponsive(v *Volume, unresponsive bool) {
	switch ctx, about := context.Background(), v.Subject(); {
	case v.unresponsive.Swap(unresponsive) == unresponsive:
	case unresponsive:
		c.config.Report.Event(ctx, about, api.SeverityError, "volume.fault", about.Title+": "+v.unresponsiveProblem())
	default:
		c.config.Report.Info(ctx, about, "volume.changed", "answers again")
	}
}

func (v *Volume) unresponsiveProblem() string {
	return v.Record().AdoptedPath + " " + pools.HungProblem
}

// Condition returns the state and the problem that users see for a volume.
func (c *Catalog) Condition(v *Volume) (state api.State, problem string) {
	r, offline := v.Record(), v.Pool.Err()
	switch {
	case r.State == api.StateFailed:
		return r.State, r.Problem
	case offline != nil && r.State == api.StateReady:
		return api.StateOffline, offline.Error()
	case offline != nil:
		return r.State, offline.Error()
	case v.Missing() != "":
		return api.StateOffline, v.Missing()
	case v.unresponsive.Load() && r.State == api.StateReady:
		return api.StateOffline, v.unresponsiveProblem()
	case r.State == api.StateReady && r.IsReplica():
		return api.StateReplica, ""
	case r.State == api.StateReady && r.NeedsRoot() != "":
		return api.StateOffline, r.NeedsRoot()
	case r.State == api.StateReady && v.Withheld() != "":
		return api.StateOffline, "it is not served, because " + v.Withheld()
	}
	problems := v.faultProblems()
	if r.Problem != "" && c.config.Now().Sub(r.ProblemAt) < problemShownFor {
		problems = append(problems, r.Problem)
	}
	if fault := v.fault.Load(); fault != nil && c.config.Now().Sub(fault.at) < problemShownFor {
		problems = append(problems, fault.message)
	}
	return r.State, strings.Join(problems, "; ")
}
