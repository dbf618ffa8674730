package nfs4

import (
	"time"

	"golang.org/x/sys/unix"
)

// docs/limits.md lists these for users.
const (
	maxTransferBytes = 1 << 20
	maxMessageBytes  = maxTransferBytes + 4096
	minMessageBytes  = 256 // Below this, a session could hardly carry a SEQUENCE and its RPC header.
	maxCachedBytes   = 2560
	maxOperations    = 64
	maxBitmapWords   = 8

	maxSlots          = 64
	fewSlots          = 8 // For sessions past maxFullSessions, so that the reply caches stay bounded.
	maxFullSessions   = 1024
	maxClientSessions = 16

	maxOwnerRanges   = 16384 // The kernel walks a file's locks in a list.
	maxWaiters       = 16384
	maxFileWaiters   = 1024
	maxNotifications = 256 // Callbacks that wait for one session's backchannel.

	// courtesy is how long a client keeps its state after its lease has expired, if no request conflicts with it.
	courtesy = 10 * time.Minute
)

// resource is something that clients make the server remember.
type resource int

const (
	clientCount resource = iota
	sessionCount
	stateCount // Opens and lock owners. Each keeps up to four descriptors.
	rangeCount
	resourceCount
)

// usage counts each resource.
type usage [resourceCount]int

// quota bounds the resources of the whole server. No one host may take more than half of any.
type quota struct {
	limit usage
	total usage
	hosts map[origin]*usage
}

func newQuota() quota {
	const most = 1 << 17
	states := uint64(most)
	var descriptors unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors) == nil {
		states = min(states, descriptors.Cur/5)
	}
	return quota{
		limit: usage{clientCount: 4096, sessionCount: 4096, stateCount: int(states), rangeCount: 1 << 18},
		hosts: map[origin]*usage{},
	}
}

// allows reports whether host may have one more of what.
func (q *quota) allows(host origin, what resource) bool {
	return q.total[what] < q.limit[what] && q.hostAllows(host, what)
}

func (q *quota) hostAllows(host origin, what resource) bool {
	used := q.hosts[host]
	return used == nil || used[what] < q.limit[what]/2
}

// add counts a change, which may be negative.
func (q *quota) add(host origin, what resource, change int) {
	used := q.hosts[host]
	if used == nil {
		used = new(usage)
		q.hosts[host] = used
	}
	q.total[what] += change
	used[what] += change
	if *used == (usage{}) {
		delete(q.hosts, host)
	}
}
