// Package iscsi is an iSCSI target (RFC 7143) with one target for each block volume, one connection for
// each session, and error recovery level 0. Package scsi carries out the commands.
//
// Each connection has one reader. It does itself what needs no waiting, a read from the page cache or a
// write into it, and gives the rest to workers. Blocks move one PDU at a time: a write that waits for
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
	// Advertise is the HOST or HOST:PORT that discovery names. If it is empty, discovery names the address
	// that the asker reached.
	Advertise string
	Logger    *slog.Logger
}

// limits holds what tests shrink.
type limits struct {
	sessions  int
	strangers int           // Connections that are logging in, or in a discovery session.
	login     time.Duration // For all of a login.
	discovery time.Duration // For all of a discovery session.
	ping      time.Duration // A session that is silent for so long is pinged.
}

var defaultLimits = limits{
	sessions: 4096, strangers: 1024, login: 15 * time.Second, discovery: time.Minute, ping: 10 * time.Second,
}

// acceptPause follows a failed accept, such as one that found no free descriptor.
const acceptPause = 100 * time.Millisecond

// Server serves the block volumes of a table.
type Server struct {
	options  Options
	limits   limits
	device   func(*disk.Disk) scsi.Device // Tests put faults here.
	budget   wire.WorkerBudget
	warnings *rate.Limiter
	serving  sync.WaitGroup // The connections.
	closing  atomic.Bool    // Set under mu.

	mu          sync.Mutex // Guards the rest. Do no I/O under it.
	listeners   map[net.Listener]struct{}
	connections map[*connection]struct{}
	strangers   list.List // Of *connection, the oldest first.
	sessions    map[sessionKey]*connection
	units       map[*disk.Disk]*sharedUnit
	lastTSIH    uint16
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
// Publish the volumes first: Linux gives a session up for good if it is told that its target is not found.
func (s *Server) Serve(listener net.Listener) error {
	defer listener.Close()
	s.mu.Lock()
	s.listeners[listener] = struct{}{}
	s.mu.Unlock()
	for !s.closing.Load() {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			if err := s.welcome(conn); err != nil {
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

// welcome starts a connection. If there are too many strangers the oldest gives way, so that silent peers
// can't keep others from logging in.
func (s *Server) welcome(conn net.Conn) error {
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
	if s.strangers.Len() >= s.limits.strangers {
		s.strangers.Remove(s.strangers.Front()).(*connection).close()
	}
	c.stranger = s.strangers.PushBack(c)
	s.connections[c] = struct{}{}
	s.serving.Go(c.serve)
	return nil
}

func (s *Server) forget(c *connection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.strangers.Remove(c.stranger)
	delete(s.connections, c)
	if s.sessions[c.key] == c {
		delete(s.sessions, c.key)
	}
}

// Shutdown stops accepting, lets the commands that are at work finish and answer, and ends every session.
// Initiators send the rest again when the server is back. If ctx ends first, it closes the connections at
// once and returns ctx's error.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.closing.Store(true)
	for listener := range s.listeners {
		listener.Close()
	}
	for c := range s.connections {
		_ = c.conn.CloseRead() // It wakes the reader, and fails only where that has ended.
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
		return fmt.Errorf("iSCSI commands are still at work: %w", ctx.Err())
	}
}

// closeConnections calls selected under mu.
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

// warn logs what peers can cause, and so limits its rate.
func (s *Server) warn(message string, attributes ...any) {
	if s.warnings.Allow() {
		s.options.Logger.Warn(message, attributes...)
	}
}
