package wire

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
	"time"
)

func TestRepliesFromPostLastArriveCompleteAndInOrder(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	peer, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer peer.Close()
	socket, err := listener.AcceptTCP()
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	_ = socket.SetWriteBuffer(64 << 10) // So that it takes only a part of a large reply.
	_ = peer.SetReadDeadline(time.Now().Add(time.Minute))

	account := new(Budget).Open(netip.IPv6Loopback())
	outbox, random, loans := NewOutbox(socket, account), rand.NewChaCha8([32]byte{}), Loans()
	for round, sizes := range [][]int{{100}, {1 << 20}, {1 << 20, 100, 1 << 20}, {100, 200}} {
		if round == 3 {
			_ = socket.SetWriteDeadline(start)
			outbox.deadlineFrom = -PeerTimeout // As after a long silence.
		}
		var want []byte
		for _, size := range sizes {
			reply := Get(size)
			_, _ = random.Read(reply.B)
			want = append(want, reply.B...)
			outbox.PostLast(reply)
		}
		got := make([]byte, len(want))
		if _, err := io.ReadFull(peer, got); err != nil || !bytes.Equal(got, want) {
			t.Fatalf("replies of %v bytes came changed, or not at all: %v", sizes, err)
		}
		if outbox.Drain(); account.held != 0 || Loans() != loans {
			t.Fatalf("replies of %v bytes left %d bytes charged, and %d buffers out", sizes, account.held,
				Loans()-loans)
		}
	}
}
