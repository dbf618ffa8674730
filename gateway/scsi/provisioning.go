package scsi

import "bytes"

// These limit how long one command can run, and therefore how long a fence or a reset has to wait.
const (
	maxWriteSameBlocks   = maxTransferBlocks
	maxUnmapBlocks       = 512 << 20 / BlockBytes
	maxUnmapDescriptors  = 256
	maxStatusDescriptors = 1024
)

const (
	unmapHeaderBytes = 8
	descriptorBytes  = 16 // Of UNMAP, and of GET LBA STATUS.
)

var zeroBlock [BlockBytes]byte

func beginWriteSame(n *Nexus, c *Command) Result {
	const noDataOutBuffer = 0x01
	if r := n.setRangeToEnd(c); !r.Good() {
		return r
	}
	if _, _, lengthIndex := c.extent(); c.extentBytes > maxWriteSameBlocks*BlockBytes {
		return invalidFieldInCDB(lengthIndex)
	}
	if c.CDB[1]&noDataOutBuffer == 0 {
		c.Length = BlockBytes
	}
	if c.DataOutBytes != c.Length {
		return invalidFieldInCommandIU
	}
	return good
}

// writeSame honours the UNMAP bit only for a block of zeros, because unmapped blocks read as zeros.
func writeSame(n *Nexus, c *Command, block []byte) Result {
	const unmapBit = 0x08
	u := n.unit
	if bytes.HasPrefix(zeroBlock[:], block) {
		if c.CDB[1]&unmapBit != 0 {
			return u.translateError(u.device.Discard(c.offset, c.extentBytes), writeError)
		}
		return u.translateError(u.device.Zero(c.offset, c.extentBytes), writeError)
	}
	scratch := scratchPool.Get().(*[scratchBytes]byte)
	defer scratchPool.Put(scratch)
	for i := 0; i < int(min(c.extentBytes, scratchBytes)); i += BlockBytes {
		copy(scratch[i:], block)
	}
	for at := int64(0); at < c.extentBytes; at += scratchBytes {
		if r := u.write(scratch[:min(scratchBytes, c.extentBytes-at)], c.offset+at); !r.Good() {
			return r
		}
	}
	return good
}

func beginUnmap(_ *Nexus, c *Command) Result {
	length := int(c.field(7, 2))
	if length > 0 && length < unmapHeaderBytes {
		return parameterListLengthError
	}
	if length >= unmapHeaderBytes+(maxUnmapDescriptors+1)*descriptorBytes {
		return invalidFieldInParameterList(2)
	}
	c.Length = length
	return good
}

// unmap validates every descriptor before it acts on any. It ignores a truncated last descriptor.
func unmap(n *Nexus, _ *Command, list []byte) Result {
	if len(list) == 0 {
		return good
	}
	u := n.unit
	end := min(len(list), unmapHeaderBytes+int(be.Uint16(list[2:])))
	extent := func(i int) (lba, blocks uint64) { return be.Uint64(list[i:]), uint64(be.Uint32(list[i+8:])) }
	var total uint64
	for i := unmapHeaderBytes; i+descriptorBytes <= end; i += descriptorBytes {
		lba, blocks := extent(i)
		if !u.contains(lba, blocks) {
			return lbaOutOfRange
		}
		if total += blocks; total > maxUnmapBlocks {
			return invalidFieldInParameterList(i + 8)
		}
	}
	for i := unmapHeaderBytes; i+descriptorBytes <= end; i += descriptorBytes {
		lba, blocks := extent(i)
		if err := u.device.Discard(int64(lba)*BlockBytes, int64(blocks)*BlockBytes); err != nil {
			return u.translateError(err, writeError)
		}
	}
	return good
}

func getLBAStatus(n *Nexus, c *Command, _ bool) ([]byte, Result) {
	const headerBytes, mapped, deallocated, maxRunBlocks = 8, 0, 1, 1 << 31
	u := n.unit
	lba, capacity := c.field(2, 8), u.blocks()
	if lba >= capacity {
		return nil, lbaOutOfRange
	}
	count := min(max((c.operation.allocationLength(c)-headerBytes)/descriptorBytes, 1), maxStatusDescriptors)
	data := make([]byte, headerBytes)
	for ; count > 0 && lba < capacity; count-- {
		extent, err := u.device.ExtentAt(int64(lba) * BlockBytes)
		if err != nil {
			return nil, u.translateError(err, unrecoveredReadError)
		}
		blocks, state := uint64(extent.LengthBytes/BlockBytes), byte(deallocated)
		if extent.Allocated || !u.thin || blocks == 0 {
			blocks, state = max(blocks, 1), mapped
		}
		blocks = min(blocks, capacity-lba, maxRunBlocks)
		data = append(be.AppendUint32(be.AppendUint64(data, lba), uint32(blocks)), state, 0, 0, 0)
		lba += blocks
	}
	be.PutUint32(data, uint32(len(data)-4))
	return data, good
}
