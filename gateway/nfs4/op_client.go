package nfs4

import "stowage.dev/stowage/store"

// EXCHGID4_FLAG bits.
const (
	exchangeUseNonPNFS = 0x0001_0000
	exchangeUpdate     = 0x4000_0000
	exchangeConfirmed  = 0x8000_0000
	exchangeMask       = 0x4007_0103 // What a client may set.
)

// state_protect_how4.
const (
	protectNone     = 0
	protectMachCred = 1
	protectSSV      = 2
)

// clientOps holds the operations on client IDs.
type clientOps struct {
	server *Server
	req    *request
	args   *arguments
	reply  *results
	fh     *filehandles
	place  *placement
}

// exchangeID is EXCHANGE_ID: RFC 8881, 18.35.
func (o *clientOps) exchangeID() status {
	var verifier [verifierSize]byte
	copy(verifier[:], o.args.Fixed(verifierSize))
	key := clientKey{o.req.origin(), string(o.args.Opaque(opaqueLimit))}
	flags := o.args.Uint32()
	switch o.args.Uint32() {
	case protectNone:
	case protectMachCred: // It needs RPCSEC_GSS.
		return errInval
	case protectSSV:
		return errEncrAlgUnsupp
	default:
		return errBadXDR
	}
	for range o.args.Count(1) { // eia_client_impl_id: a domain, a name and a date.
		o.args.Opaque(opaqueLimit)
		o.args.Opaque(opaqueLimit)
		o.args.Fixed(timeBytes)
	}
	if o.args.malformed() {
		return errBadXDR
	}
	if flags&^exchangeMask != 0 {
		return errInval
	}

	o.server.mu.Lock()
	defer o.server.mu.Unlock()
	client, result := o.server.identifyLocked(key, verifier, o.req.principal(), flags&exchangeUpdate != 0)
	if result != nfsOK {
		return result
	}
	flags = exchangeUseNonPNFS
	if client.confirmed {
		flags |= exchangeConfirmed
	}
	o.reply.Uint64(client.id)
	o.reply.Uint32(client.createSequence + 1)
	o.reply.Uint32(flags)
	o.reply.Uint32(protectNone)
	o.reply.Uint64(0) // so_minor_id
	o.reply.String(o.server.identity.Owner)
	o.reply.String(o.server.identity.Scope)
	o.reply.Uint32(0) // eir_server_impl_id
	return nfsOK
}

// destroyClientID is DESTROY_CLIENTID: RFC 8881, 18.50. When it answers, no volume counts the client as connected.
func (o *clientOps) destroyClientID() status {
	id := o.args.Uint64()
	if o.args.malformed() {
		return errBadXDR
	}
	if !o.place.canRun(store.ID{}, mayBlock, 0) {
		return wouldBlock
	}
	var mounts []*mount
	result := nfsOK
	o.server.mu.Lock()
	switch client := o.server.clientLocked(id, o.req.origin()); {
	case client == nil:
		result = errStaleClientID
	case len(client.sessions) > 0 || client.holdsState():
		result = errClientIDBusy
	default:
		mounts = o.server.dropClientLocked(client)
	}
	o.server.mu.Unlock()
	for _, m := range mounts {
		<-m.done
	}
	return result
}

// reclaimComplete is RECLAIM_COMPLETE: RFC 8881, 18.51.
func (o *clientOps) reclaimComplete() status {
	oneFS := o.args.Bool()
	switch {
	case o.args.malformed():
		return errBadXDR
	case oneFS && !o.fh.current.set:
		return errNoFileHandle
	case oneFS: // It matters only after a migration.
		return nfsOK
	case !o.place.canRun(store.ID{}, mayBlock, 0):
		return wouldBlock
	}
	return o.server.completeReclaim(o.req.client)
}
