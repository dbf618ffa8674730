package metrics

var (
	activeSince = describe("active_since_timestamp_seconds", "With --standby, when this host became active.", "host")
	readyHosts  = describe("standbys_ready", "With --standby, the hosts that are ready to take over.")
	addressUp   = describe("floating_address_up", "With --standby, 1 if the floating address is held and announced.")
)

func (s Sources) collectFailover(out sink) {
	status := s.Failover()
	if status == nil {
		return
	}
	out.gauge(activeSince, status.ActiveSince.Unix(), status.ActiveHost)
	out.gauge(readyHosts, int64(len(status.ReadyHosts())))
	up := int64(1)
	if status.AddressProblem != "" {
		up = 0
	}
	out.gauge(addressUp, up)
}
