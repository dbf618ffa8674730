package scsi

// Kind says what the transport has to do for a command that [Nexus.Begin] has accepted.
type Kind uint8

// The kinds of command.
const (
	// KindOther needs Length bytes of parameters, which the transport passes to [Nexus.Execute].
	KindOther Kind = iota
	// KindRead returns Length bytes, which the transport gets from [Nexus.Read] in segments.
	KindRead
	// KindWrite carries Length bytes, which the transport passes to [Nexus.Write] in segments of whole blocks.
	KindWrite
	// KindFlush transfers no data, and needs at most a flush.
	KindFlush
)

// Command is one SCSI command. The transport fills in the first fields, and [Nexus.Begin] the rest.
type Command struct {
	CDB          [16]byte
	LUN          uint64
	DataInBytes  int // The size of the initiator's Data-In buffer.
	DataOutBytes int // The size of its Data-Out buffer.

	Kind   Kind
	Length int // The bytes that the CDB asks to move. The initiator's buffer may hold more or fewer.

	operation       *operation
	epoch           uint32
	offset          int64  // The byte offset of the command's first block.
	extentBytes     int64  // The length of the command's blocks.
	flush           bool   // The CDB asks for a flush, whatever the cache mode.
	flushBeforeRead bool   // The command is a read with FUA, so the cache must be flushed first.
	sense           Result // What REQUEST SENSE has to report.
}

// Begin validates and decodes a command. Any result but GOOD ends the command. Begin neither blocks nor allocates. In
// this method and the others, readOnly says whether the initiator's grant is read-only at this moment.
func (n *Nexus) Begin(c *Command, readOnly bool) Result {
	c.Kind, c.Length, c.flush, c.flushBeforeRead = KindOther, 0, false, false
	c.epoch = n.epoch.Load()
	op, unknown := n.unit.lookUp(c.CDB[0], uint16(c.CDB[1]&serviceActionMask))
	if op == nil || !op.anyLUN {
		if c.LUN != 0 {
			return logicalUnitNotSupported
		}
		if r := n.takeAttention(); !r.Good() {
			return r
		}
	}
	if op == nil {
		return unknown
	}
	c.operation = op
	if r := op.checkCDB(&c.CDB); !r.Good() {
		return r
	}
	if r := n.permit(c, readOnly); !r.Good() {
		return r
	}
	if op.begin != nil {
		if r := op.begin(n, c); !r.Good() {
			return r
		}
	}
	return c.checkDataOut()
}

// checkDataOut refuses a Data-Out buffer that is too short to use. A buffer with fewer whole blocks than the CDB names
// is accepted: those are written, and the transport reports the rest as a residual.
func (c *Command) checkDataOut() Result {
	switch {
	case c.Kind == KindRead || c.DataOutBytes >= c.Length:
		return good
	case c.Kind == KindOther:
		return parameterListLengthError
	case c.DataOutBytes%BlockBytes != 0 || c.DataInBytes > 0:
		return invalidFieldInCommandIU
	}
	return good
}

// Execute carries out a command of KindOther, and returns its Data-In. It may block.
func (n *Nexus) Execute(c *Command, parameters []byte, readOnly bool) ([]byte, Result) {
	op, u := c.operation, n.unit
	if op.changes == changesState {
		u.stateMu.Lock()
		defer u.stateMu.Unlock()
	} else if op.accessesBlocks {
		defer u.lockMedium(op).Unlock()
	}
	if r := n.permit(c, readOnly); !r.Good() {
		return nil, r
	}
	if op.report == nil {
		return nil, op.execute(n, c, parameters)
	}
	data, r := op.report(n, c, readOnly)
	return data[:min(len(data), op.allocationLength(c))], r
}

// Modifies reports whether a command that Begin has accepted changes the disk's blocks.
func (c *Command) Modifies() bool { return c.operation.changes == changesBlocks }

// field reads a big-endian number of width bytes from the CDB.
func (c *Command) field(index, width int) uint64 {
	var value uint64
	for _, b := range c.CDB[index : index+width] {
		value = value<<8 | uint64(b)
	}
	return value
}

// extent decodes the LOGICAL BLOCK ADDRESS and the length, whose positions depend on the size of the CDB. It also
// returns the index of the length field, for use in sense data.
func (c *Command) extent() (lba, blocks uint64, lengthIndex int) {
	switch len(c.operation.usage) {
	case 6: // A length of 0 means 256 here.
		return c.field(1, 3) & 0x1fffff, uint64(c.CDB[4]-1) + 1, 4
	case 10:
		return uint64(be.Uint32(c.CDB[2:])), uint64(be.Uint16(c.CDB[7:])), 7
	case 12:
		return uint64(be.Uint32(c.CDB[2:])), uint64(be.Uint32(c.CDB[6:])), 6
	}
	return be.Uint64(c.CDB[2:]), uint64(be.Uint32(c.CDB[10:])), 10
}

// setRange sets the command's range of blocks, or refuses one that lies outside the disk.
func (n *Nexus) setRange(c *Command, lba, blocks uint64) Result {
	if !n.unit.contains(lba, blocks) {
		return lbaOutOfRange
	}
	c.offset, c.extentBytes = int64(lba)*BlockBytes, int64(blocks)*BlockBytes
	return good
}

func (u *Unit) contains(lba, blocks uint64) bool {
	capacity := u.blocks()
	return lba <= capacity && blocks <= capacity-lba
}

// setRangeToEnd is setRange for the commands in which a length of 0 means all blocks up to the last.
func (n *Nexus) setRangeToEnd(c *Command) Result {
	lba, blocks, _ := c.extent()
	if blocks == 0 {
		capacity := n.unit.blocks()
		if lba >= capacity {
			return lbaOutOfRange
		}
		blocks = capacity - lba
	}
	return n.setRange(c, lba, blocks)
}
