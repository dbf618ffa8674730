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

// The layout of the PERSISTENT RESERVE OUT parameter list.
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

// reservationUpdate applies one PERSISTENT RESERVE OUT to a copy of the reservations (SPC-4, "Reservations"). It takes
// effect only once the copy has been saved.
type reservationUpdate struct {
	reservations
	port          string // The port that sent the command.
	actionKey     uint64
	requestedType reservationType // Its high bits hold the SCOPE, which must be zero.

	attentions map[string]attention // By port.
	aborted    []string             // The ports whose commands are aborted.
}

func persistentReserveOut(n *Nexus, c *Command, list []byte) Result {
	u := n.unit
	if u.reservedBy.Load() != nil {
		return reservationConflict
	}
	if list[flagsIndex]&flagSpecifyPorts != 0 {
		return invalidFieldInParameterList(flagsIndex)
	}
	a := &reservationUpdate{
		reservations:  *u.persistent.Load(),
		port:          n.port,
		actionKey:     be.Uint64(list[actionKeyIndex:]),
		requestedType: reservationType(c.CDB[2]),
		attentions:    map[string]attention{},
	}
	a.Registrations = slices.Clone(a.Registrations)
	if r := a.apply(c.operation.action(), be.Uint64(list), list[flagsIndex]); !r.Good() {
		return r
	}
	return u.commit(a, n)
}

func (a *reservationUpdate) apply(action uint16, key uint64, flags byte) Result {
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
		a.notifyRegistrants(attentionReservationsPreempted)
		a.Registrations, a.Type, a.Holder = nil, unreserved, ""
		return good
	case actionPreempt, actionPreemptAndAbort:
		return a.preempt(action == actionPreemptAndAbort)
	}
	return a.register(flags)
}

func (a *reservationUpdate) register(flags byte) Result {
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
		a.Registrations = slices.DeleteFunc(a.Registrations, func(each registration) bool {
			return each.Port == a.port
		})
		if a.Holder == a.port || len(a.Registrations) == 0 {
			a.endReservation()
		}
	}
	a.APTPL = flags&flagAPTPL != 0
	return good
}

func (a *reservationUpdate) reserve() Result {
	switch {
	case !a.requestedType.valid():
		return invalidFieldInCDB(2)
	case a.Type == unreserved:
		a.takeReservation()
	case !a.heldBy(a.port) || a.Type != a.requestedType:
		return reservationConflict
	}
	return good
}

func (a *reservationUpdate) release() Result {
	switch {
	case !a.heldBy(a.port):
	case a.Type != a.requestedType:
		return invalidReleaseOfReservation
	default:
		a.endReservation()
	}
	return good
}

func (a *reservationUpdate) preempt(abort bool) Result {
	everyone := a.Type.heldByAll() && a.actionKey == 0
	takeOver := everyone || a.Holder != "" && a.find(a.Holder).Key == a.actionKey
	named := func(each registration) bool { return everyone || each.Key == a.actionKey }
	switch {
	case a.actionKey == 0 && !everyone:
		return invalidFieldInParameterList(actionKeyIndex)
	case takeOver && !a.requestedType.valid():
		return invalidFieldInCDB(2)
	case !slices.ContainsFunc(a.Registrations, named):
		return reservationConflict
	}
	// A port that preempts its own key loses its registration too, unless it holds the reservation afterwards.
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
		if a.Type != a.requestedType {
			a.notifyRegistrants(attentionReservationsReleased)
		}
		a.takeReservation()
	}
	return good
}

func (a *reservationUpdate) takeReservation() {
	a.Type, a.Holder = a.requestedType, a.port
	if a.Type.heldByAll() {
		a.Holder = ""
	}
}

func (a *reservationUpdate) endReservation() {
	if a.Type.admitsRegistrants() {
		a.notifyRegistrants(attentionReservationsReleased)
	}
	a.Type, a.Holder = unreserved, ""
}

func (a *reservationUpdate) notifyRegistrants(what attention) {
	for _, each := range a.Registrations {
		a.attentions[each.Port] = what
	}
}

// commit saves an update and puts it into effect. When it returns, no command that conflicts with it is running.
func (u *Unit) commit(a *reservationUpdate, requester *Nexus) Result {
	stored, err := json.Marshal(a.reservations)
	if err == nil {
		err = u.options.Reservations.Save(stored)
	}
	if err != nil {
		return u.translateError(err, internalTargetFailure)
	}
	u.medium.Lock()
	defer u.medium.Unlock()
	u.persistent.Store(&a.reservations)
	u.eachNexus(func(n *Nexus) {
		if what, told := a.attentions[n.port]; told && n != requester {
			n.raise(what)
		}
		if slices.Contains(a.aborted, n.port) {
			n.epoch.Add(1)
		}
	})
	return good
}
