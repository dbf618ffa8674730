package scsi

import "slices"

// The operation codes of WRITE SAME.
const writeSame10, writeSame16 = 0x41, 0x93

// Cost says whether a command that Begin has accepted counts against its volume's limits, and with how many bytes.
// Commands that read, write or discard blocks count. UNMAP, and WRITE SAME of zeros, count with no bytes. The
// parameters argument is the Data-Out of a command of KindOther.
func (c *Command) Cost(parameters []byte) (bytes int64, counts bool) {
	switch {
	case c.Kind == KindRead:
		return int64(min(c.Length, c.DataInBytes)), true
	case c.Kind == KindWrite:
		return int64(min(c.Length, c.DataOutBytes)), true
	case c.Kind == KindFlush || !c.operation.accessesBlocks:
		return 0, false
	case (c.CDB[0] == writeSame10 || c.CDB[0] == writeSame16) &&
		!slices.ContainsFunc(parameters, func(b byte) bool { return b != 0 }):
		return 0, true
	}
	return c.extentBytes, true
}
