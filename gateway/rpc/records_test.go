package rpc_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"path/filepath"
	"slices"
	"testing"

	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/gateway/rpc/rpctest"
	"stowage.dev/stowage/gateway/wire"
	"stowage.dev/stowage/test/await"
)

func TestHeaders(t *testing.T) {
	_, _, address := start(t)
	c := dial(t, address)
	none := []uint32{0, 0}
	sys := []uint32{1, 28, 9, 0, 1000, 100, 2, 4, 5}
	for _, test := range []struct {
		name       string
		head, cred []uint32
		want       []uint32
	}{
		{"AUTH_SYS", []uint32{2, 7, 2, 7}, sys, []uint32{0, 0, 0, 0, 1000, 100, 4, 5}},
		{"AUTH_NONE", []uint32{2, 7, 2, 7}, none, []uint32{0, 0, 0, 0, 65534, 65534}},
		{"unknown program", []uint32{2, 8, 2, 0}, none, []uint32{0, 0, 0, 1}},
		{"unknown version", []uint32{2, 7, 3, 0}, none, []uint32{0, 0, 0, 2, 2, 4}},
		{"unknown procedure", []uint32{2, 7, 2, 99}, none, []uint32{0, 0, 0, 3}},
		{"RPC version 3", []uint32{3, 7, 2, 0}, none, []uint32{1, 0, 2, 2}},
		{"RPCSEC_GSS", []uint32{2, 7, 2, 0}, []uint32{6, 0}, []uint32{1, 1, 1}},
		{"short AUTH_SYS", []uint32{2, 7, 2, 0}, []uint32{1, 4, 0}, []uint32{1, 1, 1}},
		{
			"17 groups", []uint32{2, 7, 2, 0}, append([]uint32{1, 88, 0, 0, 0, 0, 17}, make([]uint32, 17)...),
			[]uint32{1, 1, 1},
		},
	} {
		c.SendRaw(rpctest.Fragment(words(slices.Concat([]uint32{5, 0}, test.head, test.cred, none)...), true))
		if got, want := c.Record(), words(append([]uint32{5, 1}, test.want...)...); !bytes.Equal(got, want) {
			t.Errorf("%s: got %x, want %x", test.name, got, want)
		}
	}
}

// Calls of all sizes, fragmented and cut at random, must come back complete on every path.
func TestPipelinedCallsKeepTheirBytes(t *testing.T) {
	_, _, address := start(t)
	c := dial(t, address)
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	sent := map[uint32][]byte{}
	var stream []byte
	for range 600 {
		limit := []int{16, 1 << 10, 1 << 10, 12 << 10}[random.IntN(4)]
		if random.IntN(100) == 0 {
			limit = 1 << 18
		}
		args := make([]byte, 4*random.IntN(limit+1))
		_, _ = source.Read(args)
		message := c.Message(procedure(random.Uint32N(4)), args)
		sent[c.XID] = args
		for random.IntN(8) == 0 {
			cut := random.IntN(len(message) + 1)
			stream = append(stream, rpctest.Fragment(message[:cut], false)...)
			message = message[cut:]
		}
		stream = append(stream, rpctest.Fragment(message, true)...)
	}
	go func() {
		for len(stream) > 0 {
			n, err := c.Write(stream[:min(len(stream), 1+random.IntN(1<<random.IntN(19)))])
			if stream = stream[n:]; err != nil {
				return
			}
		}
	}()
	for len(sent) > 0 {
		xid, results := c.Receive()
		if want, ok := sent[xid]; !ok || !bytes.Equal(results.Rest(), want) {
			t.Fatalf("call %d came back changed, or twice", xid)
		}
		delete(sent, xid)
	}
}

