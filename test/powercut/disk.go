package powercut

import (
	"encoding/binary"
	"errors"
	"net"
	"strconv"

	"stowage.dev/stowage/api"
	"stowage.dev/stowage/test/initiator"
)

const (
	maxTransferSectors = 512
	unitAttention      = 0x06
)

// disk is a client of a block volume.
type disk struct{ session *initiator.Session }

func attachDisk(v api.Volume) (medium, error) {
	// The same ISID makes each session the same port, and so the holder of the last one's reservation.
	session, err := initiator.Login(initiator.Config{Address: net.JoinHostPort(v.ISCSI.Host, strconv.Itoa(v.ISCSI.Port)), Target: v.ISCSI.Target, ISID: 1})
	if err != nil {
		return nil, err
	}
	return disk{session}, nil
}

func (d disk) detach() { _ = d.session.Close() }

// run repeats a command that is met by the news of a resize.
func (d disk) run(command initiator.Command) error {
	_, err := d.session.Run(command)
	if status, ok := errors.AsType[initiator.Status](err); ok && status.Key == unitAttention {
		_, err = d.session.Run(command)
	}
	return err
}

func (d disk) read(s *sighting) (err error) {
	capacity, err := d.session.Run(initiator.Command{CDB: []byte{0: 0x25, 9: 0}, InBytes: 8}) // READ CAPACITY (10).
	if err != nil {
		return err
	}
	var data []byte
	for at, sectors := 0, int(binary.BigEndian.Uint32(capacity))+1; at < sectors; at += maxTransferSectors {
		part, err := d.session.Run(initiator.Read(uint64(at), min(maxTransferSectors, sectors-at)))
		if err != nil {
			return err
		}
		data = append(data, part...)
	}
	s.data = found{top: {stamps: stampsIn(data)}}
	s.reservation.key, s.reservation.holder, err = d.session.Reservation()
	return err
}

func (d disk) change(t *tenant) error {
	image := t.state.data.at(top)
	count := 1 + t.random.IntN(128)
	first := t.random.IntN(len(image.sectors) - count)
	switch choice := t.random.IntN(20); {
	case choice < 8:
		return t.write("iSCSI WRITE", top, first, count, false, func(data []byte) error { return d.run(initiator.Write(uint64(first), data)) })
	case choice < 13:
		return t.write("iSCSI WRITE with FUA", top, first, count, true, func(data []byte) error { return d.run(initiator.WriteFUA(uint64(first), data)) })
	case choice < 15:
		t.state.data.put(top, image.written(first, count, 0))
		if err := t.do("iSCSI UNMAP", t.next(), func() error { return d.run(initiator.Unmap(uint64(first), count)) }); err != nil {
			return err
		}
		fallthrough // The model keeps no zeros that a later write has covered.
	case choice < 18:
		return t.flush("iSCSI SYNCHRONIZE CACHE", top, func() error { return d.run(initiator.SynchronizeCache()) })
	}
	return d.reserve(t)
}

func (d disk) reserve(t *tenant) error {
	next, was := t.next(), t.state.reservation
	var command initiator.Command
	switch {
	case was.key == 0 || was.holder == 0 && t.random.IntN(2) == 0:
		next.reservation.key = uint64(t.number())
		command = initiator.ReserveOut(initiator.RegisterAndIgnore, 0, next.reservation.key)
	case was.holder == 0:
		next.reservation.holder, command = was.key, initiator.ReserveOut(initiator.Reserve, was.key, 0)
	default:
		next.reservation.holder, command = 0, initiator.ReserveOut(initiator.Release, was.key, 0)
	}
	return t.do("iSCSI PERSISTENT RESERVE OUT", next, func() error { return d.run(command) })
}
