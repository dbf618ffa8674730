package doctor

import "stowage.dev/stowage/api"

func checkSchedules(schedules []api.Schedule) (findings []api.Finding) {
	for _, schedule := range schedules {
		findings = append(findings, checkSchedule(schedule))
	}
	return findings
}

func checkSchedule(s api.Schedule) api.Finding {
	c := check{"schedule", s.Name}
	switch {
	case s.Overdue && s.Job != "":
		return c.fail("stowage job cancel "+s.Job+"; or give the schedule a longer interval", "%s", s.Problem)
	case s.Problem != "":
		return c.fail("remove that cause, then run `stowage schedule run "+s.Name+"`", "%s", s.Problem)
	case s.Paused:
		return c.warn("stowage schedule resume "+s.Name, "it is paused, so it takes no snapshots")
	case s.CoveredVolumes == 0:
		return c.warn("stowage schedule set "+s.Name+" --volume VOLUME", "it covers no volume")
	}
	return c.pass("it is on time; volumes covered: %d", s.CoveredVolumes)
}
