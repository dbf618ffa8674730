package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/gateway/rpc/rpctest"
	"stowage.dev/stowage/test/initiator"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/rig"
)

// memoryCapBytes is the appliance's RLIMIT_DATA, past which it dies. The peers ask for many times as much.
const memoryCapBytes = 768 << 20

// badPeers connects from an address of its own, and keeps its connections open until the test ends.
type badPeers struct {
	t    *testing.T
	a    *rig.Appliance
	from string
}

// dial sends what it can of data. The server may hang up at any time.
func (p badPeers) dial(port string, data []byte) net.Conn {
	p.t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(p.from)}, Timeout: rig.Patience, KeepAlive: -1}
	conn, err := dialer.Dial("tcp", p.a.Host+":"+port)
	noError(p.t, "connecting", err)
	p.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(rig.Patience))
	_, _ = conn.Write(data)
	return conn
}

// post begins a request to the API, whose body it never finishes.
func (p badPeers) post(header string, bodyBytes, sentBytes int) net.Conn {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(p.a.CA))
	conn := tls.Client(p.dial("8460", nil), &tls.Config{RootCAs: roots, ServerName: p.a.Host})
	_, _ = fmt.Fprintf(conn, "POST /api/v1/volumes HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n"+
		"Content-Type: application/json\r\n"+
		"Connection: close\r\nX-Filler: %s\r\nContent-Length: %d\r\n\r\n%s", p.a.Host, p.a.Token, header, bodyBytes,
		strings.Repeat(" ", sentBytes))
	return conn
}

// requireEnd requires the server to hang up, and returns what it sent before.
func (p badPeers) requireEnd(what string, conn net.Conn) string {
	p.t.Helper()
	reply, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		p.t.Fatalf("%s was never cut off", what)
	}
	return string(reply)
}

func loginClaiming(dataBytes uint32) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{initiator.OpLogin | initiator.Immediate, 0, 0, 0}, dataBytes),
		make([]byte, 40)...)
}

func recordClaiming(bytes uint32) []byte {
	return append(binary.BigEndian.AppendUint32(nil, 1<<31|bytes), make([]byte, 1000)...)
}

func (p badPeers) sendTooMuch() {
	for range 50 {
		p.requireEnd("a PDU of 16 MiB", p.dial("3260", loginClaiming(1<<24-1)))
		p.requireEnd("a record of 2 GiB", p.dial("2049", recordClaiming(1<<31-1)))
	}
	if reply := p.requireEnd("a body of 1 TiB", p.post("", 1<<40, 1<<20+1)); !strings.HasPrefix(reply, "HTTP/1.1 413") {
		p.t.Errorf("a body of 1 TiB was answered with %.200q", reply)
	}
	reply := p.requireEnd("a header of 64 KiB", p.post(strings.Repeat("x", 64<<10), 0, 0))
	if !strings.HasPrefix(reply, "HTTP/1.1 431") {
		p.t.Errorf("a header of 64 KiB was answered with %.200q", reply)
	}
}

// stall opens more connections than each port admits. Half say nothing, and half stop in mid-request.
func (p badPeers) stall() {
	for range 1200 {
		p.dial("3260", nil)
		p.dial("3260", loginClaiming(8<<10))
		p.dial("2049", nil)
		p.dial("2049", recordClaiming(1<<20))
	}
	for range 300 {
		p.post("", 1<<20, 100)
	}
	for range 300 {
		p.dial("8460", nil)
	}
}

// readNothing has granted clients ask for 6 GiB, and take none of it.
func (p badPeers) readNothing(u *poolUser) {
	big, err := u.v3.Create(u.root, "big")
	noError(p.t, "creating a file", err)
	noError(p.t, "growing it", u.v3.Truncate(big, 1<<20))
	var read rpc.Writer
	read.Opaque(big)
	read.Uint64(0)
	read.Uint32(1 << 20)
	for range 16 {
		session, err := initiator.Login(initiator.Config{Address: p.a.Host + ":3260", Target: u.disk.ISCSI.Target})
		noError(p.t, "logging in", err)
		p.t.Cleanup(func() { _ = session.Close() })
		for range 16 {
			noError(p.t, "asking for 16 MiB",
				session.Send(session.CommandPDU(initiator.Read(0, 16<<20/initiator.BlockBytes))))
		}
		caller := rpctest.Dial(p.t, p.from, p.a.Host+":2049")
		for range 128 {
			caller.Send(rpc.Procedure{Program: 100003, Version: 3, Proc: 6}, read.Bytes())
		}
	}
}

func TestBadPeersCannotUseUpACappedServer(t *testing.T) {
	t.Parallel()
	need.Program(t, "prlimit")
	// Each thread's stack counts against the cap at its full size.
	a := rig.Start(t, rig.Options{
		Wrapper: []string{"prlimit", fmt.Sprint("--data=", memoryCapBytes), "--stack=524288"},
	})
	good, peers := newPoolUser(t, a, "default"), badPeers{t, a, rig.NewAddress(t)}
	for i, pester := range []func(){peers.sendTooMuch, func() { peers.readNothing(good) }, peers.stall} {
		noError(t, "connecting", good.connect())
		pester()
		_, err := good.v3.Write(good.file3, 0, make([]byte, 1<<20), true)
		noError(t, "a large write on an old connection", err)
		noError(t, "connecting anew", good.connect())
		good.requireWorks('b' + byte(i))
		a.CLI("snapshot", "create", fmt.Sprint(good.disk.Name, "@s", i))
	}
	t.Log(rig.Run(t, "grep", "-E", "VmHWM|VmData|Threads", fmt.Sprintf("/proc/%d/status", a.PID())))
}
