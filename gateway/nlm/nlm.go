// Package nlm answers NFSv3's lock protocol, the Network Lock Manager, by refusing every lock.
//
// Stowage has locks only over NFSv4 and SMB. A client whose lock request finds no server waits or retries, so this
// package exists to make the request fail at once. Linux reports the refusal as ENOLCK, "No locks available".
package nlm

import "stowage.dev/stowage/gateway/rpc"

// The program and its version for NFSv3 (RFC 1813, appendix II).
const (
	Program = 100021
	Version = 4
)

// The procedures that have a direct reply. The others would need a call back to the client.
const (
	procNull    = 0
	procTest    = 1
	procLock    = 2
	procCancel  = 3
	procUnlock  = 4
	procShare   = 20
	procUnshare = 21
	procNMLock  = 22
	procFreeAll = 23
)

// The values of nlm4_stats that are used.
const (
	granted       = 0
	deniedNoLocks = 2
)

const maxCookieBytes = 1024

// Server is the [rpc.Program]. It has no state, and looks at no volume.
type Server struct{}

// Closed has nothing to release.
func (Server) Closed(*rpc.Conn) {}

// Serve refuses to take or test a lock. Releasing one succeeds, since the client then holds none.
func (Server) Serve(call *rpc.Call) {
	var stat uint32
	switch call.Proc {
	case procNull, procFreeAll:
		return
	case procTest, procLock, procNMLock, procShare:
		stat = deniedNoLocks
	case procCancel, procUnlock, procUnshare:
		stat = granted
	default:
		call.Reject(rpc.ProcUnavail)
		return
	}
	cookie := call.Args.Opaque(maxCookieBytes)
	if call.Args.Err() != nil {
		call.Reject(rpc.GarbageArgs)
		return
	}
	call.Reply.Opaque(cookie)
	call.Reply.Uint32(stat)
	if call.Proc == procShare || call.Proc == procUnshare {
		call.Reply.Uint32(0) // sequence
	}
}
