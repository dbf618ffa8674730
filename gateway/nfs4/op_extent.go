package nfs4

import (
	"math"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store/tree"
)

// The operations of version 4.2 on ranges of a file. Where the pool can't do one, it answers NFS4ERR_NOTSUPP,
// and Linux falls back to reads and writes.

const contentHole = 1 // NFS4_CONTENT_HOLE.

// fitsFile reports whether a range lies within the largest file.
func fitsFile(offset, length uint64) bool {
	return offset <= math.MaxInt64 && length <= math.MaxInt64-offset
}

// seek is SEEK: RFC 7862, 15.11.
func (c *compound) seek() status {
	id, offset, what := c.stateID(), c.args.Uint64(), c.args.Uint32()
	switch {
	case c.malformed():
		return errBadXDR
	case !c.tree.Capabilities().SeekHole:
		return errNotSupp
	case what > contentHole:
		return errUnionNotSupp
	case !fitsFile(offset, 0):
		return errNXIO
	}
	file, result := c.fileFor(&c.current, id, shareRead)
	if result != nfsOK {
		return result
	}
	defer file.Release()
	found, eof, err := file.descriptor.SeekContent(int64(offset), what == contentHole)
	c.reply.Bool(eof)
	c.reply.Uint64(uint64(found))
	return statusOf(err)
}

// allocate is ALLOCATE: RFC 7862, 15.1.
func (c *compound) allocate() status {
	return c.changeExtent(c.tree.Capabilities().Allocate, (*tree.File).Allocate)
}

// deallocate is DEALLOCATE: RFC 7862, 15.4.
func (c *compound) deallocate() status {
	return c.changeExtent(c.tree.Capabilities().PunchHole, (*tree.File).Deallocate)
}

func (c *compound) changeExtent(able bool, change func(*tree.File, tree.Caller, int64, int64) error) status {
	id, offset, length := c.stateID(), c.args.Uint64(), c.args.Uint64()
	switch {
	case c.malformed():
		return errBadXDR
	case !able:
		return errNotSupp
	case !fitsFile(offset, length):
		return errFBig
	}
	file, result := c.fileFor(&c.current, id, shareWrite)
	if result != nfsOK {
		return result
	}
	defer file.Release()
	return statusOf(change(file.descriptor, c.caller, int64(offset), int64(length)))
}

// transfer is what COPY and CLONE have in common. The source is the saved file.
type transfer struct {
	sourceID, targetID                 stateID
	sourceOffset, targetOffset, length uint64
}

func (c *compound) readTransfer() transfer {
	return transfer{c.stateID(), c.stateID(), c.args.Uint64(), c.args.Uint64(), c.args.Uint64()}
}

func (c *compound) betweenFiles(t transfer, move func(source, target *tree.File) status) status {
	if result := c.checkSaved(); result != nfsOK {
		return result
	}
	if !fitsFile(t.sourceOffset, t.length) || !fitsFile(t.targetOffset, t.length) {
		return errInval
	}
	source, result := c.fileFor(&c.saved, t.sourceID, shareRead)
	if result != nfsOK {
		return result
	}
	defer source.Release()
	target, result := c.fileFor(&c.current, t.targetID, shareWrite)
	if result != nfsOK {
		return result
	}
	defer target.Release()
	return move(source.descriptor, target.descriptor)
}

// copy is COPY within one volume: RFC 7862, 15.2. It is synchronous, and may be short.
func (c *compound) copy() status {
	t := c.readTransfer()
	c.args.Bool() // ca_consecutive
	c.args.Bool() // ca_synchronous
	otherServers := c.args.Uint32()
	switch {
	case c.malformed():
		return errBadXDR
	case otherServers > 0:
		return errNotSupp
	case c.saved.handle == c.current.handle:
		return errInval
	}
	return c.betweenFiles(t, func(source, target *tree.File) status {
		n, verifier, err := target.CopyFrom(c.caller, source, int64(t.sourceOffset), int64(t.targetOffset),
			int64(c.limitCopy(t.length)))
		c.throttleCopy(n)
		c.reply.Uint32(0) // wr_callback_id
		c.reply.Uint64(uint64(n))
		c.reply.Uint32(unstable)
		c.reply.Fixed(verifier[:])
		c.reply.Bool(true) // cr_consecutive
		c.reply.Bool(true) // cr_synchronous
		return c.meter(access.OpWrite, int(n), statusOf(err))
	})
}

// clone is CLONE: RFC 7862, 15.13.
func (c *compound) clone() status {
	t := c.readTransfer()
	switch {
	case c.malformed():
		return errBadXDR
	case !c.tree.Capabilities().Reflink:
		return errNotSupp
	}
	return c.betweenFiles(t, func(source, target *tree.File) status {
		return statusOf(target.CloneFrom(c.caller, source, int64(t.sourceOffset), int64(t.targetOffset),
			int64(t.length)))
	})
}
