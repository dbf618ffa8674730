package nfs4

import (
	"encoding/binary"
	"io"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"testing"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/gateway/wire"
	"stowage.dev/stowage/test/nfsclient"
)

// repeater returns a function that sends one operation on a file again and again, and allocates nothing itself.
func (f *fixture) repeater(c *client4, file nfsclient.File, op nfsclient.Op) func() {
	socket := must(net.Dial("tcp", f.address))
	f.t.Cleanup(func() { _ = socket.Close() })
	var w rpc.Writer
	mark := w.Placeholder()
	rpc.WriteCall(&w, 1, rpc.Procedure{Program: Program, Version: Version, Proc: procCompound}, &rpc.Cred{
		Flavor: rpc.AuthSys,
	})
	sequenceAt := w.Len() + 16 + sessionIDSize
	w.Fixed(nfsclient.Encode(&nfs.Compound4args{Minorversion: 2, Argarray: []nfsclient.Op{
		&nfs.NfsArgop4_OP_SEQUENCE{Opsequence: nfs.Sequence4args{SaSessionid: c.Session}}, file.Handle.Put(), op,
	}}))
	w.SetUint32(mark, 1<<31|uint32(w.Len()-4))
	reply := make([]byte, rpc.MaxRecordBytes)
	return func() {
		c.Sequence++
		w.SetUint32(sequenceAt, c.Sequence)
		must(socket.Write(w.Bytes()))
		must(io.ReadFull(socket, reply[:4]))
		must(io.ReadFull(socket, reply[:binary.BigEndian.Uint32(reply)&^(1<<31)]))
		if result := binary.BigEndian.Uint32(reply[rpc.ReplyHeaderBytes:]); result != 0 {
			f.t.Fatalf("status %d", result)
		}
	}
}

func TestASteadyReadOrWriteAllocatesNothing(t *testing.T) {
	allowed := 0.0
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{
		Key: "-race", Value: "true",
	}) {
		allowed = 3 // The race detector makes pools drop a quarter of what they are given.
	}
	f := newFixture(t)
	c := f.mount(1)
	file := c.create("file")
	f.ok(c.Truncate(file, 4<<20))
	for name, op := range map[string]nfsclient.Op{
		"a small read": &nfs.NfsArgop4_OP_READ{Opread: nfs.Read4args{Stateid: file.State, Count: 4096}},
		"a large read": &nfs.NfsArgop4_OP_READ{Opread: nfs.Read4args{Stateid: file.State, Count: 1 << 20}},
		"a small write": &nfs.NfsArgop4_OP_WRITE{
			Opwrite: nfs.Write4args{Stateid: file.State, Data: make([]byte, 4096)},
		},
		"a large write": &nfs.NfsArgop4_OP_WRITE{
			Opwrite: nfs.Write4args{Stateid: file.State, Data: make([]byte, 1<<20)},
		},
		"a stable write": &nfs.NfsArgop4_OP_WRITE{
			Opwrite: nfs.Write4args{Stateid: file.State, Stable: nfs.FILE_SYNC4, Data: make([]byte, 4096)},
		},
	} {
		if allocations := testing.AllocsPerRun(50, f.repeater(c, file, op)); allocations > allowed {
			t.Errorf("%s allocates %v times", name, allocations)
		}
	}
}

func TestClientsThatVanishLeaveNothingBehind(t *testing.T) {
	f := newFixture(t)
	descriptors := func() int { return len(must(os.ReadDir("/proc/self/fd"))) }
	before, loans := descriptors(), wire.Loans()
	for number := range byte(30) {
		c := f.mount(number + 1)
		file := c.create("file")
		must(c.Write(file, 0, make([]byte, 100_000), nfs.UNSTABLE4))
		_ = c.wait(file) // Only the first gets the lock.
		c.Disconnect()
	}
	f.pass(2 * courtesy)
	f.eventually("all is closed", func() bool {
		return f.data.Users() == 0 && descriptors() <= before &&
			wire.Loans() <= loans
	})
	f.server.mu.Lock()
	defer f.server.mu.Unlock()
	s := f.server
	equal(f, "entries",
		len(s.clients)+len(s.confirmed)+len(s.sessions)+len(s.files)+len(s.waiters)+len(s.quota.hosts)+s.waiterCount, 0)
	equal(f, "files in the state directory", len(must(os.ReadDir(f.dir))), 1)
}
