package doctor

import (
	"strings"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/store/pool"
)

// checkFailover finds nothing unless the server runs with --standby.
func (a Appliance) checkFailover(pools []api.Pool) []api.Finding {
	status := a.Info.Failover
	if status == nil {
		return nil
	}
	return []api.Finding{checkStandby(status), checkFloatingAddress(status), a.checkSharedStorage(pools)}
}

func checkStandby(status *api.Failover) api.Finding {
	c := check{name: "standby"}
	if problem := status.StandbyProblem(); problem != "" {
		return c.warn("on the other host: journalctl -u stowage; fix the cause, then "+restart, "%s", problem)
	}
	return c.pass("host %q is active, and these are standing by: %s",
		status.ActiveHost, strings.Join(status.ReadyHosts(), ", "))
}

func checkFloatingAddress(status *api.Failover) api.Finding {
	c := check{name: "floating-address"}
	if status.AddressProblem != "" {
		return c.fail("ip address; or "+restart+", which hands over to the standby", "%s", status.AddressProblem)
	}
	return c.pass("host %q holds %s", status.ActiveHost, status.FloatingAddress)
}

func (a Appliance) checkSharedStorage(pools []api.Pool) api.Finding {
	c := check{name: "shared-storage"}
	var local []string
	if !pool.IsSharedFilesystem(a.DataDirFilesystem) {
		local = append(local, "the data directory ("+a.DataDirFilesystem+")")
	}
	for _, p := range pools {
		if p.State == api.PoolOnline && !pool.IsSharedFilesystem(p.Filesystem) {
			local = append(local, "pool "+p.Name+" ("+p.Filesystem+")")
		}
	}
	if len(local) > 0 {
		return c.warn("move them to a filesystem that both hosts mount at the same path",
			"these are on a local filesystem, which a standby on another machine cannot reach: %s", examples(local))
	}
	return c.pass("the data directory and the pools are on shared filesystems")
}
