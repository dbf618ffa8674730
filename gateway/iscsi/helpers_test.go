package iscsi

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"log/slog"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/access/accesstest"
	"stowage.dev/stowage/gateway/scsi"
	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/store/writecache"
	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/initiator"
)

const (
	block     = initiator.BlockBytes
	diskBytes = 32 << 20
	timeout   = time.Minute
)

// target is a server on loopback with one volume.
type target struct {
	*Server
	t       testing.TB
	store   *accesstest.Store
	volume  *accesstest.Volume
	address string
}

// newTarget serves a writethrough disk. Each of the edits can change the server before it starts.
func newTarget(t testing.TB, edits ...func(*Server)) *target {
	t.Helper()
	g := &target{t: t, store: accesstest.New(t)}
	g.volume = g.store.AddDisk("db", func(e *access.Export) { e.SizeBytes = diskBytes })
	g.Server = NewServer(Options{Table: g.store.Table, Logger: slog.New(slog.DiscardHandler)})
	g.limits.login, g.limits.ping = timeout, timeout
	for _, edit := range edits {
		edit(g.Server)
	}
	g.address = g.listen("127.0.0.1:0")
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		if err := g.Shutdown(ctx); err != nil {
			t.Error(err)
		}
	})
	return g
}

// cache opens the disk until the test ends, and returns its write cache.
func (g *target) cache() *writecache.Cache {
	data, err := g.volume.Acquire()
	must(g.t, err)
	g.t.Cleanup(g.volume.Release)
	return data.Cache
}

// cacheWrites puts the disk in writeback mode and stores its dirty mark, so that the next write needs no flush.
func (g *target) cacheWrites() {
	cache := g.cache()
	must(g.t, cache.SetWriteback(true))
	session := cache.Login("iqn.2026-01.test:earlier", "1")
	session.Admit()
	session.Flushed()
	session.Logout()
}

func (g *target) listen(address string) string {
	listener, err := net.Listen("tcp", address)
	must(g.t, err)
	go func() {
		if err := g.Serve(listener); err != nil {
			g.t.Error(err)
		}
	}()
	return listener.Addr().String()
}

func (g *target) config() initiator.Config {
	return initiator.Config{Address: g.address, Target: targetName(g.volume.ID)}
}

func (g *target) login() *initiator.Session { return logIn(g.t, g.config()) }

func (g *target) loginWith(keys initiator.Keys) *initiator.Session {
	config := g.config()
	config.Keys = keys
	return logIn(g.t, config)
}

func (g *target) dial() *initiator.Conn {
	conn, err := initiator.Dial(g.address)
	must(g.t, err)
	g.t.Cleanup(func() { conn.Close() })
	return conn
}

// image returns bytes of the volume's file.
func (g *target) image(offset int64, length int) []byte {
	file, err := os.Open(g.volume.Path)
	must(g.t, err)
	defer file.Close()
	data := make([]byte, length)
	_, err = file.ReadAt(data, offset)
	must(g.t, err)
	return data
}

func (g *target) connectionCount() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.connections)
}

func logIn(t testing.TB, config initiator.Config) *initiator.Session {
	t.Helper()
	s, err := initiator.Login(config)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

type fataler interface {
	Helper()
	Fatalf(format string, arguments ...any)
}

func must(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func run(t fataler, s *initiator.Session, command initiator.Command) []byte {
	t.Helper()
	data, err := s.Run(command)
	must(t, err)
	return data
}

func wantStatus(t fataler, s *initiator.Session, command initiator.Command, want initiator.Status) {
	t.Helper()
	reply, err := s.Do(command)
	must(t, err)
	if reply.Status != want {
		t.Fatalf("% x gave %v, want %v", command.CDB, reply.Status, want)
	}
}

func wantBytes(t fataler, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		t.Fatalf("%s: the %d bytes differ from the %d expected", what, len(got), len(want))
	}
}

// next requires the next PDU to have this opcode.
func next(t fataler, s *initiator.Session, opcode byte) initiator.PDU {
	t.Helper()
	p, err := s.Next()
	must(t, err)
	if p.Opcode() != opcode {
		t.Fatalf("the target sent % x, want opcode %#x", p.Header, opcode)
	}
	return p
}

// requireNoResponse pings the target, and requires the NOP-In to be the next PDU. By then the target's reader has
// handled all earlier PDUs.
func requireNoResponse(t fataler, s *initiator.Session) {
	t.Helper()
	_, err := s.Exchange(s.Request(initiator.OpNOPOut|initiator.Immediate, initiator.Final, nil), initiator.OpNOPIn)
	must(t, err)
}

// wantClosed reads until the target closes the connection.
func wantClosed(t fataler, conn *initiator.Conn) {
	t.Helper()
	for {
		if _, err := conn.Receive(); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("the connection stays open")
		} else if err != nil {
			return
		}
	}
}

