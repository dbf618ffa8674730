// Package iscsi is an iSCSI target (RFC 7143) with one target for each block volume, one connection for
// each session, and error recovery level 0. Package scsi carries out the commands.
//
// Each connection has one reader goroutine. The reader itself serves reads from the page cache and writes into it, and
// passes all work that may block to worker goroutines. Data moves one PDU at a time, so a write that is waiting for
// Data-Out holds neither a buffer nor an [access.Pass].
package iscsi

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/scsi"
	"stowage.dev/stowage/gateway/wire"
	"stowage.dev/stowage/store/disk"
)

// Options configure a Server.
type Options struct {
	Table *access.Table
	// Advertise is the HOST or HOST:PORT that discovery reports. If it is empty, discovery reports the address that the
	// initiator connected to.
	Advertise string
	Logger    *slog.Logger
}

// limits holds the limits and timeouts that tests lower.
type limits struct {
	sessions      int
	pendingLogins int           // Connections that are logging in, or in a discovery session.
	login         time.Duration // The time allowed for an entire login.
	discovery     time.Duration // The time allowed for an entire discovery session.
	ping          time.Duration // A session is pinged after it has been silent for this long.
}

var defaultLimits = limits{
	sessions: 4096, pendingLogins: 1024, login: 15 * time.Second, discovery: time.Minute, ping: 10 * time.Second,
}

// acceptPause is the delay after a failed accept, such as one that found no free file descriptor.
const acceptPause = 100 * time.Millisecond

// Server serves the block volumes of a table.
type Server struct {
	options  Options
	limits   limits
	device   func(*disk.Disk) scsi.Device // Tests replace it to inject faults.
	budget   wire.WorkerBudget
	warnings *rate.Limiter
	serving  sync.WaitGroup // Counts the connections that are being served.
	closing  atomic.Bool    // Set under mu.

	mu            sync.Mutex // Guards the rest. Do no I/O under it.
	listeners     map[net.Listener]struct{}
	connections   map[*connection]struct{}
	pendingLogins list.List // The connections that have no normal session, oldest first.
	sessions      map[sessionKey]*connection
	units         map[*disk.Disk]*sharedUnit
	lastTSIH      uint16
}

// NewServer returns a server with no listener.
func NewServer(options Options) *Server {
	if options.Logger == nil {
		options.Logger = slog.Default()
	}
	return &Server{
		options:     options,
		limits:      defaultLimits,
		device:      func(d *disk.Disk) scsi.Device { return d },
		warnings:    rate.NewLimiter(rate.Every(time.Second), 10),
		listeners:   map[net.Listener]struct{}{},
		connections: map[*connection]struct{}{},
		sessions:    map[sessionKey]*connection{},
		units:       map[*disk.Disk]*sharedUnit{},
	}
}

// Serve accepts TCP connections until Shutdown, and then returns nil. It closes the listener.
//
// Publish the volumes first, because Linux abandons a session permanently if it is told that the target is not found.
func (s *Server) Serve(listener net.Listener) error {
	defer listener.Close()
	s.mu.Lock()
	s.listeners[listener] = struct{}{}
	s.mu.Unlock()
	for !s.closing.Load() {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			if err := s.startConnection(conn); err != nil {
				conn.Close()
				return err
			}
		case !errors.Is(err, net.ErrClosed):
			s.warn("cannot accept an iSCSI connection", "error", err)
			time.Sleep(acceptPause)
		case s.closing.Load():
			return nil
		default:
			return err
		}
	}
	return nil
}

// startConnection starts to serve a connection. If too many connections have not logged in yet, it closes the oldest,
// so that silent peers can't keep others from logging in.
func (s *Server) startConnection(conn net.Conn) error {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return fmt.Errorf("iSCSI needs a TCP listener, and this one gave a %T", conn)
	}
	c, err := newConnection(s, tcp)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Load() {
		c.close()
		return nil
	}
	if s.pendingLogins.Len() >= s.limits.pendingLogins {
		s.pendingLogins.Remove(s.pendingLogins.Front()).(*connection).close()
	}
	c.pendingLogin = s.pendingLogins.PushBack(c)
	s.connections[c] = struct{}{}
	s.serving.Go(c.serve)
	return nil
}

func (s *Server) removeConnection(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pendingLogins.Remove(c.pendingLogin)
	delete(s.connections, c)
	if s.sessions[c.key] == c {
		delete(s.sessions, c.key)
	}
}

// Shutdown stops accepting connections, lets the running commands finish and respond, and ends every session.
// Initiators resend their other commands when the server is back. If ctx ends first, Shutdown closes the connections at
// once and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.closing.Store(true)
	for listener := range s.listeners {
		listener.Close()
	}
	for c := range s.connections {
		_ = c.conn.CloseRead() // This wakes the reader. It fails only if the connection is already closed.
		c.endDelays()
	}
	s.mu.Unlock()

	drained := make(chan struct{})
	go func() {
		s.serving.Wait()
		close(drained)
	}()
	select {
	case <-drained:
		return nil
	case <-ctx.Done():
		s.closeConnections(func(*connection) bool { return true })
		return fmt.Errorf("iSCSI commands are still running: %w", ctx.Err())
	}
}

// closeConnections closes the connections for which selected returns true. It calls selected with mu held.
func (s *Server) closeConnections(selected func(*connection) bool) {
	var chosen []*connection
	s.mu.Lock()
	for c := range s.connections {
		if selected(c) {
			chosen = append(chosen, c)
		}
	}
	s.mu.Unlock()
	for _, c := range chosen {
		c.close()
	}
}

// warn logs a warning at a limited rate, because peers can trigger it at will.
func (s *Server) warn(message string, attributes ...any) {
	if s.warnings.Allow() {
		s.options.Logger.Warn(message, attributes...)
	}
}
