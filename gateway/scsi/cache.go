package scsi

// WriteCache is one initiator port's view of the unit's write cache. Its methods are those of writecache.Session.
type WriteCache interface {
	// Enabled reports whether the unit is in writeback mode. It is the WCE bit.
	Enabled() bool
	// Admit reports whether a write that has reached the cache may be acknowledged without a flush.
	Admit() bool
	// Flushed is called after each successful flush. It may block.
	Flushed()
	// Faulted reports whether the initiator may have lost acknowledged writes.
	Faulted() bool
}

// NeedsFlush reports whether a command that has done its work may end with GOOD only after a [Nexus.Flush] that
// starts after this call. It neither blocks nor allocates.
func (n *Nexus) NeedsFlush(c *Command) bool { return c.flush || c.Modifies() && !n.cache.Admit() }

// Flush makes every write that has returned survive a power cut. It may block.
func (n *Nexus) Flush() Result {
	if r := n.unit.translateError(n.unit.device.Flush(), writeError); !r.Good() {
		return r
	}
	// Linux reports a lost write to one sync only, so this sync can succeed although an earlier one lost data.
	if n.cache.Faulted() {
		return logicalUnitFailure
	}
	n.cache.Flushed()
	return good
}

// failsWhenFaulted reports whether the operation reads, changes or flushes blocks. All other commands keep working
// for a faulted initiator. In particular, TEST UNIT READY does: multipathd would take its failure for a dead path,
// and queue the I/O that has to fail.
func (op *operation) failsWhenFaulted() bool { return op.accessesBlocks || op.changes == changesBlocks }
