package portmap

import (
	"log/slog"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/gateway/rpc/rpctest"
)

const nfs, mount, status = 100003, 100005, 100024

func register(server *rpc.Server) {
	Register(server, netip.MustParseAddrPort("[::]:111"), []Mapping{
		{Program: nfs, Version: 3, Address: netip.MustParseAddrPort("[::]:2049")},
		{Program: mount, Version: 3, Address: netip.MustParseAddrPort("192.0.2.1:2050")},
	})
}

func words(values ...uint32) []byte {
	var w rpc.Writer
	for _, value := range values {
		w.Uint32(value)
	}
	return w.Bytes()
}

func procedure(version, proc uint32) rpc.Procedure {
	return rpc.Procedure{Program: program, Version: version, Proc: proc}
}

func TestLookups(t *testing.T) {
	_, address := rpctest.Start(t, register)
	c := rpctest.Dial(t, "127.0.0.1", address)
	for args, want := range map[[3]uint32]uint32{
		{nfs, 3, unix.IPPROTO_TCP}: 2049, {nfs, 2, unix.IPPROTO_TCP}: 2049, {mount, 3, unix.IPPROTO_TCP}: 2050,
		{nfs, 3, unix.IPPROTO_UDP}: 0, {status, 1, unix.IPPROTO_TCP}: 0, {program, 2, unix.IPPROTO_UDP}: 111,
	} {
		if got := c.Call(procedure(2, procGet), words(args[0], args[1], args[2], 0)).Uint32(); got != want {
			t.Errorf("GETPORT of %v gave %d, want %d", args, got, want)
		}
	}
	for args, want := range map[[3]uint32]string{
		{procGet, nfs, 3}: "127.0.0.1.8.1", {procGet, mount, 1}: "192.0.2.1.8.2", {procGet, status, 1}: "",
		{procGetVersAddr, nfs, 3}: "127.0.0.1.8.1", {procGetVersAddr, nfs, 2}: "",
	} {
		if got := c.Call(procedure(4, args[0]), words(args[1], args[2], 0, 0, 0)).Opaque(64); string(got) != want {
			t.Errorf("%v gave the address %q, want %q", args, got, want)
		}
	}
}

func TestNothingIsRegisteredOrForwarded(t *testing.T) {
	_, address := rpctest.Start(t, register)
	c := rpctest.Dial(t, "127.0.0.1", address)
	if c.Call(procedure(2, procSet), words(status, 1, unix.IPPROTO_TCP, 999)).Bool() ||
		c.Call(procedure(2, procUnset), words(nfs, 3, 0, 0)).Bool() {
		t.Error("a client changed the table")
	}
	const callIt, indirect = 5, 10
	for _, forward := range []rpc.Procedure{procedure(2, callIt), procedure(4, callIt), procedure(4, indirect)} {
		if _, err := rpc.Exchange(c, forward, words(program, 2, procNull, 0)); err == nil {
			t.Errorf("%v was accepted", forward)
		}
	}
}

// overUDP returns a function that sends a datagram to the portmapper, followed by a NULL call, and returns the reply to
// the first, or nil.
func overUDP(t testing.TB) func(message []byte) []byte {
	socket, err := rpc.ListenUDP(t.Context(), new(net.ListenConfig), "127.0.0.2:0")
	if err != nil {
		t.Fatal(err)
	}
	server := rpc.NewServer(slog.New(slog.DiscardHandler))
	register(server)
	go func() { _ = server.ServeDatagrams(socket) }()
	client, err := net.Dial("udp", socket.LocalAddr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close(); client.Close() })
	const lastXID = 0x6c617374
	return func(message []byte) (reply []byte) {
		_ = client.SetDeadline(time.Now().Add(time.Minute))
		_, _ = client.Write(message)
		_, _ = client.Write(datagram(lastXID, procedure(2, procNull), nil))
		for {
			buffer := make([]byte, 4096)
			size, err := client.Read(buffer)
			if err != nil {
				panic(err) // A fuzz target can't call the methods of t.
			}
			if xid, _, _ := rpc.ReadReply(buffer[:size]); xid == lastXID {
				return reply
			}
			reply = buffer[:size]
		}
	}
}

func datagram(xid uint32, procedure rpc.Procedure, args []byte) []byte {
	var w rpc.Writer
	rpc.WriteCall(&w, xid, procedure, &rpc.Cred{})
	w.Fixed(args)
	return w.Bytes()
}

func TestUDPAnswersForUDPAndListsNothing(t *testing.T) {
	exchange := overUDP(t)
	for number, want := range map[uint32]string{program: "127.0.0.2.0.111", nfs: ""} {
		_, results, err := rpc.ReadReply(exchange(datagram(1, procedure(4, procGet), words(number, 3, 0, 0, 0))))
		if got := string(results.Opaque(64)); err != nil || got != want {
			t.Errorf("program %d is at %q (%v), want %q", number, got, err, want)
		}
	}
	if _, _, err := rpc.ReadReply(exchange(datagram(1, procedure(4, procDump), nil))); err == nil {
		t.Error("a small DUMP call got the whole table")
	}
}

func FuzzDatagram(f *testing.F) {
	for proc := range uint32(13) {
		f.Add(datagram(1, procedure(2+proc%3, proc), words(nfs, 3, unix.IPPROTO_TCP, 0, 0)))
	}
	exchange := overUDP(f)
	f.Fuzz(func(t *testing.T, message []byte) {
		if reply := exchange(message); len(reply) > 2*len(message) {
			t.Fatalf("%d bytes were answered with %d", len(message), len(reply))
		}
	})
}
