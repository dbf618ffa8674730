package nfs4

import (
	"math"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store/tree"
)

// read is READ: RFC 8881, 18.22. The file is read straight into the reply, and what is cached never leaves
// the connection's reader.
func (c *compound) read() status {
	id, offset, count := c.stateID(), min(c.args.Uint64(), math.MaxInt64), c.args.Uint32()
	if c.malformed() {
		return errBadXDR
	}
	eofAt := c.reply.Placeholder()
	space := (c.replySpace() - 4) &^ 3
	if space < 0 || space == 0 && count > 0 {
		return c.tooBig()
	}
	size := int(min(uint64(count), uint64(space), maxTransferBytes, math.MaxInt64-offset))
	if c.level != neverBlocks && !c.canRun(rarelyBlocks, size) {
		return wouldBlock
	}
	file, result := c.fileFor(&c.current, id, shareRead)
	if result != nfsOK {
		return result
	}
	defer file.Release()

	var n int
	var eof, cached bool
	if data := c.reply.BeginOpaque(size); c.level == neverBlocks {
		if n, eof, cached = file.descriptor.ReadCached(data, int64(offset)); !cached {
			c.canRun(mayBlock, size)
			return wouldBlock
		}
	} else {
		var err error
		n, eof, err = file.descriptor.Read(data, int64(offset))
		result = statusOf(err)
	}
	c.reply.EndOpaque(n)
	if eof {
		c.reply.SetUint32(eofAt, 1)
	}
	return c.meter(access.OpRead, n, result)
}

// write is WRITE: RFC 8881, 18.32. The data is written from where the request lies.
func (c *compound) write() status {
	id, offset, stable, data := c.stateID(), c.args.Uint64(), c.args.Uint32(), c.args.Opaque(maxMessageBytes)
	data = data[:min(len(data), maxTransferBytes)]
	needed := mayBlock
	if stable == unstable {
		needed = rarelyBlocks
	}
	switch {
	case c.malformed() || stable > fileSync:
		return errBadXDR
	case offset > math.MaxInt64-uint64(len(data)):
		return errFBig
	case !c.canRun(needed, 0):
		return wouldBlock
	}
	file, result := c.fileFor(&c.current, id, shareWrite)
	if result != nfsOK {
		return result
	}
	defer file.Release()
	n, verifier, err := file.descriptor.Write(c.caller, data, int64(offset), tree.Stability(stable))
	c.reply.Uint32(uint32(n))
	c.reply.Uint32(stable)
	c.reply.Fixed(verifier[:])
	return c.meter(access.OpWrite, n, statusOf(err))
}

// commit is COMMIT: RFC 8881, 18.3. It syncs the whole file, whatever the range.
func (c *compound) commit() status {
	offset, count := c.args.Uint64(), c.args.Uint32()
	switch {
	case c.malformed():
		return errBadXDR
	case offset > math.MaxUint64-uint64(count):
		return errInval
	}
	verifier, err := c.tree.Commit(c.current.handle)
	c.reply.Fixed(verifier[:])
	return c.meter(access.OpFlush, 0, statusOf(err))
}
