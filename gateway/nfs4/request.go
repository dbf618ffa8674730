package nfs4

import (
	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/rpc"
)

// request says who sent a compound, and in which session.
type request struct {
	call  *rpc.Call
	start access.Moment
	minor uint32 // The minor version of NFS.

	// SEQUENCE sets the rest.
	session   *session
	client    *client
	slot      *slot
	cacheThis bool
}

func (r *request) origin() origin { return originOf(r.call.Conn.RemoteAddr()) }

func (r *request) principal() principal {
	return principal{uint32(r.call.Cred.Flavor), r.call.Cred.UID}
}

// accessClient describes the sender to gateway/access.
func (r *request) accessClient() access.Client {
	return access.Client{Protocol: access.NFS4, Address: r.call.Conn.RemoteAddr(), Name: r.client.owner}
}
