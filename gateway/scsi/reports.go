package scsi

import "math"

func testUnitReady(n *Nexus, _ *Command, _ []byte) Result {
	return n.unit.translateError(n.unit.device.Err(), logicalUnitFailure)
}

// beginRequestSense reports only unit attentions, because all other sense data is sent with its command's status.
func beginRequestSense(n *Nexus, c *Command) Result {
	c.sense = logicalUnitNotSupported
	if c.LUN == 0 {
		c.sense = n.takeAttention()
	}
	return good
}

func requestSense(_ *Nexus, c *Command, _ bool) ([]byte, Result) {
	return c.sense.appendSense(nil, c.CDB[1] != 0), good
}

func readCapacity10(n *Nexus, _ *Command, _ bool) ([]byte, Result) {
	lastLBA := min(n.unit.blocks()-1, math.MaxUint32)
	return be.AppendUint32(be.AppendUint32(nil, uint32(lastLBA)), BlockBytes), good
}

func readCapacity16(n *Nexus, _ *Command, _ bool) ([]byte, Result) {
	const lbpme, lbprz = 0x80, 0x40
	data := make([]byte, 32)
	be.PutUint64(data, n.unit.blocks()-1)
	be.PutUint32(data[8:], BlockBytes)
	data[13] = physicalBlockExponent
	if n.unit.thin {
		data[14] = lbpme | lbprz
	}
	return data, good
}

func reportLUNs(_ *Nexus, c *Command, _ bool) ([]byte, Result) {
	const ordinary, wellKnown, all = 0, 1, 2
	switch c.CDB[2] {
	case ordinary, all:
		return []byte{3: 8, 15: 0}, good // LUN 0 alone.
	case wellKnown:
		return make([]byte, 8), good
	}
	return nil, invalidFieldInCDB(2)
}

// readDefectData returns the lists that were asked for, in the format asked for. They are empty.
func readDefectData(_ *Nexus, c *Command, _ bool) ([]byte, Result) {
	if len(c.operation.usage) == 10 {
		return []byte{1: c.CDB[2], 3: 0}, good
	}
	return []byte{1: c.CDB[1], 7: 0}, good
}

func reportTaskManagement(_ *Nexus, c *Command, _ bool) ([]byte, Result) {
	const abortTask, abortTaskSet, clearTaskSet, logicalUnitReset = 0x80, 0x40, 0x10, 0x08
	const functions = abortTask | abortTaskSet | clearTaskSet | logicalUnitReset
	if extended := c.CDB[2] != 0; extended {
		return []byte{0: functions, 3: 12, 15: 0}, good
	}
	return []byte{0: functions, 3: 0}, good
}

// noTimeouts is a command timeouts descriptor that specifies no timeout.
var noTimeouts = []byte{1: 10, 11: 0}

func reportOperationCodes(n *Nexus, c *Command, _ bool) ([]byte, Result) {
	const (
		all, byCodeAlone, byCodeAndAction, byEither = 0, 1, 2, 3 // REPORTING OPTIONS
		notSupported, supported, ctdp               = 1, 3, 0x80
	)
	options, timeouts := c.CDB[2]&7, c.CDB[2]&0x80 != 0
	if options == all {
		return n.unit.allOperationCodes(timeouts), good
	}
	code, action := c.CDB[3], uint16(c.field(4, 2))
	known := len(byCode[code]) > 0
	hasActions := known && byCode[code][0].hasAction
	if options > byEither || options == byCodeAlone && hasActions ||
		options == byCodeAndAction && known && !hasActions {
		return nil, invalidFieldInCDB(2)
	}
	op, _ := n.unit.lookUp(code, action)
	if op == nil || options == byEither && op.action() != action {
		return []byte{0, notSupported, 0, 0}, good
	}
	data := append([]byte{0, supported, 0, byte(len(op.usage))}, op.usage...)
	if timeouts {
		data[1] |= ctdp
		data = append(data, noTimeouts...)
	}
	return data, good
}

func (u *Unit) allOperationCodes(timeouts bool) []byte {
	const servActV, ctdp = 0x01, 0x02
	data := make([]byte, 4)
	for _, op := range operations {
		if op.needsThin && !u.thin {
			continue
		}
		var flags byte
		if op.hasAction {
			flags |= servActV
		}
		if timeouts {
			flags |= ctdp
		}
		data = append(data, op.usage[0], 0, 0, byte(op.action()), 0, flags, 0, byte(len(op.usage)))
		if timeouts {
			data = append(data, noTimeouts...)
		}
	}
	be.PutUint32(data, uint32(len(data)-4))
	return data
}
