package nfs4

import "stowage.dev/stowage/gateway/rpc"

// arguments decodes the arguments of a compound's operations. It adds the common types of NFSv4 to those of XDR.
type arguments struct {
	*rpc.Reader
	totalBytes int // The size of the arguments of all operations.
}

// malformed reports whether the arguments read so far were bad XDR.
func (a *arguments) malformed() bool { return a.Err() != nil }

// name reads a component4. store/tree validates it.
func (a *arguments) name() string { return string(a.Opaque(maxMessageBytes)) }

func (a *arguments) sessionID() (id sessionID) {
	copy(id[:], a.Fixed(sessionIDSize))
	return id
}

func (a *arguments) stateID() stateID {
	id := stateID{seqid: a.Uint32()}
	copy(id.other[:], a.Fixed(otherSize))
	return id
}

// ownerName reads a state_owner4. Its client ID is that of the session, whatever it says: RFC 8881, 2.4.
func (a *arguments) ownerName() string {
	a.Uint64()
	return string(a.Opaque(opaqueLimit))
}
