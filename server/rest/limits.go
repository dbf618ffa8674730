package rest

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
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
	stallTimeout  = 15 * time.Second // For each part of a reply.
	// transferStallTimeout is stallTimeout for an upload or a download, whose client may be a slow program in a pipe.
	transferStallTimeout = 5 * time.Minute
	idleTimeout          = 2 * time.Minute

	maxConnections           = 4_096
	maxConnectionsPerAddress = 512
)

// NewServer returns an HTTP server with timeouts and connection limits, so that slow, silent or numerous peers cannot
// exhaust it.
func NewServer(handler http.Handler, logger *slog.Logger) *http.Server {
	open := &connections{addresses: map[net.Conn]netip.Addr{}, counts: map[netip.Addr]int{}}
	serving, stop := context.WithCancel(context.Background())
	base := context.WithValue(context.Background(), servingKey{}, serving)
	server := &http.Server{
		Handler: dropStalledReaders(handler), ConnState: open.track, MaxHeaderBytes: maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout, ReadTimeout: readTimeout, WriteTimeout: writeTimeout,
		IdleTimeout: idleTimeout, BaseContext: func(net.Listener) context.Context { return base },
		// Log at debug level, since anyone can cause these lines, for example with a failed handshake.
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
	}
	server.RegisterOnShutdown(stop)
	return server
}

// servingKey is the key of a context that ends when the server of a call begins to shut down.
type servingKey struct{}

// untilShutdown returns the context for a wait that must not delay the server's shutdown.
func untilShutdown(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	if serving, ok := ctx.Value(servingKey{}).(context.Context); ok {
		stop := context.AfterFunc(serving, cancel)
		context.AfterFunc(ctx, func() { stop() })
	}
	return ctx, cancel
}

// dropStalledReaders ends a reply that its client has stopped reading, and so frees the memory that it holds.
func dropStalledReaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(&deadlineWriter{w, time.Now().Add(writeTimeout), stallTimeout}, r)
	})
}

type deadlineWriter struct {
	http.ResponseWriter
	end   time.Time     // Of the whole reply.
	stall time.Duration // For each part of it.
}

func (w *deadlineWriter) Write(data []byte) (written int, err error) {
	const partBytes = 64 << 10
	for part := range slices.Chunk(data, partBytes) {
		deadline := time.Now().Add(min(w.stall, time.Until(w.end)))
		_ = http.NewResponseController(w.ResponseWriter).SetWriteDeadline(deadline) // Then Write fails too.
		n, err := w.ResponseWriter.Write(part)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// Unwrap serves [http.ResponseController].
func (w *deadlineWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

type connections struct {
	mu        sync.Mutex // Guards the rest.
	addresses map[net.Conn]netip.Addr
	counts    map[netip.Addr]int
}

// track counts connections, and closes a new one that exceeds a limit.
func (c *connections) track(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	address, counted := c.addresses[conn]
	switch {
	case state == http.StateNew:
		address = peerAddress(conn.RemoteAddr().String())
		if len(c.addresses) >= maxConnections || c.counts[address] >= maxConnectionsPerAddress {
			_ = conn.Close() // Nothing has been sent, so Close does not block.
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
