package standby

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"stowage.dev/stowage/api"
)

// peer is what the active host knows of another.
type peer struct {
	member
	heardAt time.Time // When its heartbeat was last seen to change, by this host's clock. Zero if it never has.
	state   api.StandbyState
}

// beat writes this host's heartbeat. On the active host, it also reads those of the others.
func (h *Host) beat() {
	h.mu.Lock()
	h.self.Beats++
	self := h.self
	h.mu.Unlock()
	// If either call fails, a standby soon shows as absent.
	_ = overwrite(h.member.Name(), self, false)
	if self.Active {
		others, _ := h.dir.otherMembers(self.Host)
		h.updatePeers(others, time.Now())
	}
}

// updatePeers compares heartbeats with the previous ones, and never with a clock, since the hosts' clocks may differ.
func (h *Host) updatePeers(others []member, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	peers := map[string]peer{}
	for _, other := range others {
		p, known := h.peers[other.Host]
		if other.Beats != 0 { // Otherwise its file was being written.
			if known && other.Beats != p.Beats {
				p.heardAt = now
			}
			p.member = other
		}
		p.Host = other.Host
		switch {
		case p.heardAt.IsZero() || now.Sub(p.heardAt) >= h.config.Timing.AbsentFrom || p.Active:
			p.state = api.StandbyAbsent
		case p.Problem != "":
			p.state = api.StandbyFailing
		default:
			p.state = api.StandbyReady
		}
		if known && p.state != h.peers[p.Host].state {
			h.recordLocked(p.event())
		}
		peers[p.Host] = p
	}
	for host, p := range h.peers {
		if _, stays := peers[host]; !stays && p.state != api.StandbyAbsent {
			p.state = api.StandbyAbsent
			h.recordLocked(p.event())
		}
	}
	h.peers = peers
}

func (p peer) event() api.Event {
	event, title := api.Event{Kind: "standby.lost", Severity: api.SeverityWarning}, fmt.Sprintf("host %q ", p.Host)
	switch p.state {
	case api.StandbyReady:
		return api.Event{Kind: "standby.ready", Message: title + "is standing by"}
	case api.StandbyFailing:
		event.Message = title + "could not take over: " + p.Problem
	default:
		event.Message = title + "is no longer standing by"
	}
	return event
}

func (h *Host) setAddressErr(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err != nil && h.addressErr == nil {
		h.recordLocked(api.Event{Kind: "standby.address", Severity: api.SeverityError, Message: err.Error()})
	}
	h.addressErr = err
}

// RecordEventsTo records the takeover, and has later events recorded too, until stop is called. The function record
// must not block.
func (h *Host) RecordEventsTo(record func(api.Event)) (stop func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.record = record
	if previous := h.takeover.Previous; previous != "" && previous != h.config.Name {
		event := api.Event{Kind: "standby.takeover", Message: h.takeoverMessage()}
		if h.takeover.Fenced {
			event.Severity = api.SeverityWarning
		}
		record(event)
	}
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.record = nil
	}
}

func (h *Host) recordLocked(event api.Event) {
	if h.record != nil {
		h.record(event)
	}
}

// Status describes the group as the active host sees it. It reads only memory, and returns nil for a nil Host.
func (h *Host) Status() *api.Failover {
	if h == nil {
		return nil
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	status := &api.Failover{
		ActiveHost: h.config.Name, ActiveSince: h.takeover.At, FloatingAddress: h.config.Address.String(),
		Standbys: []api.Standby{},
	}
	if h.takeover.Fenced {
		status.FencedHost = h.takeover.Previous
	}
	if h.addressErr != nil {
		status.AddressProblem = h.addressErr.Error()
	}
	for _, host := range slices.Sorted(maps.Keys(h.peers)) {
		p := h.peers[host]
		status.Standbys = append(status.Standbys, api.Standby{Host: host, State: p.state, Problem: p.Problem})
	}
	return status
}