func pattern(seed byte, length int) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

var (
	statusGood    = initiator.Status{}
	testUnitReady = initiator.Command{CDB: make([]byte, 6)}
)

// withImmediateData returns a write as one PDU.
func withImmediateData(s *initiator.Session, command initiator.Command) initiator.PDU {
	p := s.CommandPDU(command)
	p.Data = command.Out
	return p
}

// slowDisk is a disk with nothing in its cache, so that all I/O goes to workers. Its before function is called at the
// start of each read, write and flush, and can make it fail.
type slowDisk struct {
	*disk.Disk
	before func(operation string) error
}

func slow(before func(operation string) error) func(*Server) {
	return func(s *Server) { s.device = func(d *disk.Disk) scsi.Device { return slowDisk{d, before} } }
}

func uncached(s *Server) { slow(func(string) error { return nil })(s) }

// paths holds a server option for each of the two I/O paths: on the reader, and on workers.
var paths = map[string]func(*Server){"reader": func(*Server) {}, "workers": uncached}

func (slowDisk) ReadCached([]byte, int64) bool          { return false }
func (slowDisk) TryWriteAt([]byte, int64) (bool, error) { return false, nil }

func (d slowDisk) ReadAt(p []byte, offset int64) (int, error) {
	if err := d.before("read"); err != nil {
		return 0, err
	}
	return d.Disk.ReadAt(p, offset)
}

func (d slowDisk) WriteAt(p []byte, offset int64) (int, error) {
	if err := d.before("write"); err != nil {
		return 0, err
	}
	return d.Disk.WriteAt(p, offset)
}

func (d slowDisk) Flush() error {
	if err := d.before("flush"); err != nil {
		return err
	}
	return d.Disk.Flush()
}

// gate blocks one kind of operation until it is opened.
type gate struct {
	waiting atomic.Int32
	open    func()
}

func newGatedTarget(t testing.TB, operation string, edits ...func(*Server)) (*target, *gate) {
	opened := make(chan struct{})
	gate := &gate{open: sync.OnceFunc(func() { close(opened) })}
	g := newTarget(t, append(edits, slow(func(this string) error {
		if this == operation {
			gate.waiting.Add(1)
			<-opened
		}
		return nil
	}))...)
	t.Cleanup(gate.open)
	return g, gate
}

func (g *gate) await(t fataler, count int32) {
	t.Helper()
	await.Until(t, "operations wait at the gate", func() bool { return g.waiting.Load() >= count })
}

// wantWaiting fails the test if something that must still be blocked finishes within a short time.
func wantWaiting[T any](t fataler, what string, finished <-chan T) {
	t.Helper()
	select {
	case <-finished:
		t.Fatalf("%s did not wait", what)
	case <-time.After(100 * time.Millisecond):
	}
}

func background[T any](work func() T) <-chan T {
	finished := make(chan T, 1)
	go func() { finished <- work() }()
	return finished
}

// TestMain makes the model test seeded and quick. The flags -rapid.seed and -rapid.checks override that.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "15")); err != nil {
		panic(err)
	}
	m.Run()
}
