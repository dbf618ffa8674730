package nfs3

import (
	"hash/maphash"
	"net/netip"
	"sync"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/rpc"
)

const (
	changeReplies = 16384
	writeReplies  = 4096

	// replayAge is well past a client's longest wait before it sends a call again.
	replayAge = 15 * time.Minute

	// digestBytes covers a WRITE's handle, range and first data, and both names of a RENAME.
	digestBytes = 768
)

var digestSeed = maphash.MakeSeed()

// replayKey leaves the port out, since a client sends a call again on a new connection.
type replayKey struct {
	address        netip.Addr
	xid, proc, uid uint32
	digest         uint64
}

func keyOf(call *rpc.Call, args []byte) replayKey {
	return replayKey{
		address: call.Conn.RemoteAddr().Addr(), xid: call.XID, proc: call.Proc, uid: call.Cred.UID,
		digest: maphash.Bytes(digestSeed, args[:min(len(args), digestBytes)]),
	}
}

// replayCache holds the last replies to calls that must not be carried out twice (RFC 1813, 4.5).
type replayCache struct {
	capacity int

	mu      sync.Mutex // Guards the rest, and all entries.
	ended   sync.Cond
	entries map[replayKey]*replay
	ring    []*replay // The ended entries. Once it is full, the oldest is at next.
	next    int
	spare   []*replay
}

type replay struct {
	key     replayKey
	running bool
	at      access.Moment
	results []byte
}

// begin writes the results of an earlier call with this key, for which it waits if necessary. If there is none, the
// caller must carry the call out, and pass the entry to end.
func (c *replayCache) begin(key replayKey, out *rpc.Writer) (entry *replay, replayed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries, c.ended.L = map[replayKey]*replay{}, &c.mu
	}
	for entry = c.entries[key]; entry != nil && entry.running; entry = c.entries[key] {
		c.ended.Wait()
	}
	if entry != nil && time.Duration(access.Now()-entry.at) < replayAge {
		out.Fixed(entry.results)
		return nil, true
	}
	if last := len(c.spare) - 1; last >= 0 {
		entry, c.spare = c.spare[last], c.spare[:last]
	} else {
		entry = new(replay)
	}
	entry.key, entry.running = key, true
	c.entries[key] = entry
	return entry, false
}

func (c *replayCache) end(entry *replay, results []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer c.ended.Broadcast()
	entry.running, entry.at, entry.results = false, access.Now(), append(entry.results[:0], results...)
	if r := rpc.NewReader(results); status(r.Uint32()) == errJukebox {
		c.dropLocked(entry) // Nothing was done, and the client is to try again.
		return
	}
	if len(c.ring) < c.capacity {
		c.ring = append(c.ring, entry)
		return
	}
	c.dropLocked(c.ring[c.next])
	c.ring[c.next] = entry
	c.next = (c.next + 1) % c.capacity
}

func (c *replayCache) dropLocked(entry *replay) {
	if c.entries[entry.key] == entry {
		delete(c.entries, entry.key)
	}
	c.spare = append(c.spare, entry)
}
