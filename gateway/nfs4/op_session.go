package nfs4

import (
	"crypto/rand"

	"stowage.dev/stowage/gateway/rpc"
)

// CREATE_SESSION4_FLAG bits.
const (
	sessionConnBackChan = 2
	sessionFlagMask     = 7
)

// channel_dir_from_client4 and channel_dir_from_server4.
const (
	channelFore       = 1
	channelBack       = 2
	channelForeOrBoth = 3
	channelBoth       = 3
	channelBackOrBoth = 7
)

const (
	rpcsecGSS        = 6
	maxSecurityParms = 16
)

// channelAttrs is channel_attrs4, without what only RDMA uses.
type channelAttrs struct {
	maxRequestSize, maxResponseSize, maxResponseSizeCached, maxOperations, maxRequests uint32
}

func readChannelAttrs(r *rpc.Reader) channelAttrs {
	r.Uint32() // ca_headerpadsize
	attrs := channelAttrs{r.Uint32(), r.Uint32(), r.Uint32(), r.Uint32(), r.Uint32()}
	r.Fixed(4 * r.Count(1)) // ca_rdma_ird
	return attrs
}

func (a channelAttrs) write(w *rpc.Writer) {
	for _, word := range [...]uint32{
		0, a.maxRequestSize, a.maxResponseSize, a.maxResponseSizeCached, a.maxOperations, a.maxRequests, 0,
	} {
		w.Uint32(word)
	}
}

func (a channelAttrs) tooSmall() bool {
	return a.maxRequestSize < minMessageBytes || a.maxResponseSize < minMessageBytes
}

// readCallbackCred reads a callback program and its callback_sec_parms4, and keeps the first that it can use.
func readCallbackCred(r *rpc.Reader) (target callbackTarget) {
	target.program = r.Uint32()
	for range r.Count(maxSecurityParms) {
		var cred rpc.Cred
		switch rpc.Flavor(r.Uint32()) {
		case rpc.AuthNone:
		case rpc.AuthSys:
			cred.ReadAuthSys(r)
		case rpcsecGSS:
			r.Uint32()
			r.Opaque(opaqueLimit)
			r.Opaque(opaqueLimit)
			continue
		default:
			r.Fail()
		}
		if !target.usable {
			target.cred, target.usable = cred, true
		}
	}
	return target
}

// createSession is CREATE_SESSION: RFC 8881, 18.36.
func (c *compound) createSession() status {
	id, sequence := c.args.Uint64(), c.args.Uint32()
	asked := sessionParams{flags: c.args.Uint32(), fore: readChannelAttrs(c.args), back: readChannelAttrs(c.args)}
	target := readCallbackCred(c.args)
	switch {
	case c.malformed():
		return errBadXDR
	case asked.flags&^sessionFlagMask != 0:
		return errInval
	case asked.fore.tooSmall(), asked.back.tooSmall(), asked.fore.maxRequests == 0, asked.fore.maxOperations == 0:
		return errTooSmall
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	client := c.clientLocked(id, c.origin())
	switch {
	case client == nil:
		return errStaleClientID
	case sequence == client.createSequence && client.lastCreated != nil: // A retry.
	case sequence != client.createSequence+1:
		return errSeqMisordered
	case !client.confirmed && client.principal != c.principal():
		return errClidInUse
	case len(client.sessions) >= maxClientSessions || !c.allowOrEvictLocked(client.origin, sessionCount, client):
		return errNoSpc
	default:
		c.confirmLocked(client)
		terms := c.newSessionLocked(client, asked, target)
		client.createSequence, client.lastCreated = sequence, &terms
	}
	terms := client.lastCreated
	c.reply.Fixed(terms.id[:])
	c.reply.Uint32(sequence)
	c.reply.Uint32(terms.flags)
	terms.fore.write(c.reply)
	terms.back.write(c.reply)
	return nfsOK
}

// confirmLocked makes client the confirmed one for its name, and drops the state that it held before it restarted.
func (s *Server) confirmLocked(client *client) {
	s.renewLocked(client)
	if client.confirmed {
		return
	}
	if earlier := s.confirmed[client.clientKey]; earlier != nil {
		s.dropClientLocked(earlier)
	}
	delete(s.unconfirmed, client.clientKey)
	s.confirmed[client.clientKey], client.confirmed = client, true
}

func (c *compound) newSessionLocked(client *client, asked sessionParams, target callbackTarget) sessionParams {
	slots := uint32(maxSlots)
	if len(c.sessions) >= maxFullSessions {
		slots = fewSlots
	}
	session := &session{client: client, sessionParams: sessionParams{
		flags: asked.flags & sessionConnBackChan,
		back:  asked.back,
		fore: channelAttrs{
			maxRequestSize:        min(asked.fore.maxRequestSize, maxMessageBytes),
			maxResponseSize:       min(asked.fore.maxResponseSize, maxMessageBytes),
			maxResponseSizeCached: min(asked.fore.maxResponseSizeCached, maxCachedBytes),
			maxOperations:         min(asked.fore.maxOperations, maxOperations),
			maxRequests:           min(asked.fore.maxRequests, slots),
		},
	}}
	rand.Read(session.id[:])
	session.slots = make([]slot, session.fore.maxRequests)
	session.backchannel = backchannel{callbackTarget: target, minor: c.minor}
	if session.flags&sessionConnBackChan != 0 {
		session.backchannel.bind(c.call.Conn)
	}
	c.sessions[session.id] = session
	client.sessions[session] = struct{}{}
	c.quota.add(client.origin, sessionCount, 1)
	return session.sessionParams
}

// destroySession is DESTROY_SESSION: RFC 8881, 18.37.
func (c *compound) destroySession() status {
	id := c.sessionID()
	if c.malformed() {
		return errBadXDR
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	session := c.sessionLocked(id)
	switch {
	case session == nil:
		return errBadSession
	case session == c.session && c.done+1 < c.count:
		return errNotOnlyOp
	}
	c.dropSessionLocked(session)
	return nfsOK
}

// bindConnToSession is BIND_CONN_TO_SESSION: RFC 8881, 18.34.
func (c *compound) bindConnToSession() status {
	id, direction := c.sessionID(), c.args.Uint32()
	c.args.Bool() // bctsa_use_conn_in_rdma_mode
	switch {
	case c.malformed():
		return errBadXDR
	case c.count > 1:
		return errNotOnlyOp
	case direction == channelForeOrBoth, direction == channelBackOrBoth:
		direction = channelBoth
	case direction != channelFore && direction != channelBack:
		return errInval
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	session := c.sessionLocked(id)
	if session == nil {
		return errBadSession
	}
	if direction != channelFore {
		session.backchannel.bind(c.call.Conn)
	}
	c.reply.Fixed(id[:])
	c.reply.Uint32(direction)
	c.reply.Bool(false)
	return nfsOK
}

// backchannelCtl is BACKCHANNEL_CTL: RFC 8881, 18.33.
func (c *compound) backchannelCtl() status {
	target := readCallbackCred(c.args)
	switch {
	case c.malformed():
		return errBadXDR
	case !target.usable:
		return errEncrAlgUnsupp
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.session.backchannel.callbackTarget = target
	return nfsOK
}
