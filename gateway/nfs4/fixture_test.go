package nfs4

import (
	"context"
	"errors"
	"log/slog"
	"math"
	"net"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/access/accesstest"
	"stowage.dev/stowage/gateway/idmap"
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/test/nfsclient"
)

const (
	lease    = 10 * time.Second
	toTheEnd = math.MaxUint64
)

// fixture is a server on loopback with one volume, "data". Its clock moves only when told to.
type fixture struct {
	*accesstest.Store
	t       testing.TB
	data    *accesstest.Volume
	dir     string
	server  *Server
	rpc     *rpc.Server
	address string
	faults  chan error
	users   *idmap.Resolver // Takes effect at the next start.
}

func newFixture(t testing.TB) *fixture {
	f := &fixture{Store: accesstest.New(t), t: t, dir: filepath.Join(t.TempDir(), "nfs4"), faults: make(chan error, 16)}
	f.data = f.AddTree("data")
	f.start()
	t.Cleanup(f.stop)
	return f
}

func parallel(t *testing.T) *fixture {
	t.Parallel()
	return newFixture(t)
}

func (f *fixture) config() Config {
	return Config{
		Table: f.Table, StateDir: f.dir, Lease: lease, Users: f.users, Log: slog.New(slog.DiscardHandler),
		OnFault: func(err error) { f.faults <- err },
	}
}

func (f *fixture) start() {
	f.server = must(newServer(f.config()))
	f.server.records.timeout = time.Minute // A busy machine must not look like a frozen one.
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	f.rpc, f.address = rpc.NewServer(f.config().Log), listener.Addr().String()
	f.rpc.Register(Program, Version, f.server)
	go func(server *rpc.Server) { _ = server.Serve(listener) }(f.rpc)
}

func (f *fixture) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	f.ok(errors.Join(f.rpc.Shutdown(ctx), f.server.Close()))
}

// restart leaves the state directory as a crash would: Close writes nothing.
func (f *fixture) restart() {
	f.stop()
	f.start()
}

// pass lets time go by, in which the live clients renew their leases.
func (f *fixture) pass(span time.Duration, live ...*client4) {
	for ; span > 0; span -= lease / 2 {
		f.advance(min(span, lease/2))
		for _, c := range live {
			must(c.Do())
		}
	}
}

// advance moves the clock in one step, and waits for what follows from that.
func (f *fixture) advance(step time.Duration) {
	f.server.advance(step)
	f.server.background.Wait()
	f.used() // Its lock orders the wait before later background work, which the race detector can't see of a socket.
}

func (f *fixture) limit(what resource, limit int) {
	f.server.mu.Lock()
	defer f.server.mu.Unlock()
	f.server.quota.limit[what] = limit
}

func (f *fixture) used() usage {
	f.server.mu.Lock()
	defer f.server.mu.Unlock()
	return f.server.quota.total
}

func (f *fixture) connections() []access.Connection {
	return must(f.Table.Connections(context.Background()))
}

// client4 is a client that knows the root of "data".
type client4 struct {
	*nfsclient.Client
	root nfsclient.Handle
}

func host(number byte) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, number}), 0)
}

// dial connects from 127.0.0.number.
func (f *fixture) dial(number byte, owner string) *client4 {
	c := must(nfsclient.Dial(nfsclient.Options{Address: f.address, From: host(number), Owner: owner}))
	f.t.Cleanup(c.Disconnect)
	return &client4{Client: c}
}

// comeBack starts a session, and may still reclaim.
func (f *fixture) comeBack(number byte) *client4 {
	f.t.Helper()
	c := f.dial(number, "node")
	f.ok(c.Start())
	c.root = must(c.Lookup(nil, "data"))
	return c
}

// mount connects host number. All hosts give the same name, as cloned machines do.
func (f *fixture) mount(number byte) *client4 {
	f.t.Helper()
	c := f.comeBack(number)
	f.ok(c.ReclaimComplete())
	return c
}

func (c *client4) create(name string) nfsclient.File { return must(c.Create(c.root, name)) }

func (c *client4) lockAll(file nfsclient.File) (nfsclient.File, error) {
	return c.Lock(file, nfsclient.Locking{Owner: "process", Type: nfs.WRITE_LT, Length: toTheEnd})
}

func (c *client4) reclaim(file nfsclient.File) (nfsclient.File, error) {
	return c.Open(file.Handle, nfsclient.Opening{Access: nfsclient.Both, Reclaim: true})
}

func (c *client4) testState(file nfsclient.File) nfs.Nfsstat4 {
	results := must(c.Do(&nfs.NfsArgop4_OP_TEST_STATEID{
		OptestStateid: nfs.TestStateid4args{TsStateids: []nfs.Stateid4{file.State}},
	}))
	return nfsclient.Last[*nfs.NfsResop4_OP_TEST_STATEID](
		results).OptestStateid.(*nfs.TestStateid4res_NFS4_OK).TsrResok4.TsrStatusCodes[0]
}

func (c *client4) freeState(file nfsclient.File) error {
	return only(c.Do(&nfs.NfsArgop4_OP_FREE_STATEID{OpfreeStateid: nfs.FreeStateid4args{FsaStateid: file.State}}))
}

// must is for a step that a test builds on. The panic's trace names the line.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func only[T any](_ T, err error) error { return err }

func (f *fixture) ok(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) want(want nfs.Nfsstat4, err error) {
	f.t.Helper()
	if !errors.Is(err, nfsclient.Status(want)) {
		f.t.Fatalf("got %v, want %v", err, nfsclient.Status(want))
	}
}

func equal[T comparable](f *fixture, what string, got, want T) {
	f.t.Helper()
	if got != want {
		f.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (f *fixture) eventually(what string, holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("waited in vain until %s", what)
		}
	}
}

// grant admits just these hosts.
func grant(rights access.Rights, numbers ...byte) func(*access.Export) {
	return func(e *access.Export) {
		e.Grants = nil
		for _, number := range numbers {
			e.Grants = append(e.Grants, access.Grant{
				Network: netip.PrefixFrom(host(number).Addr(), 32), Rights: rights,
			})
		}
	}
}

var anyPort = access.Rights{AnyPort: true}
