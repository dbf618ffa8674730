package scsi

import "time"

// maxTransferBlocks is the MAXIMUM TRANSFER LENGTH.
const maxTransferBlocks = 16 << 20 / BlockBytes

const (
	// The kernel may block a write, to throttle it or because the pool is a network filesystem. After a write that took
	// longer than slowWrite, TryWrite declines for slowWritePenalty times as long as it took. Its caller is therefore
	// blocked for only a small share of the time.
	slowWrite        = 5 * time.Millisecond
	slowWritePenalty = 10
)

var clockStart = time.Now()

func now() time.Duration { return time.Since(clockStart) }

// fua reports whether FORCE UNIT ACCESS is set. FUA_NV is treated the same, since there is no non-volatile cache.
func (c *Command) fua() bool { return len(c.operation.usage) > 6 && c.CDB[1]&0x0a != 0 }

func (n *Nexus) beginTransfer(c *Command, kind Kind) Result {
	lba, blocks, lengthIndex := c.extent()
	if r := n.setRange(c, lba, blocks); !r.Good() {
		return r
	}
	if blocks > maxTransferBlocks {
		return invalidFieldInCDB(lengthIndex)
	}
	c.Kind, c.Length = kind, int(c.extentBytes)
	return good
}

func beginRead(n *Nexus, c *Command) Result {
	c.flushBeforeRead = c.fua()
	return n.beginTransfer(c, KindRead)
}

func beginWrite(n *Nexus, c *Command) Result {
	c.flush = c.fua()
	return n.beginTransfer(c, KindWrite)
}

// Read fills p with a command's Data-In, starting at offset at within that data. It may block.
func (n *Nexus) Read(c *Command, p []byte, at int) Result {
	u := n.unit
	if c.flushBeforeRead && at == 0 { // SBC-3 requires a flush before a read with FUA.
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
	return u.translateError(err, unrecoveredReadError)
}

// TryRead is Read, but returns false where Read would block or fail. The content of p is then undefined.
func (n *Nexus) TryRead(c *Command, p []byte, at int) bool {
	u := n.unit
	if c.flushBeforeRead || !u.medium.TryRLock() {
		return false
	}
	defer u.medium.RUnlock()
	return n.permit(c, false).Good() && u.device.ReadCached(p, c.offset+int64(at))
}

// Write handles whole blocks of a command's Data-Out, which start at offset at within that data. It may block.
func (n *Nexus) Write(c *Command, p []byte, at int, readOnly bool) Result {
	defer n.unit.lockMedium(c.operation).Unlock()
	if r := n.permit(c, readOnly); !r.Good() {
		return r
	}
	return c.operation.handleSegment(n.unit, c, p, at)
}

// TryWrite is Write, but does nothing and returns false where Write is likely to block.
func (n *Nexus) TryWrite(c *Command, p []byte, at int, readOnly bool) (Result, bool) {
	u, offset, start := n.unit, c.offset+int64(at), now()
	wholePages := (offset|int64(len(p)))%physicalBlockBytes == 0
	if !c.operation.plainWrite || !wholePages || int64(start) < u.inlineWritesFrom.Load() || !u.medium.TryRLock() {
		return good, false
	}
	defer u.medium.RUnlock()
	if r := n.permit(c, readOnly); !r.Good() {
		return r, true
	}
	done, err := u.device.TryWriteAt(p, offset)
	if took := now() - start; took > slowWrite {
		u.inlineWritesFrom.Store(int64(start + took*(1+slowWritePenalty)))
	}
	return u.translateError(err, writeError), done
}

func writeSegment(u *Unit, c *Command, p []byte, at int) Result {
	return u.write(p, c.offset+int64(at))
}

func (u *Unit) write(p []byte, offset int64) Result {
	_, err := u.device.WriteAt(p, offset)
	return u.translateError(err, writeError)
}

// beginSynchronizeCache flushes the whole disk, whatever the range, and waits even if IMMED is set.
func beginSynchronizeCache(n *Nexus, c *Command) Result {
	c.Kind, c.flush = KindFlush, true
	return n.setRangeToEnd(c)
}

// beginStartStopUnit only requests the flush that precedes a stop, since there is no motor and no removable medium.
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

// maxPrefetchBytes limits what one PRE-FETCH reads into the cache. The status GOOD allows a partial prefetch.
const maxPrefetchBytes = maxTransferBlocks * BlockBytes

func prefetch(n *Nexus, c *Command, _ []byte) Result {
	err := n.unit.device.Prefetch(c.offset, min(c.extentBytes, maxPrefetchBytes))
	return n.unit.translateError(err, unrecoveredReadError)
}
