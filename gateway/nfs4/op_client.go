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

func (c *compound) principal() principal {
	return principal{uint32(c.call.Cred.Flavor), c.call.Cred.UID}
}

// exchangeID is EXCHANGE_ID: RFC 8881, 18.35.
func (c *compound) exchangeID() status {
	var verifier [verifierSize]byte
	copy(verifier[:], c.args.Fixed(verifierSize))
	key := clientKey{c.origin(), string(c.args.Opaque(opaqueLimit))}
	flags := c.args.Uint32()
	switch c.args.Uint32() {
	case protectNone:
	case protectMachCred: // It needs RPCSEC_GSS.
		return errInval
	case protectSSV:
		return errEncrAlgUnsupp
	default:
		return errBadXDR
	}
	for range c.args.Count(1) { // eia_client_impl_id: a domain, a name and a date.
		c.args.Opaque(opaqueLimit)
		c.args.Opaque(opaqueLimit)
		c.args.Fixed(timeBytes)
	}
	if c.malformed() {
		return errBadXDR
	}
	if flags&^exchangeMask != 0 {
		return errInval
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	client, result := c.identifyLocked(key, verifier, flags&exchangeUpdate != 0)
	if result != nfsOK {
		return result
	}
	flags = exchangeUseNonPNFS
	if client.confirmed {
		flags |= exchangeConfirmed
	}
	c.reply.Uint64(client.id)
	c.reply.Uint32(client.createSequence + 1)
	c.reply.Uint32(flags)
	c.reply.Uint32(protectNone)
	c.reply.Uint64(0) // so_minor_id
	c.reply.String(c.identity.Owner)
	c.reply.String(c.identity.Scope)
	c.reply.Uint32(0) // eir_server_impl_id
	return nfsOK
}

// identifyLocked follows the numbered cases of RFC 8881, 18.35.4.
func (c *compound) identifyLocked(key clientKey, verifier [verifierSize]byte, update bool) (*client, status) {
	known, by := c.confirmed[key], c.principal()
	switch {
	case known != nil && known.principal == by && known.verifier == verifier: // 2 and 6
		return known, nfsOK
	case update && known == nil: // 7
		return nil, errNoEnt
	case update && known.verifier != verifier: // 8
		return nil, errNotSame
	case update: // 9
		return nil, errPerm
	case known != nil && known.principal != by: // 3
		if !known.lapsed && (len(known.sessions) > 0 || known.holdsState()) {
			return nil, errClidInUse
		}
		c.dropClientLocked(known)
	}
	if earlier := c.unconfirmed[key]; earlier != nil { // 4
		c.dropClientLocked(earlier)
	}
	client := c.newClientLocked(key, verifier, by) // 1, and 5: the old one lasts until this one is confirmed.
	if client == nil {
		return nil, errDelay
	}
	return client, nfsOK
}

// destroyClientID is DESTROY_CLIENTID: RFC 8881, 18.50. When it answers, no volume counts the client as connected.
func (c *compound) destroyClientID() status {
	id := c.args.Uint64()
	if c.malformed() {
		return errBadXDR
	}
	if !c.canRunOn(store.ID{}, mayBlock, 0) {
		return wouldBlock
	}
	var mounts []*mount
	result := nfsOK
	c.mu.Lock()
	switch client := c.clientLocked(id, c.origin()); {
	case client == nil:
		result = errStaleClientID
	case len(client.sessions) > 0 || client.holdsState():
		result = errClientIDBusy
	default:
		mounts = c.dropClientLocked(client)
	}
	c.mu.Unlock()
	for _, m := range mounts {
		<-m.done
	}
	return result
}

// reclaimComplete is RECLAIM_COMPLETE: RFC 8881, 18.51.
func (c *compound) reclaimComplete() status {
	oneFS := c.args.Bool()
	switch {
	case c.malformed():
		return errBadXDR
	case oneFS && !c.current.set:
		return errNoFileHandle
	case oneFS: // It matters only after a migration.
		return nfsOK
	case !c.canRunOn(store.ID{}, mayBlock, 0):
		return wouldBlock
	}
	return c.completeReclaim(c.client)
}
