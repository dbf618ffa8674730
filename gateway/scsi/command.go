package scsi

// Kind says what the transport has to do for a command that has begun well.
type Kind uint8

// The kinds of command.
const (
	// KindOther gathers Length bytes of parameters, and gives them to [Nexus.Execute].
	KindOther Kind = iota
	// KindRead takes Length bytes from [Nexus.Read], in pieces.
	KindRead
	// KindWrite gives Length bytes to [Nexus.Write], in pieces of whole blocks.
	KindWrite
	// KindFlush has nothing to do but its flush.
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

	operation   *operation
	epoch       uint32
	offset      int64  // Where its blocks start.
	extentBytes int64  // How long they are.
	flush       bool   // The CDB asks for a flush, whatever the cache mode.
	forced      bool   // A read with FUA, which the cache must not answer alone.
	sense       Result // What REQUEST SENSE has to report.
}

// Begin checks a command and decodes it. Unless the result is good, the command is over. It neither
// blocks nor allocates. Here and below, readOnly is what the initiator's grant says at this moment.
func (n *Nexus) Begin(c *Command, readOnly bool) Result {
	c.Kind, c.Length, c.flush, c.forced = KindOther, 0, false, false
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

// checkDataOut refuses a Data-Out buffer that is too short to act on. One that holds fewer blocks than
// the CDB names is written, and the transport reports the rest as a residual.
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
		u.changing.Lock()
		defer u.changing.Unlock()
	} else if op.touchesBlocks {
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

// Modifies reports whether a command that has begun well changes the disk's blocks.
func (c *Command) Modifies() bool { return c.operation.changes == changesBlocks }

// field reads a big-endian number of width bytes from the CDB.
func (c *Command) field(index, width int) uint64 {
	var value uint64
	for _, b := range c.CDB[index : index+width] {
		value = value<<8 | uint64(b)
	}
	return value
}

// extent reads the LOGICAL BLOCK ADDRESS and the length from where a CDB of this size has them, and says
// at which byte the length starts.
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

// aim sets the command's blocks, if they lie on the disk.
func (n *Nexus) aim(c *Command, lba, blocks uint64) Result {
	if !n.unit.holds(lba, blocks) {
		return lbaOutOfRange
	}
	c.offset, c.extentBytes = int64(lba)*BlockBytes, int64(blocks)*BlockBytes
	return good
}

func (u *Unit) holds(lba, blocks uint64) bool {
	capacity := u.blocks()
	return lba <= capacity && blocks <= capacity-lba
}

// aimToEnd is aim for the commands in which a length of 0 means all blocks up to the last.
func (n *Nexus) aimToEnd(c *Command) Result {
	lba, blocks, _ := c.extent()
	if blocks == 0 {
		capacity := n.unit.blocks()
		if lba >= capacity {
			return lbaOutOfRange
		}
		blocks = capacity - lba
	}
	return n.aim(c, lba, blocks)
}
