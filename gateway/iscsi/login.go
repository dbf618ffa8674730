package iscsi

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
)

// stage is a stage of the login (RFC 7143, 6.3).
type stage uint8

const (
	stageSecurity    stage = 0
	stageOperational stage = 1
	stageFullFeature stage = 3
)

// loginStatus is a Status-Class and a Status-Detail (11.13.5).
type loginStatus uint16

const (
	initiatorError          loginStatus = 0x0200
	authenticationFailure   loginStatus = 0x0201
	authorizationFailure    loginStatus = 0x0202
	notFound                loginStatus = 0x0203
	unsupportedVersion      loginStatus = 0x0205
	tooManyConnections      loginStatus = 0x0206
	missingParameter        loginStatus = 0x0207
	sessionTypeNotSupported loginStatus = 0x0209
	sessionDoesNotExist     loginStatus = 0x020a
	invalidDuringLogin      loginStatus = 0x020b
	serviceUnavailable      loginStatus = 0x0301
	outOfResources          loginStatus = 0x0302
)

const (
	maxNameBytes     = 223
	maxLoginRequests = 32
)

// refusal is the status and the reason of a failed login.
type refusal struct {
	status loginStatus
	reason error
}

func refuse(status loginStatus, format string, arguments ...any) *refusal {
	return &refusal{status, fmt.Errorf(format, arguments...)}
}

// refuseAccess translates an error of the access table. Initiators retry a login only after a status of class 3.
func refuseAccess(err error) *refusal {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, access.ErrNotGranted):
		return &refusal{authorizationFailure, err}
	case errors.Is(err, access.ErrWithdrawn), errors.Is(err, access.ErrProtocol), errors.Is(err, access.ErrNoSnapshot):
		return &refusal{notFound, err}
	case errors.Is(err, errTooManySessions):
		return &refusal{outOfResources, err}
	}
	return &refusal{serviceUnavailable, err}
}

// login is the state of a connection's login phase.
type login struct {
	c        *connection
	first    header // The first request.
	requests int
	stage    stage
	text     []byte          // The text so far of a request that continues in another PDU.
	seen     map[string]bool // The keys received so far. Each may be sent only once.

	target   string
	volume   *access.Volume // Nil for discovery.
	snapshot store.ID       // Set if the target is a snapshot of the volume.
	auth     authentication
	declared bool // The target has sent its MaxRecvDataSegmentLength.
}

// login takes the connection to the full feature phase.
func (c *connection) login() error {
	l := &login{c: c, seen: map[string]bool{}}
	for l.stage != stageFullFeature {
		p, err := c.in.next()
		if err != nil {
			return err
		}
		if l.requests++; l.requests == 1 {
			if p.Opcode() != opLogin {
				return fmt.Errorf("%w: its first PDU is not a login", errProtocol)
			}
			l.first, l.stage, c.cid = *p.header, min(p.CSG(), stageOperational), p.CID()
			c.numbering.begin(p.CmdSN())
		}
		h := newHeader(opLoginResponse, byte(l.stage)<<2, p.InitiatorTaskTag())
		h.setISID(l.first.ISID())
		reply, refused := l.step(p, &h)
		if refused != nil {
			l.report(refused)
			h.setLoginStatus(refused.status)
			c.reply(&h, nil)
			c.sendPending()
			return refused.reason
		}
		if l.stage == stageFullFeature {
			c.mu.Lock()
			c.numbering.openWindow(c.session.wantedWindow())
			c.mu.Unlock()
		}
		c.reply(&h, reply)
	}
	c.enterFullFeature(l.declared)
	return nil
}

func (c *connection) enterFullFeature(declared bool) {
	c.in.digests, c.out.digests = c.parameters.digests, c.parameters.digests
	if c.session.nexus == nil {
		c.expiry.Reset(c.server.limits.discovery)
		return
	}
	if declared {
		c.in.maxSegment = maxSegmentBytes
	}
	c.expiry.Stop()
	go c.keepAlive()
}

func (l *login) report(refused *refusal) {
	report := access.Refusal{Client: l.c.client, Asked: l.target, Reason: refused.reason.Error()}
	if l.volume != nil {
		report.Volume = l.volume.Export().ID
	}
	l.c.server.options.Table.Refused(report)
}

// step handles one login request. It returns the text of the response, and completes the response's header h.
func (l *login) step(p pdu, h *header) (answer, *refusal) {
	if refused := l.checkHeader(p); refused != nil {
		return nil, refused
	}
	if l.text = append(l.text, p.data...); len(l.text) > maxTextBytes {
		return nil, &refusal{outOfResources, errTextTooLong}
	}
	if p.has(flagContinue) {
		return nil, nil
	}
	request, err := parseKeys(l.text)
	if err != nil {
		return nil, &refusal{initiatorError, err}
	}
	l.text = nil
	reply, refused := l.answer(request)
	if refused != nil || !p.has(flagTransit) || !l.auth.passed() {
		return reply, refused
	}
	if p.NSG() == stageFullFeature {
		if refused := l.finish(); refused != nil {
			return nil, refused
		}
		h.setTSIH(l.c.server.nextTSIH())
	}
	l.stage = p.NSG()
	h.setFlags(flagTransit | byte(l.stage))
	return reply, nil
}

