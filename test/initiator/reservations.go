package initiator

import "fmt"

// The service actions of PERSISTENT RESERVE OUT.
const (
	Reserve           = 0x01
	Release           = 0x02
	RegisterAndIgnore = 0x06
)

// ReserveOut is PERSISTENT RESERVE OUT, with the type Write Exclusive and with APTPL set.
func ReserveOut(action byte, key, actionKey uint64) Command {
	const writeExclusive, aptpl = 0x01, 0x01
	list := append(be.AppendUint64(be.AppendUint64(nil, key), actionKey), 0, 0, 0, 0, aptpl, 0, 0, 0)
	return Command{CDB: []byte{0: 0x5f, 1: action, 2: writeExclusive, 8: 24, 9: 0}, Out: list}
}

// Reservation returns the first registered key, and that of the persistent reservation. Zero means none.
func (s *Session) Reservation() (registered, holder uint64, err error) {
	var keys [2]uint64
	for action := range keys { // READ KEYS and READ RESERVATION.
		data, err := s.Run(Command{CDB: []byte{0: 0x5e, 1: byte(action), 8: 24, 9: 0}, InBytes: 24})
		if err != nil {
			return 0, 0, fmt.Errorf("PERSISTENT RESERVE IN: %w", err)
		}
		if len(data) >= 16 {
			keys[action] = be.Uint64(data[8:])
		}
	}
	return keys[0], keys[1], nil
}
