// Package rpctest runs an RPC server on loopback for a test, and calls it record by record.
package rpctest

import (
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"testing"
	"time"

	"stowage.dev/stowage/gateway/rpc"
)

const patience = time.Minute

// Start serves what register adds until the test ends, and returns the server and its address.
func Start(t testing.TB, register func(*rpc.Server)) (*rpc.Server, string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := rpc.NewServer(slog.New(slog.DiscardHandler))
	register(server)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := server.Shutdown(ctx); err != nil {
			t.Error(err)
		}
	})
	return server, listener.Addr().String()
}

// Client is one connection. Its methods end the test if the connection fails.
type Client struct {
	*net.TCPConn
	Cred rpc.Cred
	XID  uint32 // That of the last call.

	t testing.TB
}

// Dial connects from a loopback address, as root, until the test ends.
func Dial(t testing.TB, from, address string) *Client {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
	conn, err := dialer.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(patience))
	return &Client{TCPConn: conn.(*net.TCPConn), Cred: rpc.Cred{Flavor: rpc.AuthSys}, t: t}
}

// Fragment puts a record mark before data.
func Fragment(data []byte, last bool) []byte {
	mark := uint32(len(data))
	if last {
		mark |= 1 << 31
	}
	return append(binary.BigEndian.AppendUint32(nil, mark), data...)
}

// Message encodes the next call, without a record mark.
func (c *Client) Message(procedure rpc.Procedure, args []byte) []byte {
	c.XID++
	var w rpc.Writer
	rpc.WriteCall(&w, c.XID, procedure, &c.Cred)
	w.Fixed(args)
	return w.Bytes()
}

// SendRaw sends bytes as they are.
func (c *Client) SendRaw(data []byte) {
	c.t.Helper()
	if _, err := c.Write(data); err != nil {
		c.t.Fatal(err)
	}
}

// Send sends a call, and does not wait for its reply.
func (c *Client) Send(procedure rpc.Procedure, args []byte) {
	c.t.Helper()
	c.SendRaw(Fragment(c.Message(procedure, args), true))
}

// Record returns the next record.
func (c *Client) Record() []byte {
	c.t.Helper()
	var mark [4]byte
	if _, err := io.ReadFull(c, mark[:]); err != nil {
		c.t.Fatal(err)
	}
	record := make([]byte, binary.BigEndian.Uint32(mark[:])&^(1<<31))
	if _, err := io.ReadFull(c, record); err != nil {
		c.t.Fatal(err)
	}
	return record
}

// Receive returns the next reply, which must be an accepted one.
func (c *Client) Receive() (xid uint32, results *rpc.Reader) {
	c.t.Helper()
	xid, r, err := rpc.ReadReply(c.Record())
	if err != nil {
		c.t.Fatal(err)
	}
	return xid, &r
}

// Call sends a call, whose reply must be the next.
func (c *Client) Call(procedure rpc.Procedure, args []byte) *rpc.Reader {
	c.t.Helper()
	c.Send(procedure, args)
	xid, results := c.Receive()
	if xid != c.XID {
		c.t.Fatalf("the reply to call %d came where that to %d was due", xid, c.XID)
	}
	return results
}
