package scsi

import (
	"math/bits"
	"sync/atomic"
)

// Nexus is one initiator port's path to a unit. Its methods are safe for concurrent use, but calls of
// [Nexus.Begin] must not overlap.
type Nexus struct {
	unit  *Unit
	port  string
	cache WriteCache

	attentions  atomic.Uint32 // A bit for each attention that is pending.
	epoch       atomic.Uint32 // Incremented to abort every command that has begun.
	knownBlocks uint64        // The capacity that the initiator was last told of. Only Begin uses it.
	knownWCE    bool          // The cache mode that the initiator was last told of. Only Begin uses it.
}

// attention is a unit attention condition. The lowest is reported first.
type attention uint8

const (
	attentionPowerOn attention = iota
	attentionReset
	attentionReservationsPreempted
	attentionReservationsReleased
	attentionRegistrationsPreempted
	attentionModesChanged
	attentionCapacityChanged
)

var attentionResults = [...]Result{
	attentionPowerOn:                check(keyUnitAttention, 0x29, 0x00),
	attentionReset:                  check(keyUnitAttention, 0x29, 0x03),
	attentionReservationsPreempted:  check(keyUnitAttention, 0x2a, 0x03),
	attentionReservationsReleased:   check(keyUnitAttention, 0x2a, 0x04),
	attentionRegistrationsPreempted: check(keyUnitAttention, 0x2a, 0x05),
	attentionModesChanged:           check(keyUnitAttention, 0x2a, 0x01),
	attentionCapacityChanged:        check(keyUnitAttention, 0x2a, 0x09),
}

// Connect returns a nexus for the initiator port of this name, such as "iqn.x,i,0x00023d000001".
// Persistent reservations identify the port by that name.
func (u *Unit) Connect(port string, cache WriteCache) *Nexus {
	n := &Nexus{unit: u, port: port, cache: cache, knownBlocks: u.blocks(), knownWCE: cache.Enabled()}
	n.raise(attentionPowerOn) // It covers all changes while the initiator was disconnected.
	u.mu.Lock()
	defer u.mu.Unlock()
	u.nexuses[n] = struct{}{}
	return n
}

// Close handles the loss of the nexus, which ends a reservation made by RESERVE. No command may be running.
func (n *Nexus) Close() {
	u := n.unit
	u.reservedBy.CompareAndSwap(n, nil)
	u.mu.Lock()
	defer u.mu.Unlock()
	delete(u.nexuses, n)
}

// ResetUnit performs LOGICAL UNIT RESET (SAM-5). When it returns, no earlier command accesses the disk. Persistent
// reservations are kept.
func (n *Nexus) ResetUnit() {
	u := n.unit
	u.stateMu.Lock()
	defer u.stateMu.Unlock()
	u.medium.Lock()
	defer u.medium.Unlock()
	u.reservedBy.Store(nil)
	u.modes.Store(0)
	u.eachNexus(func(each *Nexus) {
		each.raise(attentionReset)
		each.epoch.Add(1)
	})
}

func (n *Nexus) raise(a attention) { n.attentions.Or(1 << a) }

// takeAttention reports and clears the first pending attention, if any.
func (n *Nexus) takeAttention() Result {
	if blocks := n.unit.blocks(); blocks != n.knownBlocks {
		n.knownBlocks = blocks
		n.raise(attentionCapacityChanged)
	}
	if enabled := n.cache.Enabled(); enabled != n.knownWCE {
		n.knownWCE = enabled
		n.raise(attentionModesChanged)
	}
	pending := n.attentions.Load()
	if pending == 0 {
		return good
	}
	first := bits.TrailingZeros32(pending)
	n.attentions.And(^uint32(1 << first))
	return attentionResults[first]
}

// permit checks whether a command may proceed. The result stays valid for as long as the caller holds medium.
func (n *Nexus) permit(c *Command, readOnly bool) Result {
	u, op := n.unit, c.operation
	switch {
	case c.epoch != n.epoch.Load():
		return taskAborted
	case n.conflicts(op.access):
		return reservationConflict
	case op.failsWhenFaulted() && n.cache.Faulted():
		return logicalUnitFailure
	case readOnly && op.changes != changesNothing:
		return writeProtected
	case op.changes == changesBlocks && u.mode(modeSWP):
		return softwareWriteProtected
	}
	return good
}
