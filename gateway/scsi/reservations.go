package scsi

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// access is a command's row in the standards' tables of the commands that conflict with a reservation.
type access uint8

const (
	accessAlways access = iota // It conflicts with no reservation, or checks for conflicts itself.
	accessStatus               // It conflicts only with RESERVE.
	accessRead                 // It conflicts with RESERVE and with the Exclusive Access types.
	accessWrite                // It conflicts with every reservation.
)

// reservationType is the TYPE of a persistent reservation.
type reservationType uint8

const (
	unreserved                     reservationType = 0
	writeExclusive                 reservationType = 1
	exclusiveAccess                reservationType = 3
	writeExclusiveRegistrantsOnly  reservationType = 5
	exclusiveAccessRegistrantsOnly reservationType = 6
	writeExclusiveAllRegistrants   reservationType = 7
	exclusiveAccessAllRegistrants  reservationType = 8
)

func (t reservationType) valid() bool {
	return t == writeExclusive || t == exclusiveAccess || t.admitsRegistrants()
}

func (t reservationType) admitsRegistrants() bool {
	return t >= writeExclusiveRegistrantsOnly && t <= exclusiveAccessAllRegistrants
}

func (t reservationType) heldByAll() bool {
	return t == writeExclusiveAllRegistrants || t == exclusiveAccessAllRegistrants
}

func (t reservationType) excludesReads() bool {
	return t == exclusiveAccess || t == exclusiveAccessRegistrantsOnly || t == exclusiveAccessAllRegistrants
}

const (
	reservationsVersion = 1
	maxRegistrations    = 256
)

// reservations holds a unit's persistent reservation and registrations, in their stored form. A value is immutable once
// it is in effect. It is saved regardless of APTPL, because initiators must see a restart of the target as a pause and
// not as a power loss.
type reservations struct {
	Version       int             `json:"version"`
	Generation    uint32          `json:"generation"`
	APTPL         bool            `json:"aptpl"`
	Registrations []registration  `json:"registrations"`
	Type          reservationType `json:"type"`
	Holder        string          `json:"holder,omitempty"` // A port, unless the type is held by all.
}

type registration struct {
	Port           string `json:"port"`
	Key            uint64 `json:"key,string"`
	AllTargetPorts bool   `json:"all_target_ports,omitempty"`
}

func loadReservations(record Record) (*reservations, error) {
	stored, err := record.Load()
	if err != nil {
		return nil, fmt.Errorf("read the SCSI reservations: %w", err)
	}
	if stored == nil {
		return &reservations{Version: reservationsVersion}, nil
	}
	loaded := new(reservations)
	err = json.Unmarshal(stored, loaded)
	if loaded.Version > reservationsVersion {
		return nil, fmt.Errorf("the SCSI reservations have format %d, and this version of Stowage reads %d; upgrade it",
			loaded.Version, reservationsVersion)
	}
	if err == nil && !loaded.consistent() {
		err = errors.New("its fields contradict each other")
	}
	if err != nil {
		return nil, fmt.Errorf("the record of SCSI reservations is damaged (%w); "+
			"remove it from beside the volume's manifest to clear them", err)
	}
	return loaded, nil
}

func (r *reservations) consistent() bool {
	switch {
	case r.Version != reservationsVersion || len(r.Registrations) > maxRegistrations:
		return false
	case r.Type == unreserved:
		return r.Holder == ""
	case r.Type.heldByAll():
		return r.Holder == "" && len(r.Registrations) > 0
	}
	return r.Type.valid() && r.find(r.Holder) != nil
}

func (r *reservations) find(port string) *registration {
	if i := slices.IndexFunc(r.Registrations, func(each registration) bool { return each.Port == port }); i >= 0 {
		return &r.Registrations[i]
	}
	return nil
}

func (r *reservations) heldBy(port string) bool {
	return r.Type != unreserved && r.Holder == port || r.Type.heldByAll() && r.find(port) != nil
}

// admits reports whether there is a reservation, and it gives this port full access.
func (r *reservations) admits(port string) bool {
	return r.heldBy(port) || r.Type.admitsRegistrants() && r.find(port) != nil
}

func (n *Nexus) conflicts(a access) bool {
	if a == accessAlways {
		return false
	}
	if holder := n.unit.reservedBy.Load(); holder != nil {
		return holder != n
	}
	r := n.unit.persistent.Load()
	return r.Type != unreserved && (a == accessWrite || a == accessRead && r.Type.excludesReads()) && !r.admits(n.port)
}

// resultIfRegistered returns the result of RESERVE or RELEASE on a unit that has registrations. There they have no
// effect (SPC-4, "Exceptions to SPC-2 RESERVE and RELEASE behavior").
func (n *Nexus) resultIfRegistered() (r Result, applies bool) {
	persistent := n.unit.persistent.Load()
	if persistent.admits(n.port) {
		return good, true
	}
	return reservationConflict, len(persistent.Registrations) > 0
}

func reserve(n *Nexus, _ *Command, _ []byte) Result {
	if r, applies := n.resultIfRegistered(); applies {
		return r
	}
	if n.conflicts(accessWrite) {
		return reservationConflict
	}
	n.unit.medium.Lock()
	defer n.unit.medium.Unlock()
	n.unit.reservedBy.Store(n)
	return good
}

func release(n *Nexus, _ *Command, _ []byte) Result {
	if r, applies := n.resultIfRegistered(); applies {
		return r
	}
	n.unit.reservedBy.CompareAndSwap(n, nil)
	return good
}
