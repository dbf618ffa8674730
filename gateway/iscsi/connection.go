package iscsi

import (
	"container/list"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/scsi"
	"stowage.dev/stowage/gateway/wire"
	"stowage.dev/stowage/store/writecache"
)

// commandWindow is how many commands an initiator may have outstanding.
const commandWindow = 128

// The reasons of a Reject (RFC 7143, 11.17.1).
const (
	rejectDataDigest       = 0x02
	rejectProtocolError    = 0x04
	rejectNotSupported     = 0x05
	rejectTooManyImmediate = 0x06
	rejectInvalidField     = 0x09
)

// connection is a TCP connection and its session.
type connection struct {
	server   *Server
	conn     *net.TCPConn
	done     chan struct{} // Closed when nothing of it is left.
	heard    atomic.Bool   // The peer has shown life since the keepalive last looked.
	workers  wire.ConnWorkers
	stranger *list.Element // Guarded by Server.mu, like key.
	key      sessionKey

	// The login sets these.
	client     access.Client
	cid        uint16
	parameters parameters
	attachment *access.Attachment // Nil in a discovery session, like nexus.
	nexus      *scsi.Nexus
	cache      *writecache.Session

	// Only the reader uses these.
	in              input
	expiry          *time.Timer // It ends a login, or a discovery session, that takes too long.
	text            textExchange
	lastTransferTag uint32
	barrier         bool    // The last command was ORDERED.
	logout          *header // The response that ends the session.

	// mu guards the rest, and each task's outcome. It is held while the socket is full, so never ask for it
	// while holding an access.Pass. Nothing waits for the disk under it.
	mu         sync.Mutex
	retired    sync.Cond // Tells of each task that has ended.
	out        output
	statSN     uint32
	expCmdSN   uint32
	maxCmdSN   uint32
	lent       bool // Pages may be on loan, until the initiator acknowledges lentStatSN.
	lentStatSN uint32
	tasks      []*task
	managing   int // Task management functions that have yet to answer.
	flusher    flusher
}

func newConnection(s *Server, conn *net.TCPConn) (*connection, error) {
	socket, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	c := &connection{server: s, conn: conn, done: make(chan struct{}), parameters: defaultParameters}
	c.client = access.Client{Protocol: access.ISCSI, Address: addressOf(conn.RemoteAddr())}
	c.in.maxSegment = defaultSegmentBytes
	if c.in.reader, err = wire.NewReader(conn, c.runsDry); err != nil {
		return nil, err
	}
	c.out = output{conn: conn, socket: socket, heard: &c.heard}
	c.out.write, c.flusher.run = c.out.tryWrite, c.flushTasks
	c.retired.L = &c.mu
	c.workers.Init(&s.budget)
	return c, nil
}

func addressOf(address net.Addr) netip.AddrPort {
	tcp, _ := address.(*net.TCPAddr)
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
}

// close makes the reader end. Any goroutine may call it.
func (c *connection) close() { c.conn.Close() }

// serve is the reader.
func (c *connection) serve() {
	defer close(c.done)
	defer c.server.forget(c)
	c.expiry = time.AfterFunc(c.server.limits.login, c.close)
	defer c.expiry.Stop()
	err := c.login()
	for err == nil && c.logout == nil && !c.server.closing.Load() {
		err = c.handleNext()
	}
	c.in.close()
	c.end(err)

	if errors.Is(err, errProtocol) {
		c.server.warn("iSCSI connection closed", "initiator", c.client.Name, "address", c.client.Address, "error", err)
	} else if c.nexus != nil {
		c.server.options.Logger.Info("iSCSI session ended", "volume", c.attachment.Volume.Export().Name,
			"initiator", c.client.Name, "address", c.client.Address, "logout", c.logout != nil)
	}
}

// end waits for the workers, and lets go of everything. Only at a shutdown do their commands still answer.
func (c *connection) end(cause error) {
	draining := c.server.closing.Load()
	if !draining && c.logout == nil && !errors.Is(cause, errProtocol) {
		c.close() // A worker may hold mu, and be waiting for the socket.
	}
	c.mu.Lock()
	c.abortTasks(func(t *task) bool { return !draining || t.receiving })
	c.mu.Unlock()
	c.catchUp()
	c.workers.Wait()
	c.closeSession()
	if c.logout != nil { // Only now, so that the volume is free by the time the initiator hears.
		c.reply(c.logout, nil)
	}
	c.catchUp()
	c.close()
}

