package main

import (
	"time"

	"stowage.dev/stowage/api"
)

// addFailover adds the lines of `stowage info` about a server with --standby.
func addFailover(f *fields, status *api.Failover) {
	active := status.ActiveHost + ", since " + status.ActiveSince.Local().Format(time.DateTime)
	if status.FencedHost != "" {
		active += ", when it fenced " + status.FencedHost
	}
	f.add("Active host", active)
	addressProblem := either(status.AddressProblem == "", "", ": "+status.AddressProblem)
	f.add("Floating address", status.FloatingAddress+addressProblem)
	var standbys []string
	for _, standby := range status.Standbys {
		problem := either(standby.Problem == "", "", ": "+standby.Problem)
		standbys = append(standbys, standby.Host+" ("+string(standby.State)+")"+problem)
	}
	if len(standbys) == 0 {
		standbys = []string{"none"}
	}
	f.add("Standby", standbys...)
}
