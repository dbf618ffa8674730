package nfs4

import (
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store"
)

// freeReplyBytes is the size of a reply so small that it need not be counted against the workers' memory.
const freeReplyBytes = 4 << 10

// blocking says how long an operation may block, which decides where its compound runs. Each level allows all that
// the one before does.
type blocking uint8

const (
	neverBlocks  blocking = iota // Runs on the connection's reader, and makes no system call that could wait.
	rarelyBlocks                 // Runs on the reader, which is replaced if a system call does wait.
	mayBlock                     // Syncs, and reads that miss the cache. Runs on a worker, unless the call is alone.
)

// placement is where a compound runs: on its connection's reader, or on a worker for one volume.
type placement struct {
	level blocking
	work  rpc.Work
	alone bool // The client has no other call in flight.
}

// canRun reports whether the compound already runs where it may block as much as needed on a volume. If not, it
// prepares to move there, and the operation must return wouldBlock without having changed anything.
func (p *placement) canRun(volume store.ID, needed blocking, replyBytes int) bool {
	if needed == neverBlocks ||
		p.level >= needed && p.work.Volume == volume && replyBytes <= p.work.ReplyBytes+freeReplyBytes {
		return true
	}
	if p.level != neverBlocks {
		needed = mayBlock // It can't go back to the reader.
	}
	p.level = needed
	p.work = rpc.Work{Volume: volume, ReplyBytes: replyBytes, RarelyBlocks: needed == rarelyBlocks, Alone: p.alone}
	return false
}
