package initiator

import "fmt"

// BlockBytes is the size of a logical block.
const BlockBytes = 512

// Flags of a SCSI Command PDU, and of the PDU that carries its status.
const (
	reads, writes, simple          = 0x40, 0x20, 0x01
	overflow, underflow, hasStatus = 0x04, 0x02, 0x01
)

// Command is a SCSI command for LUN 0.
type Command struct {
	CDB     []byte
	Out     []byte
	InBytes int
}

// Status is a command's status, and its sense key, ASC and ASCQ. The zero value is GOOD.
type Status struct{ Code, Key, ASC, ASCQ byte }

func (s Status) Error() string {
	return fmt.Sprintf("SCSI status %#02x, sense %x/%02x/%02x", s.Code, s.Key, s.ASC, s.ASCQ)
}

// Check returns the Status of a CHECK CONDITION.
func Check(key, asc, ascq byte) Status { return Status{0x02, key, asc, ascq} }

// LogicalUnitFailure is what an initiator gets for its I/O once it may have lost acknowledged writes.
var LogicalUnitFailure = Check(0x04, 0x3e, 0x01)

// Reply is the status and the Data-In of a command.
type Reply struct {
	Status   Status
	Data     []byte
	Residual int // Negative for an overflow.
}

// ReplyOf decodes the status and the residual count from a SCSI Response, or from the last Data-In PDU.
func ReplyOf(p PDU) Reply {
	reply := Reply{Status: Status{Code: p.Header[3]}}
	if p.Header[1]&underflow != 0 {
		reply.Residual = int(p.Get(ResidualCount))
	} else if p.Header[1]&overflow != 0 {
		reply.Residual = -int(p.Get(ResidualCount))
	}
	if p.Opcode() == OpResponse && len(p.Data) >= 2+14 { // Its length, and sense data in the fixed format.
		sense := p.Data[2:]
		reply.Status.Key, reply.Status.ASC, reply.Status.ASCQ = sense[2]&0x0f, sense[12], sense[13]
	}
	return reply
}

// CommandPDU returns a command with no data, and with no unsolicited Data-Out to follow.
func (s *Session) CommandPDU(c Command) PDU {
	flags, length := byte(Final|simple), 0
	if len(c.Out) > 0 {
		flags, length = flags|writes, len(c.Out)
	} else if c.InBytes > 0 {
		flags, length = flags|reads, c.InBytes
	}
	p := s.Request(OpCommand, flags, nil).With(ExpectedLength, uint32(length))
	copy(p.Header[32:], c.CDB)
	return p
}

// DataOut returns the sequence of PDUs that carries out[start:end].
func (s *Session) DataOut(taskTag, transferTag uint32, out []byte, start, end int) (pdus []PDU) {
	for at := start; at < end; at += s.SegmentBytes {
		p := PDU{Header: [48]byte{OpDataOut}, Data: out[at:min(at+s.SegmentBytes, end)]}
		if at+len(p.Data) == end {
			p.Header[1] = Final
		}
		pdus = append(pdus, p.With(TaskTag, taskTag).With(TransferTag, transferTag).With(ExpStatSN, s.expStatSN).
			With(DataSN, uint32(len(pdus))).With(BufferOffset, uint32(at)))
	}
	return pdus
}

// Do runs a command. An error means that the session is unusable; a SCSI error is in the reply.
func (s *Session) Do(c Command) (Reply, error) {
	request := s.CommandPDU(c)
	tag, unsolicited := request.Get(TaskTag), min(len(c.Out), s.firstBurst)
	if s.Agreed["ImmediateData"] == "Yes" {
		request.Data = c.Out[:min(unsolicited, s.SegmentBytes)]
	}
	var burst []PDU
	if s.Agreed["InitialR2T"] == "No" && len(request.Data) < unsolicited {
		request.Header[1] &^= Final
		burst = s.DataOut(tag, NoTag, c.Out, len(request.Data), unsolicited)
	}
	if err := s.Send(append([]PDU{request}, burst...)...); err != nil {
		return Reply{}, err
	}
	return s.finish(c, tag)
}

