package scsi

// The service actions of PERSISTENT RESERVE IN.
const (
	actionReadKeys = iota
	actionReadReservation
	actionReportCapabilities
	actionReadFullStatus
)

func persistentReserveIn(n *Nexus, c *Command, _ bool) ([]byte, Result) {
	if n.unit.reservedBy.Load() != nil {
		return nil, reservationConflict
	}
	r := n.unit.persistent.Load()
	var list []byte
	switch c.operation.action() {
	case actionReadKeys:
		for _, each := range r.Registrations {
			list = be.AppendUint64(list, each.Key)
		}
	case actionReadReservation:
		if r.Type != unreserved {
			list = []byte{13: byte(r.Type), 15: 0}
		}
		if r.Holder != "" {
			be.PutUint64(list, r.find(r.Holder).Key)
		}
	case actionReportCapabilities:
		return r.capabilities(), good
	case actionReadFullStatus:
		for _, each := range r.Registrations {
			list = r.appendFullStatus(list, each)
		}
	}
	return append(be.AppendUint32(be.AppendUint32(nil, r.Generation), uint32(len(list))), list...), good
}

func (r *reservations) capabilities() []byte {
	const (
		crh, atpC, ptplC = 0x10, 0x04, 0x01
		tmv, ptplA       = 0x80, 0x01
		allowCommands    = 3 << 4 // Allowed: TEST UNIT READY always; MODE SENSE under Write Exclusive.
	)
	data := []byte{0, 8, crh | atpC | ptplC, tmv | allowCommands, 0xea, 0x01, 0, 0} // The mask has all six types.
	if r.APTPL {
		data[3] |= ptplA
	}
	return data
}

func (r *reservations) appendFullStatus(list []byte, each registration) []byte {
	const holder, allTargetPorts, portNameFormat = 0x01, 0x02, 0x40
	name := paddedName(each.Port)
	descriptor := make([]byte, 28) // With the header of the TransportID.
	be.PutUint64(descriptor, each.Key)
	if each.AllTargetPorts {
		descriptor[12] |= allTargetPorts
	}
	if r.heldBy(each.Port) {
		descriptor[12] |= holder
		descriptor[13] = byte(r.Type)
	}
	be.PutUint16(descriptor[18:], relativeTargetPort)
	be.PutUint32(descriptor[20:], uint32(4+len(name)))
	descriptor[24] = portNameFormat | protocolISCSI
	be.PutUint16(descriptor[26:], uint16(len(name)))
	return append(append(list, descriptor...), name...)
}
