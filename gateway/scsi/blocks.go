package scsi

import "time"

// maxTransferBlocks is the MAXIMUM TRANSFER LENGTH.
const maxTransferBlocks = 16 << 20 / BlockBytes

const (
	// The kernel may hold a write up: to throttle it, or because the pool is a network filesystem. After one
	// that took slowWrite, TryWrite declines for slowWritePenalty times as long, so that its caller is
	// held up for a small share of its time at most.
	slowWrite        = 5 * time.Millisecond
	slowWritePenalty = 10
)

var clockStart = time.Now()

func now() time.Duration { return time.Since(clockStart) }

// fua reports whether FORCE UNIT ACCESS is set, or FUA_NV, which asks for no less here.
func (c *Command) fua() bool { return len(c.operation.usage) > 6 && c.CDB[1]&0x0a != 0 }

func (n *Nexus) beginTransfer(c *Command, kind Kind) Result {
	lba, blocks, lengthIndex := c.extent()
	if r := n.aim(c, lba, blocks); !r.Good() {
		return r
	}
	if blocks > maxTransferBlocks {
		return invalidFieldInCDB(lengthIndex)
	}
	c.Kind, c.Length = kind, int(c.extentBytes)
	return good
}

func beginRead(n *Nexus, c *Command) Result {
	c.forced = c.fua()
	return n.beginTransfer(c, KindRead)
}

func beginWrite(n *Nexus, c *Command) Result {
	c.flush = c.fua()
	return n.beginTransfer(c, KindWrite)
}

// Read fills p with a command's Data-In, from byte at of it. It may block.
func (n *Nexus) Read(c *Command, p []byte, at int) Result {
	u := n.unit
	if c.forced && at == 0 { // SBC-3 has the cache written out before such a read.
		if r := n.Flush(); !r.Good() {
			return r
		}
	}
	u.medium.RLock()
	defer u.medium.RUnlock()
	if r := n.permit(c, false); !r.Good() {
		return r
	}
	_, err := u.device.ReadAt(p, c.offset+int64(at))
	return u.outcome(err, unrecoveredReadError)
}

// TryRead is Read, if that succeeds without waiting. If not, p holds anything.
func (n *Nexus) TryRead(c *Command, p []byte, at int) bool {
	u := n.unit
	if c.forced || !u.medium.TryRLock() {
		return false
	}
	defer u.medium.RUnlock()
	return n.permit(c, false).Good() && u.device.ReadCached(p, c.offset+int64(at))
}

// CanLend reports whether a read may leave by [Nexus.Lend]. A write can show through lent pages until the
// initiator has them. That is harmless only where the initiator alone writes, since its overlapping
// commands have no order anyway, and where no command relies on being atomic.
func (n *Nexus) CanLend(c *Command) bool {
	u := n.unit
	return !c.forced && !u.shared.Load() && !u.usedAtomically.Load() && u.device.Resident(c.offset, c.extentBytes)
}

// Lend sends up to length bytes of a read, from byte at of it, to a socket without copying them.
func (n *Nexus) Lend(c *Command, socket, at, length int) (int, error) {
	return n.unit.device.SendTo(socket, c.offset+int64(at), length)
}

// Write takes whole blocks of a command's Data-Out, from byte at of it. It may block.
func (n *Nexus) Write(c *Command, p []byte, at int, readOnly bool) Result {
	defer n.unit.lockMedium(c.operation).Unlock()
	if r := n.permit(c, readOnly); !r.Good() {
		return r
	}
	return c.operation.piece(n.unit, c, p, at)
}

// TryWrite is Write, but does nothing and reports false where it is likely to wait.
func (n *Nexus) TryWrite(c *Command, p []byte, at int, readOnly bool) (Result, bool) {
	u, offset, start := n.unit, c.offset+int64(at), now()
	wholePages := (offset|int64(len(p)))%physicalBlockBytes == 0
	if !c.operation.plainWrite || !wholePages || int64(start) < u.quickWritesFrom.Load() || !u.medium.TryRLock() {
		return good, false
	}
	defer u.medium.RUnlock()
	if r := n.permit(c, readOnly); !r.Good() {
		return r, true
	}
	done, err := u.device.TryWriteAt(p, offset)
	if took := now() - start; took > slowWrite {
		u.quickWritesFrom.Store(int64(start + took*(1+slowWritePenalty)))
	}
	return u.outcome(err, writeError), done
}

func writePiece(u *Unit, c *Command, p []byte, at int) Result {
	return u.write(p, c.offset+int64(at))
}

func (u *Unit) write(p []byte, offset int64) Result {
	_, err := u.device.WriteAt(p, offset)
	return u.outcome(err, writeError)
}

// beginSynchronizeCache flushes the whole disk, whatever the range, and waits even if IMMED is set.
func beginSynchronizeCache(n *Nexus, c *Command) Result {
	c.Kind, c.flush = KindFlush, true
	return n.aimToEnd(c)
}

// beginStartStopUnit has no motor to stop and no medium to eject. What remains is the flush before a stop.
func beginStartStopUnit(n *Nexus, c *Command) Result {
	const start, loadEject, noFlush, powerCondition = 0x01, 0x02, 0x04, 0xf0
	flags := c.CDB[4]
	if flags&(powerCondition|loadEject) != 0 {
		return invalidFieldInCDB(4)
	}
	if flags&start == 0 && n.conflicts(accessWrite) {
		return reservationConflict
	}
	c.Kind, c.flush = KindFlush, flags&(start|noFlush) == 0
	return good
}

// maxPrefetchBytes bounds what one PRE-FETCH brings into the cache. The status GOOD promises no more.
const maxPrefetchBytes = maxTransferBlocks * BlockBytes

func prefetch(n *Nexus, c *Command, _ []byte) Result {
	err := n.unit.device.Prefetch(c.offset, min(c.extentBytes, maxPrefetchBytes))
	return n.unit.outcome(err, unrecoveredReadError)
}