func brokenStreams() map[string][]byte {
	return map[string][]byte{
		"2 GiB":             words(0xffffffff),
		"just too large":    words(1<<31 | (rpc.MaxRecordBytes + 1)),
		"empty":             words(1 << 31),
		"endless fragments": make([]byte, 4*5000),
		"fragments add up":  append(rpctest.Fragment(make([]byte, 64), false), words(rpc.MaxRecordBytes)...),
		"short header":      rpctest.Fragment(words(1, 0, 2, 7), true),
		"huge credential":   rpctest.Fragment(words(1, 0, 2, 7, 2, 0, 1, 0xfffffff0), true),
		"no kind":           rpctest.Fragment(words(1, 2, 2, 7, 2, 0, 0, 0, 0, 0), true),
		"HTTP":              []byte("GET / HTTP/1.1\r\n\r\n"),
	}
}

func TestABrokenRecordEndsItsConnectionAlone(t *testing.T) {
	_, _, address := start(t)
	bystander := dial(t, address)
	for name, stream := range brokenStreams() {
		t.Run(name, func(t *testing.T) {
			c := dial(t, address)
			c.SendRaw(stream)
			requireClosed(t, c)
		})
		bystander.Call(echoInline, nil)
	}
}

func FuzzRecords(f *testing.F) {
	for _, stream := range brokenStreams() {
		f.Add(stream)
	}
	for proc := range uint32(4) {
		call := words(1, 0, 2, 7, 2, proc, 1, 20, 0, 0, 0, 0, 0, 0, 0, 42)
		f.Add(slices.Concat(rpctest.Fragment(call[:9], false), rpctest.Fragment(call[9:], true),
			rpctest.Fragment(call, true)))
	}
	f.Add(rpctest.Fragment(words(1, 1, 0, 0, 0, 0), true))

	p, server, _ := start(f)
	done := f.Context().Done()
	close(p.gate)
	go func() {
		for {
			select {
			case <-p.conns:
			case <-done:
				return
			}
		}
	}()
	listener, err := net.Listen("unix", filepath.Join(f.TempDir(), "s")) // TCP would run out of ports.
	if err != nil {
		f.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()

	f.Fuzz(func(t *testing.T, stream []byte) {
		closed := p.closed.Load()
		conn, err := net.DialUnix("unix", nil, listener.Addr().(*net.UnixAddr))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		go func() {
			_, _ = conn.Write(stream)
			_ = conn.CloseWrite()
		}()
		_, _ = io.Copy(io.Discard, conn)
		await.Until(t, "the connection has ended, with all its buffers", func() bool {
			return p.closed.Load() == closed+1 && wire.Loans() == 0
		})
	})
}

func TestXDR(t *testing.T) {
	var w rpc.Writer
	w.Fixed(bytes.Repeat([]byte{0xff}, 64))
	w.Truncate(0) // Padding must not show what was there before.
	w.String("a")
	w.EndOpaque(copy(w.BeginOpaque(16), "bc"))
	w.Opaque([]byte("def"))
	w.Uint64(1<<32 | 2)
	w.SetUint32(w.Placeholder(), 1)
	want := words(1, 'a'<<24, 2, 'b'<<24|'c'<<16, 3, 'd'<<24|'e'<<16|'f'<<8, 1, 2, 1)
	if !bytes.Equal(w.Bytes(), want) {
		t.Fatalf("wrote %x, want %x", w.Bytes(), want)
	}
	for size := range len(want) + 1 {
		r := rpc.NewReader(want[:size])
		same := string(r.Opaque(1))+string(r.Opaque(2))+string(r.Opaque(3)) == "abcdef" && r.Uint64() == 1<<32|2 &&
			r.Bool()
		if whole := size == len(want); same != whole || (r.Err() == nil) != whole {
			t.Errorf("%d bytes read as the same: %v, with %v", size, same, r.Err())
		}
	}
	for name, read := range map[string]func(*rpc.Reader){
		"a boolean of 2":            func(r *rpc.Reader) { r.Bool() },
		"opaque above its limit":    func(r *rpc.Reader) { r.Opaque(1) },
		"more items than the input": func(r *rpc.Reader) { r.Count(100) },
	} {
		r := rpc.NewReader(words(2, 0))
		if read(&r); r.Err() == nil {
			t.Errorf("%s passed", name)
		}
	}
}