func (s *Session) finish(c Command, tag uint32) (Reply, error) {
	var data []byte
	for sequence := uint32(0); ; sequence++ {
		p, err := s.Next()
		if err != nil {
			return Reply{}, err
		}
		op, offset := p.Opcode(), int(p.Get(BufferOffset))
		switch inOrder := p.Get(TaskTag) == tag && p.Get(DataSN) == sequence; {
		case inOrder && op == OpR2T:
			burst := s.DataOut(tag, p.Get(TransferTag), c.Out, offset, offset+int(p.Get(DesiredLength)))
			if err := s.Send(burst...); err != nil {
				return Reply{}, err
			}
		case inOrder && op == OpDataIn && offset == len(data) && len(p.Data) <= s.maxReceive:
			data = append(data, p.Data...)
		case !inOrder || op != OpResponse:
			return Reply{}, fmt.Errorf("the target sent % x in place of PDU %d of task %d", p.Header, sequence, tag)
		}
		if op == OpResponse || op == OpDataIn && p.Header[1]&hasStatus != 0 {
			reply := ReplyOf(p)
			reply.Data = data
			return reply, nil
		}
	}
}

// Run runs a command and returns its Data-In. If it is not GOOD, the error is its [Status].
func (s *Session) Run(c Command) ([]byte, error) {
	reply, err := s.Do(c)
	if err == nil && reply.Status != (Status{}) {
		err = reply.Status
	}
	return reply.Data, err
}

// CDB16 returns a 16-byte CDB with the LBA and the number of blocks in their usual positions.
func CDB16(code, flags byte, lba uint64, blocks int) []byte {
	return append(be.AppendUint32(be.AppendUint64([]byte{code, flags}, lba), uint32(blocks)), 0, 0)
}

// Read is READ (16).
func Read(lba uint64, blocks int) Command {
	return Command{CDB: CDB16(0x88, 0, lba, blocks), InBytes: blocks * BlockBytes}
}

// Write is WRITE (16).
func Write(lba uint64, data []byte) Command {
	return Command{CDB: CDB16(0x8a, 0, lba, len(data)/BlockBytes), Out: data}
}

// WriteFUA is a Write whose data survives a power cut once it is GOOD.
func WriteFUA(lba uint64, data []byte) Command {
	return Command{CDB: CDB16(0x8a, 0x08, lba, len(data)/BlockBytes), Out: data}
}

// SynchronizeCache makes all earlier writes survive a power cut.
func SynchronizeCache() Command { return Command{CDB: CDB16(0x91, 0, 0, 0)} }

// Unmap makes blocks read as zeros.
func Unmap(lba uint64, blocks int) Command {
	list := be.AppendUint32(be.AppendUint64([]byte{1: 22, 3: 16, 7: 0}, lba), uint32(blocks))
	return Command{CDB: []byte{0: 0x42, 8: 24, 9: 0}, Out: append(list, 0, 0, 0, 0)}
}

// WriteCacheEnabled reads the WCE bit of the caching mode page.
func (s *Session) WriteCacheEnabled() (bool, error) {
	const headerBytes, wce = 4, 0x04
	page, err := s.Run(Command{CDB: []byte{0x1a, 0x08, 0x08, 0, 24, 0}, InBytes: 24}) // MODE SENSE (6), with DBD.
	if err == nil && len(page) < headerBytes+3 {
		err = fmt.Errorf("the caching mode page is % x", page)
	}
	return err == nil && page[headerBytes+2]&wce != 0, err
}

// RunTogether sends commands at once, each with all of its Data-Out as immediate data, and passes each reply to done
// as it arrives. The commands must have no Data-In.
func (s *Session) RunTogether(commands []Command, done func(index int, status Status)) error {
	indexByTag := map[uint32]int{}
	var requests []PDU
	for i, command := range commands {
		request := s.CommandPDU(command)
		request.Data = command.Out
		indexByTag[request.Get(TaskTag)] = i
		requests = append(requests, request)
	}
	if err := s.Send(requests...); err != nil {
		return err
	}
	for len(indexByTag) > 0 {
		p, err := s.Next()
		if err != nil {
			return err
		}
		index, pending := indexByTag[p.Get(TaskTag)]
		if !pending || p.Opcode() != OpResponse {
			return fmt.Errorf("the target sent % x, which answers none of the commands", p.Header)
		}
		delete(indexByTag, p.Get(TaskTag))
		done(index, ReplyOf(p).Status)
	}
	return nil
}
