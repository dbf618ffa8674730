package iscsi

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"stowage.dev/stowage/gateway/access"
)

// discovery answers one initiator's SendTargets (RFC 7143, appendix C).
type discovery struct {
	server  *Server
	client  access.Client
	reached netip.AddrPort // The address that the initiator connected to.
	current targetRef      // The session's target. A discovery session has none.
}

// sendTargets lists the targets that the initiator may use.
func (d discovery) sendTargets(which string, reply *answer) {
	var targets []targetRef
	switch noTarget := d.current.volume == nil; {
	case which == "All" && noTarget:
		// Snapshots are left out, or a login to all targets would attach many copies of one filesystem.
		for _, volume := range d.server.options.Table.Listed(d.client) {
			targets = append(targets, targetRef{volume: volume})
		}
	case which == "All":
		reply.add("SendTargets", valueReject)
	case which == "" && !noTarget:
		targets = append(targets, d.current)
	default:
		if t := d.server.findTarget(which); t.volume != nil && !t.isSnapshot() {
			if _, err := t.volume.Export().Admit(d.client); err == nil {
				targets = append(targets, t)
			}
		}
	}
	address := fmt.Sprintf("%s,%d", d.portal(), portalGroupTag)
	for _, t := range targets {
		reply.add("TargetName", t.name())
		reply.add("TargetAddress", address)
	}
}

// portal returns the HOST:PORT at which the initiator should log in.
func (d discovery) portal() string {
	advertised := d.server.options.Advertise
	if _, _, err := net.SplitHostPort(advertised); err == nil {
		return advertised
	}
	host := strings.Trim(advertised, "[]")
	if host == "" {
		host = d.reached.Addr().WithZone("").String()
	}
	return net.JoinHostPort(host, strconv.Itoa(int(d.reached.Port())))
}
