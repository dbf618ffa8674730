package rest

import (
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"
)

const (
	maxBodyBytes   = 1 << 20
	maxHeaderBytes = 32 << 10

	headerTimeout = 10 * time.Second // It bounds the TLS handshake too.
	readTimeout   = 30 * time.Second
	callTimeout   = 5 * time.Minute
	writeTimeout  = callTimeout + 30*time.Second
	idleTimeout   = 2 * time.Minute

	maxConnections           = 4_096
	maxConnectionsPerAddress = 512
)

// NewServer returns a server for handler that slow, silent or many peers cannot use up.
func NewServer(handler http.Handler, logger *slog.Logger) *http.Server {
	open := &connections{addresses: map[net.Conn]netip.Addr{}, counts: map[netip.Addr]int{}}
	return &http.Server{
		Handler: handler, ConnState: open.track, MaxHeaderBytes: maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout, ReadTimeout: readTimeout, WriteTimeout: writeTimeout, IdleTimeout: idleTimeout,
		// Anyone can cause these lines, as with a failed handshake.
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
	}
}

type connections struct {
	mu        sync.Mutex // Guards the rest.
	addresses map[net.Conn]netip.Addr
	counts    map[netip.Addr]int
}

// track closes a new connection that passes a limit.
func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	address, counted := c.addresses[conn]
	switch {
	case state == http.StateNew:
		address = peerAddress(conn.RemoteAddr().String())
		if len(c.addresses) >= maxConnections || c.counts[address] >= maxConnectionsPerAddress {
			_ = conn.Close() // Nothing has been sent, so it cannot wait.
			return
		}
		c.addresses[conn] = address
		c.counts[address]++
	case counted && (state == http.StateClosed || state == http.StateHijacked):
		delete(c.addresses, conn)
		if c.counts[address]--; c.counts[address] == 0 {
			delete(c.counts, address)
		}
	}
}
