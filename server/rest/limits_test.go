package rest

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"
)

type fakeConn struct {
	net.Conn
	from   net.TCPAddr
	closed bool
}

func (c *fakeConn) RemoteAddr() net.Addr { return &c.from }
func (c *fakeConn) Close() error         { c.closed = true; return nil }

func TestOneAddressCannotTakeAllConnections(t *testing.T) {
	track := NewServer(nil, slog.New(slog.DiscardHandler)).ConnState
	connect := func(host byte) *fakeConn {
		conn := &fakeConn{from: net.TCPAddr{IP: net.IPv4(192, 0, 2, host), Port: 1}}
		if track(conn, http.StateNew); conn.closed {
			track(conn, http.StateClosed)
		}
		return conn
	}
	var open []*fakeConn
	for host := range byte(maxConnections/maxConnectionsPerAddress + 1) {
		for range maxConnectionsPerAddress + 2 {
			if conn := connect(host); !conn.closed {
				open = append(open, conn)
			}
		}
		if want := min(maxConnections, int(host+1)*maxConnectionsPerAddress); len(open) != want {
			t.Fatalf("after address %d, %d are open, want %d", host, len(open), want)
		}
	}
	track(open[0], http.StateClosed)
	if connect(0).closed {
		t.Error("a connection that ended kept its place")
	}
}

// pipes is a listener in memory, so that a test's clock can run ahead.
type pipes chan net.Conn

func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p pipes) Close() error { close(p); return nil }
func (pipes) Addr() net.Addr { return &net.TCPAddr{} }

func TestSlowAndSilentPeersAreDropped(t *testing.T) {
	const head = "POST /api/v1/volumes HTTP/1.1\r\nHost: a\r\n"
	routes := New(Config{Logger: slog.New(slog.DiscardHandler)})
	for sent, want := range map[string]time.Duration{
		"":   headerTimeout,
		head: headerTimeout,
		"POST /healthz HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{": readTimeout,
		"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n":                        idleTimeout,
	} {
		synctest.Test(t, func(t *testing.T) {
			server, port := NewServer(routes, slog.New(slog.DiscardHandler)), make(pipes)
			defer server.Close()
			go func() { _ = server.Serve(port) }()
			peer, conn := net.Pipe()
			port <- conn
			start := time.Now()
			go func() { _, _ = io.WriteString(peer, sent) }()
			if _, err := io.ReadAll(peer); err != nil || time.Since(start) != want {
				t.Errorf("after %q it was dropped in %s, want %s: %v", sent, time.Since(start), want, err)
			}
		})
	}
}

// call sends one request to a handler, whose reply nobody reads.
func call(t *testing.T, handle http.HandlerFunc) *http.Server {
	server, port := NewServer(handle, slog.New(slog.DiscardHandler)), make(pipes)
	t.Cleanup(func() { _ = server.Close() })
	go func() { _ = server.Serve(port) }()
	peer, conn := net.Pipe()
	port <- conn
	_, _ = io.WriteString(peer, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	return server
}

func TestAClientThatStopsReadingIsDropped(t *testing.T) {
	for isDownload, want := range map[bool]time.Duration{false: stallTimeout, true: transferStallTimeout} {
		synctest.Test(t, func(t *testing.T) {
			failed, start := make(chan error), time.Now()
			call(t, func(w http.ResponseWriter, _ *http.Request) {
				if isDownload {
					AllowLongReply(w)
				}
				_, err := w.Write(make([]byte, 1<<20))
				failed <- err
			})
			if err := <-failed; err == nil || time.Since(start) != want {
				t.Errorf("the write ended after %s with %v", time.Since(start), err)
			}
		})
	}
}

func TestAWaitEndsWhenTheServerShutsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended, start := make(chan time.Duration, 1), time.Now()
		server := call(t, func(_ http.ResponseWriter, r *http.Request) {
			ctx, cancel := untilShutdown(r.Context(), time.Minute)
			defer cancel()
			<-ctx.Done()
			ended <- time.Since(start)
		})
		time.Sleep(time.Second)
		_ = server.Shutdown(t.Context())
		if waited := <-ended; waited != time.Second {
			t.Errorf("it waited for %s", waited)
		}
	})
}

func TestADrainingApplianceIsAliveButNotReady(t *testing.T) {
	routes := New(Config{Ready: func() error { return errors.New("stopping") }})
	for path, want := range map[string]int{"/healthz": http.StatusOK, "/readyz": http.StatusServiceUnavailable} {
		recorder := httptest.NewRecorder()
		if routes.ServeHTTP(recorder, httptest.NewRequest(http.MethodGet, path, nil)); recorder.Code != want {
			t.Errorf("%s answers %d, want %d", path, recorder.Code, want)
		}
	}
}
