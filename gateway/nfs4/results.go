package nfs4

import (
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store/tree"
)

const (
	failureBytes     = 12 // The longest result of an operation that was refused.
	smallResultBytes = 96 // Enough for the result of any operation that changes something.
)

// results encodes the results of a compound's operations, and knows how much more the reply may hold.
type results struct {
	*rpc.Writer
	count, done       uint32 // Operations in all, and those with a result.
	statusAt, countAt int    // The positions of the compound's status, and of the count of its results.
	limitBytes        int
	limitedByCache    bool // The limit is that of the session's reply cache, which is lower than that of a reply.
}

// atLast reports whether the current operation is the compound's last.
func (r *results) atLast() bool { return r.done+1 >= r.count }

// space returns how many more bytes the current result may take.
func (r *results) space() int {
	space := r.limitBytes - rpc.ReplyHeaderBytes - (r.Len() - r.statusAt)
	if !r.atLast() {
		space -= failureBytes
	}
	return space
}

// tooBig returns the status for a result that does not fit.
func (r *results) tooBig() status {
	if r.limitedByCache {
		return errRepTooBigToCache
	}
	return errRepTooBig
}

// dirChange writes a change_info4.
func (r *results) dirChange(change tree.DirChange) {
	r.Bool(change.Atomic)
	r.Uint64(change.Before)
	r.Uint64(change.After)
}

// stateID writes the stateid that an operation returns, and makes it the current one: RFC 8881, 16.2.3.1.2.
func (r *results) stateID(id stateID, current *position) {
	current.stateID, current.hasState = id, true
	r.Uint32(id.seqid)
	r.Fixed(id.other[:])
}