// runsDry comes before each read of the socket. All but the first follow something from the peer.
func (c *connection) runsDry() {
	c.heard.Store(true)
	c.catchUp()
}

// catchUp does what the reader has put off in the hope of more of the same. It comes before any wait.
func (c *connection) catchUp() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.catchUpLocked()
}

func (c *connection) catchUpLocked() {
	c.startFlusher()
	c.out.flush()
}

func (c *connection) handleNext() error {
	p, err := c.in.next()
	if err != nil {
		if errors.Is(err, errDataDigest) {
			c.reject(p, rejectDataDigest)
		}
		return err
	}
	op := p.Opcode()
	switch {
	case op == opLogin:
		return c.violation(p, "a login after the login")
	case op > opLogout:
		c.reject(p, rejectNotSupported)
		return nil
	case c.nexus == nil && op != opText && op != opLogout && op != opNOPOut:
		return c.violation(p, "a SCSI request in a discovery session")
	case op == opDataOut:
		return c.dataOut(p)
	}
	if inTurn, err := c.takeCmdSN(p); !inTurn {
		return err
	}
	switch op {
	case opSCSICommand:
		return c.command(p)
	case opTaskManagement:
		c.manageTasks(p)
	case opText:
		return c.textRequest(p)
	case opNOPOut:
		c.nopOut(p)
	case opLogout:
		c.logoutRequest(p)
	}
	return nil
}

// takeCmdSN reports whether a request is to be carried out. One outside the window is ignored (RFC 7143,
// 4.2.2.1). One that leaves a gap is an error, since no other connection can fill the gap.
func (c *connection) takeCmdSN(p pdu) (inTurn bool, err error) {
	if p.Immediate() {
		return true, nil
	}
	c.mu.Lock()
	sn, expected := p.CmdSN(), c.expCmdSN
	inWindow := c.inWindow(sn)
	if inWindow && sn == expected {
		c.expCmdSN++
		if p.Opcode() != opSCSICommand { // A task keeps its place in the window until it retires.
			c.maxCmdSN++
		}
	}
	c.mu.Unlock()
	if inWindow && sn != expected {
		return false, c.violation(p, fmt.Sprintf("CmdSN %d came before %d", sn, expected))
	}
	return inWindow, nil
}

func (c *connection) inWindow(cmdSN uint32) bool { return cmdSN-c.expCmdSN < c.maxCmdSN+1-c.expCmdSN }

// stamp fills in a header's sequence numbers. A PDU with a status uses its StatSN up.
func (c *connection) stamp(h *header, hasStatus bool) {
	h.setStatSN(c.statSN)
	h.setExpCmdSN(c.expCmdSN)
	h.setMaxCmdSN(c.maxCmdSN)
	if hasStatus {
		c.statSN++
	}
}

// reply queues a PDU that has a status.
func (c *connection) reply(h *header, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replyLocked(h, data)
}

func (c *connection) replyLocked(h *header, data []byte) {
	c.stamp(h, true)
	c.out.put(h, data)
}

func (c *connection) reject(p pdu, reason byte) {
	h := newHeader(opReject, flagFinal, reservedTag)
	h.setResponse(reason)
	c.reply(&h, p.header[:])
}

// violation rejects a PDU, and returns the error that ends the connection.
func (c *connection) violation(p pdu, what string) error {
	c.reject(p, rejectProtocolError)
	return fmt.Errorf("%w: %s", errProtocol, what)
}

func (c *connection) nextTransferTag() uint32 {
	c.lastTransferTag = (c.lastTransferTag + 1) % reservedTag
	return c.lastTransferTag
}

func (c *connection) logoutRequest(p pdu) {
	const closeSession, closeConnection, removeForRecovery = 0, 1, 2
	const cidNotFound, recoveryNotSupported = 1, 2
	h := newHeader(opLogoutResponse, flagFinal, p.InitiatorTaskTag())
	switch reason := p.ReasonCode(); {
	case reason == closeSession || reason == closeConnection && p.CID() == c.cid:
		c.logout = &h
		return
	case reason == closeConnection:
		h.setResponse(cidNotFound)
	case reason == removeForRecovery:
		h.setResponse(recoveryNotSupported)
	default:
		c.reject(p, rejectInvalidField)
		return
	}
	c.reply(&h, nil)
}
