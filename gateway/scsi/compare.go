package scsi

import (
	"bytes"
	"sync"
)

// maxCompareAndWriteBlocks is the MAXIMUM COMPARE AND WRITE LENGTH.
const maxCompareAndWriteBlocks = physicalBlocks

// The values of BYTCHK.
const (
	checkMedium   = 0 // No Data-Out.
	checkAll      = 1 // Data-Out holds every block.
	checkOneBlock = 3 // Data-Out holds one block, for all.
)

const scratchBytes = 64 << 10

var scratchPool = sync.Pool{New: func() any { return new([scratchBytes]byte) }}

// scan reads a range in chunks, and calls visit with each chunk and its offset within the range.
func (u *Unit) scan(offset int64, length int, visit func(stored []byte, at int) Result) Result {
	scratch := scratchPool.Get().(*[scratchBytes]byte)
	defer scratchPool.Put(scratch)
	for at := 0; at < length; at += scratchBytes {
		stored := scratch[:min(scratchBytes, length-at)]
		if _, err := u.device.ReadAt(stored, offset+int64(at)); err != nil {
			return u.translateError(err, unrecoveredReadError)
		}
		if r := visit(stored, at); !r.Good() {
			return r
		}
	}
	return good
}

// compare compares stored with the start of want. The at argument is the offset of want within the Data-Out buffer.
func compare(stored, want []byte, at int) Result {
	if bytes.HasPrefix(want, stored) {
		return good
	}
	i := 0
	for stored[i] == want[i] {
		i++
	}
	return miscompare(at + i)
}

func compareSegment(u *Unit, c *Command, p []byte, at int) Result {
	return u.scan(c.offset+int64(at), len(p), func(stored []byte, i int) Result {
		return compare(stored, p[i:], at+i)
	})
}

func beginVerify(n *Nexus, c *Command) Result {
	if r := n.beginTransfer(c, KindWrite); !r.Good() {
		return r
	}
	switch c.CDB[1] >> 1 & 3 {
	case checkAll:
	case checkMedium:
		c.Kind, c.Length = KindOther, 0
	case checkOneBlock:
		c.Kind, c.Length = KindOther, min(c.Length, BlockBytes)
	default:
		return invalidFieldInCDB(1)
	}
	return good
}

// verifyMedium reads the blocks, and compares each with block if there is one.
func verifyMedium(n *Nexus, c *Command, block []byte) Result {
	return n.unit.scan(c.offset, int(c.extentBytes), func(stored []byte, _ int) Result {
		for i := 0; i < len(stored) && len(block) > 0; i += BlockBytes {
			if r := compare(stored[i:i+BlockBytes], block, 0); !r.Good() {
				return r
			}
		}
		return good
	})
}

// beginWriteAndVerify requests a flush, because the command must verify the medium and not only the cache.
func beginWriteAndVerify(n *Nexus, c *Command) Result {
	c.flush = true
	return n.beginTransfer(c, KindWrite)
}

func writeAndVerifySegment(u *Unit, c *Command, p []byte, at int) Result {
	if r := writeSegment(u, c, p, at); !r.Good() {
		return r
	}
	return compareSegment(u, c, p, at)
}

func orWriteSegment(u *Unit, c *Command, p []byte, at int) Result {
	offset := c.offset + int64(at)
	return u.scan(offset, len(p), func(stored []byte, i int) Result {
		for j := range stored {
			stored[j] |= p[i+j]
		}
		return u.write(stored, offset+int64(i))
	})
}

func beginCompareAndWrite(n *Nexus, c *Command) Result {
	const lengthIndex = 13
	lba, blocks, _ := c.extent()
	// In a buffer of any other size, the boundary between the compare data and the write data is unknown.
	if blocks > maxCompareAndWriteBlocks || c.DataOutBytes != 2*int(blocks)*BlockBytes {
		return invalidFieldInCDB(lengthIndex)
	}
	c.Length, c.flush = c.DataOutBytes, c.fua()
	return n.setRange(c, lba, blocks)
}

func compareAndWrite(n *Nexus, c *Command, both []byte) Result {
	expected, replacement := both[:len(both)/2], both[len(both)/2:]
	if r := compareSegment(n.unit, c, expected, 0); !r.Good() {
		return r
	}
	return n.unit.write(replacement, c.offset)
}
