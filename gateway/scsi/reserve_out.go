package scsi

import (
	"encoding/json"
	"slices"
)

// The service actions of PERSISTENT RESERVE OUT.
const (
	actionRegister = iota
	actionReserve
	actionRelease
	actionClear
	actionPreempt
	actionPreemptAndAbort
	actionRegisterAndIgnore
)

// Its parameter list.
const (
	reserveOutListBytes = 24
	actionKeyIndex      = 8
	flagsIndex          = 20

	flagAPTPL          = 0x01
	flagAllTargetPorts = 0x04
	flagSpecifyPorts   = 0x08
)

func beginReserveOut(_ *Nexus, c *Command) Result {
	if c.field(5, 4) != reserveOutListBytes {
		return parameterListLengthError
	}
	c.Length = reserveOutListBytes
	return good
}

// amendment is one PERSISTENT RESERVE OUT, worked out on a copy of the reservations (SPC-4, "Reservations").
// Nothing of it takes effect unless the copy has been saved.
type amendment struct {
	reservations
	port      string // Who asks.
	actionKey uint64
	asked     reservationType // With the SCOPE above it, which must be zero.

	attentions map[string]attention // By port.
	aborted    []string             // The ports whose commands end.
}

func persistentReserveOut(n *Nexus, c *Command, list []byte) Result {
	u := n.unit
	if u.reservedBy.Load() != nil {
		return reservationConflict
	}
	if list[flagsIndex]&flagSpecifyPorts != 0 {
		return invalidFieldInParameterList(flagsIndex)
	}
	a := &amendment{
		reservations: *u.persistent.Load(),
		port:         n.port,
		actionKey:    be.Uint64(list[actionKeyIndex:]),
		asked:        reservationType(c.CDB[2]),
		attentions:   map[string]attention{},
	}
	a.Registrations = slices.Clone(a.Registrations)
	if r := a.apply(c.operation.action(), be.Uint64(list), list[flagsIndex]); !r.Good() {
		return r
	}
	return u.commit(a, n)
}

func (a *amendment) apply(action uint16, key uint64, flags byte) Result {
	var ownKey uint64
	if own := a.find(a.port); own != nil {
		ownKey = own.Key
	}
	registering := action == actionRegister || action == actionRegisterAndIgnore
	if key != ownKey && action != actionRegisterAndIgnore || ownKey == 0 && !registering {
		return reservationConflict
	}
	switch action {
	case actionReserve:
		return a.reserve()
	case actionRelease:
		return a.release()
	}
	a.Generation++
	switch action {
	case actionClear:
		a.tellRegistrants(attentionReservationsPreempted)
		a.Registrations, a.Type, a.Holder = nil, unreserved, ""
		return good
	case actionPreempt, actionPreemptAndAbort:
		return a.preempt(action == actionPreemptAndAbort)
	}
	return a.register(flags)
}

func (a *amendment) register(flags byte) Result {
	switch own := a.find(a.port); {
	case own == nil && a.actionKey == 0:
		return good
	case own == nil && len(a.Registrations) == maxRegistrations:
		return insufficientRegistrationResources
	case own == nil:
		a.Registrations = append(a.Registrations, registration{a.port, a.actionKey, flags&flagAllTargetPorts != 0})
	case a.actionKey != 0:
		own.Key = a.actionKey
	default:
		a.Registrations = slices.DeleteFunc(a.Registrations, func(each registration) bool { return each.Port == a.port })
		if a.Holder == a.port || len(a.Registrations) == 0 {
			a.endReservation()
		}
	}
	a.APTPL = flags&flagAPTPL != 0
	return good
}

func (a *amendment) reserve() Result {
	switch {
	case !a.asked.valid():
		return invalidFieldInCDB(2)
	case a.Type == unreserved:
		a.takeReservation()
	case !a.heldBy(a.port) || a.Type != a.asked:
		return reservationConflict
	}
	return good
}

func (a *amendment) release() Result {
	switch {
	case !a.heldBy(a.port):
	case a.Type != a.asked:
		return invalidReleaseOfReservation
	default:
		a.endReservation()
	}
	return good
}

func (a *amendment) preempt(abort bool) Result {
	everyone := a.Type.heldByAll() && a.actionKey == 0
	takeOver := everyone || a.Holder != "" && a.find(a.Holder).Key == a.actionKey
	named := func(each registration) bool { return everyone || each.Key == a.actionKey }
	switch {
	case a.actionKey == 0 && !everyone:
		return invalidFieldInParameterList(actionKeyIndex)
	case takeOver && !a.asked.valid():
		return invalidFieldInCDB(2)
	case !slices.ContainsFunc(a.Registrations, named):
		return reservationConflict
	}
	// An asker that names its own key loses its registration too, unless it holds the reservation afterwards.
	holds := takeOver || a.Type.heldByAll()
	a.Registrations = slices.DeleteFunc(a.Registrations, func(each registration) bool {
		if each.Port == a.port && holds || !named(each) {
			return false
		}
		a.attentions[each.Port] = attentionRegistrationsPreempted
		if abort {
			a.aborted = append(a.aborted, each.Port)
		}
		return true
	})
	if takeOver {
		if a.Type != a.asked {
			a.tellRegistrants(attentionReservationsReleased)
		}
		a.takeReservation()
	}
	return good
}

func (a *amendment) takeReservation() {
	a.Type, a.Holder = a.asked, a.port
	if a.Type.heldByAll() {
		a.Holder = ""
	}
}

func (a *amendment) endReservation() {
	if a.Type.admitsRegistrants() {
		a.tellRegistrants(attentionReservationsReleased)
	}
	a.Type, a.Holder = unreserved, ""
}

func (a *amendment) tellRegistrants(what attention) {
	for _, each := range a.Registrations {
		a.attentions[each.Port] = what
	}
}

// commit saves an amendment and puts it in force. When it returns, no command that it bars is at work.
func (u *Unit) commit(a *amendment, asker *Nexus) Result {
	stored, err := json.Marshal(a.reservations)
	if err == nil {
		err = u.options.Reservations.Save(stored)
	}
	if err != nil {
		return u.outcome(err, internalTargetFailure)
	}
	u.medium.Lock()
	defer u.medium.Unlock()
	u.persistent.Store(&a.reservations)
	u.eachNexus(func(n *Nexus) {
		if what, told := a.attentions[n.port]; told && n != asker {
			n.raise(what)
		}
		if slices.Contains(a.aborted, n.port) {
			n.epoch.Add(1)
		}
	})
	return good
}
