package api

import (
	"fmt"
	"slices"
	"time"
)

// Failover describes the hosts that run `stowage serve --standby` on one data directory.
type Failover struct {
	ActiveHost      string    `json:"active_host" doc:"The name of the host that is serving."`
	ActiveSince     time.Time `json:"active_since"`
	FencedHost      string    `json:"fenced_host,omitempty" doc:"The host that the active one fenced to take over."`
	FloatingAddress string    `json:"floating_address" doc:"In CIDR notation."`
	AddressProblem  string    `json:"address_problem,omitempty" doc:"Why the address cannot be held or announced."`
	Standbys        []Standby `json:"standbys" nullable:"false"`
}

// Standby is a host that waits to take over.
type Standby struct {
	Host    string       `json:"host"`
	State   StandbyState `json:"state" enum:"ready,failing,absent"`
	Problem string       `json:"problem,omitempty" doc:"Why its last attempt to take over failed."`
}

// StandbyState says whether a standby can be expected to take over.
type StandbyState string

// The states of a standby.
const (
	StandbyReady   StandbyState = "ready"
	StandbyFailing StandbyState = "failing" // It is running, but its last attempt to take over failed.
	StandbyAbsent  StandbyState = "absent"  // It sends no heartbeat.
)

// ReadyHosts returns the names of the standbys that are ready.
func (f *Failover) ReadyHosts() (hosts []string) {
	for _, standby := range f.Standbys {
		if standby.State == StandbyReady {
			hosts = append(hosts, standby.Host)
		}
	}
	return hosts
}

// StandbyProblem says why no standby can be expected to take over, or returns "".
func (f *Failover) StandbyProblem() string {
	failing := slices.IndexFunc(f.Standbys, func(s Standby) bool { return s.State == StandbyFailing })
	switch {
	case len(f.ReadyHosts()) > 0:
		return ""
	case failing >= 0:
		return fmt.Sprintf("the last takeover by host %q failed: %s",
			f.Standbys[failing].Host, f.Standbys[failing].Problem)
	}
	return fmt.Sprintf("no standby is running, so nothing would take over from host %q", f.ActiveHost)
}
