package doctor

import (
	"testing"

	"stowage.dev/stowage/api"
)

func TestEachCheckOfFailoverPassesAndFails(t *testing.T) {
	sound := func() *applianceSetup {
		s := &applianceSetup{pool: api.Pool{Name: "scratch", State: api.PoolOnline, Filesystem: "lustre"}}
		s.DataDirFilesystem = "lustre"
		s.Info.Failover = &api.Failover{ActiveHost: "a", Standbys: []api.Standby{{Host: "b", State: api.StandbyReady}}}
		return s
	}
	run := func(s *applianceSetup) api.Checkup {
		return api.Checkup{Findings: s.checkFailover([]api.Pool{s.pool})}
	}
	const warning, failure = api.VerdictWarning, api.VerdictFailure
	tryFlaws(t, sound, run, []flaw[*applianceSetup]{
		{"standby", warning, func(s *applianceSetup) { s.Info.Failover.Standbys = nil }},
		{"standby", warning, func(s *applianceSetup) { s.Info.Failover.Standbys[0].State = api.StandbyAbsent }},
		{"standby", warning, func(s *applianceSetup) { s.Info.Failover.Standbys[0].State = api.StandbyFailing }},
		{"floating-address", failure, func(s *applianceSetup) { s.Info.Failover.AddressProblem = "no such device" }},
		{"shared-storage", warning, func(s *applianceSetup) { s.DataDirFilesystem = "xfs" }},
		{"shared-storage", warning, func(s *applianceSetup) { s.pool.Filesystem = "ext4" }},
	})
}