// finish replaces any earlier session of the same initiator port and opens the volume, unless the session is for
// discovery.
func (l *login) finish() *refusal {
	switch {
	case l.volume == nil:
		return nil
	case l.auth.outdated(l.volume.Export().CHAP):
		return refuse(authenticationFailure, "the CHAP secret was changed during the login")
	}
	c, request := l.c, l.sessionRequest()
	if err := c.server.registerSession(c, request.key()); err != nil {
		return refuseAccess(err)
	}
	return refuseAccess(c.session.open(c.server, request))
}

func (l *login) checkHeader(p pdu) *refusal {
	switch {
	case p.Opcode() != opLogin:
		return refuse(invalidDuringLogin, "a PDU with opcode %#02x came before the end of the login", byte(p.Opcode()))
	case p.VersionMin() != 0:
		return refuse(unsupportedVersion, "it needs version %d of iSCSI, and there is only 0", p.VersionMin())
	case l.requests > maxLoginRequests:
		return refuse(initiatorError, "the login took more than %d requests", maxLoginRequests)
	case p.ISID() != l.first.ISID() || p.CSG() != l.stage:
		return refuse(initiatorError, "a login request has the wrong ISID or stage")
	case p.has(flagTransit) && (p.has(flagContinue) || p.NSG() <= l.stage || p.NSG() == 2):
		return refuse(initiatorError, "a login request asks for a stage that it cannot have")
	}
	return nil
}

func (l *login) sessionRequest() sessionRequest {
	return sessionRequest{targetRef{l.volume, l.snapshot}, l.c.client, l.first.ISID(), l.c.disconnect}
}

// answer handles the complete text of a request, and returns the text of the response.
func (l *login) answer(request keys) (reply answer, refused *refusal) {
	if l.c.client.Name == "" {
		if refused := l.identify(request); refused != nil {
			return nil, refused
		}
		if l.volume != nil {
			reply.add("TargetPortalGroupTag", strconv.Itoa(portalGroupTag))
		}
	}
	if l.stage == stageSecurity {
		if err := l.auth.step(request, &reply); err != nil {
			return nil, &refusal{authenticationFailure, err}
		}
	} else if !l.auth.passed() {
		return nil, &refusal{authenticationFailure, errNeedsCHAP}
	}
	if refused := l.negotiate(request, &reply); refused != nil {
		return nil, refused
	}
	if l.stage == stageOperational && !l.declared && l.volume != nil {
		l.declared = true
		reply.add(keyMaxRecvDataSegmentLength, strconv.Itoa(maxSegmentBytes))
		reply.add("TargetAlias", l.volume.Export().Name)
	}
	if len(reply) > defaultSegmentBytes {
		return nil, refuse(outOfResources, "the answers to its keys would not fit in a PDU")
	}
	return reply, nil
}

// identify reads the initiator's and the target's names from the first request, and checks the grant.
func (l *login) identify(request keys) *refusal {
	name, _ := request.get("InitiatorName")
	if !validName(name) {
		return refuse(missingParameter, "InitiatorName is missing, or is not an iSCSI name")
	}
	l.c.client.Name = strings.Clone(name) // A substring would keep the whole request in memory.
	switch sessionType, given := request.get("SessionType"); {
	case sessionType == "Discovery":
		return nil
	case given && sessionType != "Normal":
		return refuse(sessionTypeNotSupported, "the session type %.20q is unknown", sessionType)
	}
	target, _ := request.get("TargetName")
	if !validName(target) {
		return refuse(missingParameter, "TargetName is missing, or is not an iSCSI name")
	}
	found := l.c.server.findTarget(target)
	if l.target, l.volume, l.snapshot = target, found.volume, found.snapshot; l.volume == nil {
		return refuse(notFound, "there is no such target")
	}
	export := l.volume.Export()
	if _, err := export.Admit(l.c.client); err != nil {
		return refuseAccess(err)
	}
	l.auth.credentials = export.CHAP
	switch {
	case l.first.TSIH() == 0:
		return nil
	case l.c.server.hasSession(l.sessionRequest().key()):
		return refuse(tooManyConnections, "a session has only one connection; use several sessions for multipath")
	}
	return refuse(sessionDoesNotExist, "it asks to join a session that has ended")
}

func validName(name string) bool {
	return name != "" && len(name) <= maxNameBytes && utf8.ValidString(name) &&
		!strings.ContainsFunc(name, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
}

// negotiate answers the operational keys, which are all but those of identification and authentication.
func (l *login) negotiate(request keys, reply *answer) *refusal {
	// FirstBurstLength must not exceed MaxBurstLength, in whichever order the two keys are sent.
	if value, given := request.get("MaxBurstLength"); given {
		l.c.parameters.negotiate("MaxBurstLength", value)
	}
	for _, p := range request {
		switch p.key {
		case "InitiatorName", "InitiatorAlias", "TargetName", "SessionType":
			continue // Some initiators repeat these. Only the first counts.
		}
		if l.seen[p.key] || len(l.seen) == maxKeys {
			return refuse(initiatorError, "it sent the key %q twice, or more than %d keys", p.key, maxKeys)
		}
		l.seen[strings.Clone(p.key)] = true
		if p.key == "AuthMethod" || strings.HasPrefix(p.key, "CHAP_") || p.value == valueNotUnderstood {
			continue
		}
		if value := l.c.parameters.negotiate(p.key, p.value); value != "" {
			reply.add(p.key, value)
		}
	}
	return nil
}
