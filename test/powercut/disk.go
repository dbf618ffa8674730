package powercut

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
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
type disk struct {
	config  initiator.Config
	session *initiator.Session
}

func attachDisk(v api.Volume) (connection, error) {
	// Linux keeps its ISID when it reconnects. Each session is then the same port, and holds the same reservation.
	d := &disk{config: initiator.Config{
		Address: net.JoinHostPort(v.ISCSI.Host, strconv.Itoa(v.ISCSI.Port)), Target: v.ISCSI.Target, ISID: 1,
	}}
	if err := d.login(); err != nil {
		return nil, err
	}
	return d, nil
}

func (d *disk) login() error {
	session, err := initiator.Login(d.config)
	if err == nil {
		d.session = session
	}
	return err
}

// detach drops the connection without a logout.
func (d *disk) detach() { _ = d.session.Close() }

// readAfterCut flushes the disk, as a client's next fsync would. If that succeeds, the client counts on every write
// that was ever acknowledged. If it fails, the client logs out and in again, and counts only on the stable ones.
func (d *disk) readAfterCut(t *tenant, s *observation) error {
	err := d.run(initiator.SynchronizeCache())
	if s.lossReported = errors.Is(err, initiator.LogicalUnitFailure); s.lossReported {
		err = d.recoverFromFault(t, s)
	}
	if err != nil {
		return err
	}
	enabled, err := d.session.WriteCacheEnabled()
	if err == nil && enabled == t.isWritethrough() {
		err = fmt.Errorf("WCE is %t on a %s disk", enabled, t.cache)
	}
	return cmp.Or(err, d.read(s))
}

func (d *disk) recoverFromFault(t *tenant, s *observation) error {
	t.counts.faults++
	if t.isWritethrough() && !s.syncsFailed {
		return errors.New("a writethrough disk has faulted its initiator, although no sync had failed")
	}
	if v, err := t.api.Volume(t.ctx, t.volume.ID); err != nil || len(v.Faults()) == 0 {
		return cmp.Or(err, errors.New("the initiator is faulted, but the API does not show it"))
	}
	if err := d.session.Logout(); err != nil {
		return err
	}
	return d.login()
}

func (d *disk) writeBatch(writes []batchWrite, acknowledge func(batchWrite)) error {
	commands := make([]initiator.Command, len(writes))
	for i, w := range writes {
		if commands[i] = initiator.Write(uint64(w.first), w.data); w.stable {
			commands[i] = initiator.WriteFUA(uint64(w.first), w.data)
		}
	}
	var failures []error
	var retries []int
	err := d.session.RunTogether(commands, func(i int, status initiator.Status) {
		switch {
		case status == initiator.Status{}:
			acknowledge(writes[i])
		case status.Key == unitAttention:
			retries = append(retries, i)
		default:
			failures = append(failures, status)
		}
	})
	if err := errors.Join(append(failures, err)...); err != nil {
		return err
	}
	for _, i := range retries {
		if err := d.run(commands[i]); err != nil {
			return err
		}
		acknowledge(writes[i])
	}
	return nil
}

// run runs a command, and repeats it after the unit attention that reports a resize.
func (d *disk) run(command initiator.Command) error {
	_, err := d.session.Run(command)
	if status, ok := errors.AsType[initiator.Status](err); ok && status.Key == unitAttention {
		_, err = d.session.Run(command)
	}
	return err
}

func (d *disk) read(s *observation) (err error) {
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
	s.data = found{rootPath: {writeIDs: writeIDsIn(data)}}
	s.reservation.key, s.reservation.holder, err = d.session.Reservation()
	return err
}

func (d *disk) change(t *tenant) error {
	image := t.state.data.at(rootPath)
	count := 1 + t.random.IntN(128)
	first := t.random.IntN(len(image.sectors) - count)
	switch choice := t.random.IntN(20); {
	case choice < 5:
		return t.writeBatch("iSCSI batch of WRITEs", rootPath, len(image.sectors), d.writeBatch)
	case choice < 10:
		return t.write("iSCSI WRITE", rootPath, first, count, t.isWritethrough(), func(data []byte) error {
			return d.run(initiator.Write(uint64(first), data))
		})
	case choice < 13:
		return t.write("iSCSI WRITE with FUA", rootPath, first, count, true, func(data []byte) error {
			return d.run(initiator.WriteFUA(uint64(first), data))
		})
	case choice < 15:
		t.state.data.put(rootPath, image.written(first, count, 0))
		next := t.next()
		next.data.put(rootPath, next.data.at(rootPath).acknowledged(first, count, t.isWritethrough()))
		err := t.do("iSCSI UNMAP", next, func() error { return d.run(initiator.Unmap(uint64(first), count)) })
		if err != nil {
			return err
		}
		fallthrough // Always flush an UNMAP, because the model can't represent unstable zeros under a later write.
	case choice < 18:
		return t.flush("iSCSI SYNCHRONIZE CACHE", rootPath, func() error { return d.run(initiator.SynchronizeCache()) })
	}
	return d.reserve(t)
}

func (d *disk) reserve(t *tenant) error {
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
