package rest

import (
	"log/slog"
	"net"
	"net/http"
	"testing"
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
