package nfs4

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store/tree"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/nfsclient"
)

func TestTheRootShowsOnlyWhatIsGranted(t *testing.T) {
	f := parallel(t)
	f.AddTree("theirs", grant(anyPort, 2))
	f.AddTree("old", func(e *access.Export) { e.Protocols = []access.Protocol{access.NFS3} })
	idle := f.AddTree("mine", grant(anyPort, 1))
	c := f.mount(1)

	names := must(c.List(nil))
	slices.Sort(names)
	equal(f, "the listing", strings.Join(names, " "), "data mine")
	equal(f, "users of a volume that was only listed", idle.Users(), 0)
	f.want(nfs.NFS4ERR_ROFS, only(c.Mkdir(nil, "new")))
	f.want(nfs.NFS4ERR_ROFS, only(c.Create(nil, "new")))
	f.want(nfs.NFS4ERR_ISDIR, only(c.Open(nil, nfsclient.Opening{Name: "data", Access: nfsclient.Read})))
	equal(f, "a volume's parent", string(must(c.Walk(c.root, &nfs.NfsArgop4_OP_LOOKUPP{}))), string(must(c.Walk(nil))))

	theirs := must(f.mount(2).Lookup(nil, "theirs"))
	f.want(nfs.NFS4ERR_PERM, only(c.Lookup(nil, "theirs")))
	f.want(nfs.NFS4ERR_ACCESS, c.On(theirs))
	f.want(nfs.NFS4ERR_PERM, only(c.Lookup(nil, "old")))
	f.want(nfs.NFS4ERR_NOENT, only(c.Lookup(nil, "typo")))
	var refused []string
	for _, refusal := range f.Refusals() {
		equal(f, "who was refused", refusal.Client.Address.Addr(), host(1).Addr())
		refused = append(refused, refusal.Asked+": "+refusal.Reason)
	}
	equal(f, "refusals", strings.Join(refused, "\n"), `theirs: no grant admits this client
theirs: no grant admits this client
old: the volume is not served over this protocol
typo: there is no such volume`)
}

func TestDenyRevokesOneVolumeAndLeavesTheConnection(t *testing.T) {
	f := parallel(t)
	f.AddTree("kept")
	denied, next := f.mount(1), f.mount(2)
	file := denied.create("file")
	lock := must(denied.lockAll(file))
	kept := must(denied.Create(must(denied.Lookup(nil, "kept")), "file"))

	f.data.Change(grant(anyPort, 2))
	must(next.lockAll(next.create("file")))
	f.want(nfs.NFS4ERR_ACCESS, only(denied.Write(file, 0, []byte("late"), nfs.UNSTABLE4)))
	equal(f, "flags", denied.Flags, nfs.SEQ4_STATUS_ADMIN_STATE_REVOKED)
	must(denied.Write(kept, 0, []byte("fine"), nfs.UNSTABLE4))

	f.data.Change(grant(anyPort, 1, 2))
	f.want(nfs.NFS4ERR_ADMIN_REVOKED, only(denied.Write(lock, 0, []byte("late"), nfs.UNSTABLE4)))
	equal(f, "the lock", denied.testState(lock), nfs.NFS4ERR_ADMIN_REVOKED)
	f.ok(errors.Join(denied.freeState(lock), denied.freeState(file)))
	equal(f, "the other volume's open", denied.testState(kept), nfs.NFS4_OK)
	equal(f, "flags", denied.Flags, 0)
}

func TestRevokedStateThatIsNeverFreedIsForgotten(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	c.create("file")
	f.data.Withdraw()
	f.want(nfs.NFS4ERR_STALE, c.On(c.root))
	equal(f, "flags", c.Flags, nfs.SEQ4_STATUS_ADMIN_STATE_REVOKED)
	f.pass(3*lease, c)
	equal(f, "flags", c.Flags, 0)
}

func TestNoWriteLandsAfterDenyHasReturned(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	for range 20 {
		f.data.Change(grant(anyPort, 1))
		file, started, ended := c.create("log"), make(chan struct{}), make(chan error)
		f.ok(c.Truncate(file, 0))
		go func() {
			var err error
			for offset := uint64(0); err == nil && offset < 1<<24; offset++ {
				if _, err = c.Write(file, offset, []byte{1}, nfs.UNSTABLE4); offset == 0 {
					close(started)
				}
			}
			ended <- err
		}()
		<-started
		f.data.Change(grant(anyPort))
		fenced := must(os.Stat(filepath.Join(f.data.Path, "log"))).Size()
		if err := <-ended; !errors.Is(err, nfsclient.Status(nfs.NFS4ERR_ADMIN_REVOKED)) {
			f.want(nfs.NFS4ERR_ACCESS, err)
		}
		equal(f, "the size", must(os.Stat(filepath.Join(f.data.Path, "log"))).Size(), fenced)
		equal(f, "users of the volume", f.data.Users(), 0)
	}
}

func TestADeniedClientKeepsItsLocksUntilItsWritesHaveEnded(t *testing.T) {
	f := parallel(t)
	denied, next := f.mount(1), f.mount(2)
	must(denied.lockAll(denied.create("file")))
	file := next.create("file")
	f.server.mu.Lock()
	slowWrite := f.server.clients[denied.ID].mounts[f.data.ID].attachment.Enter()
	f.server.mu.Unlock()

	var deny sync.WaitGroup
	deny.Go(func() { f.data.Change(grant(anyPort, 2)) })
	f.eventually("the fence is closed", func() bool { return only(denied.List(denied.root)) != nil })
	_, err := next.lockAll(file)
	for i := 0; err != nil && i < 100; i++ {
		_, err = next.lockAll(file)
	}
	slowWrite.Leave()
	deny.Wait()
	f.want(nfs.NFS4ERR_DENIED, err)
	must(next.lockAll(file))
}

func TestAnUnavailableVolumeMakesClientsWait(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	f.data.Change(func(e *access.Export) { e.Unavailable = "its pool is offline" })
	f.want(nfs.NFS4ERR_DELAY, only(c.List(c.root)))
	f.data.Change(func(e *access.Export) { e.Unavailable = "" })
	must(c.List(c.root))
	equal(f, "refusals", len(f.Refusals()), 0)
}

func TestReadOnlyTakesEffectOnFilesThatAreOpen(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	file := c.create("file")
	f.data.Change(grant(access.Rights{ReadOnly: true, AnyPort: true}, 1))

	creating := func(name string, how nfs.Createhow4) error {
		return only(c.Open(c.root, nfsclient.Opening{Name: name, Owner: "reader", Access: nfsclient.Read, Create: how}))
	}
	for _, err := range []error{
		only(c.Write(file, 0, []byte("x"), nfs.UNSTABLE4)), c.Truncate(file, 1), only(c.lockAll(file)),
		only(c.Create(c.root, "file")), only(c.Mkdir(c.root, "dir")), only(c.Symlink(c.root, "link", "x")),
		c.Link(file.Handle, c.root, "link"), c.Rename(c.root, "file", c.root, "moved"), c.Remove(c.root, "file"),
		creating("new", &nfs.Createhow4_UNCHECKED4{}), creating("file", &nfs.Createhow4_GUARDED4{}),
		c.On(file.Handle, &nfs.NfsArgop4_OP_ALLOCATE{}), c.On(file.Handle, &nfs.NfsArgop4_OP_DEALLOCATE{}),
		c.On(file.Handle, &nfs.NfsArgop4_OP_COPY{}), c.On(file.Handle, &nfs.NfsArgop4_OP_CLONE{}),
	} {
		f.want(nfs.NFS4ERR_ROFS, err)
	}
	f.ok(creating("file", &nfs.Createhow4_UNCHECKED4{}))
	must(c.Lock(file, nfsclient.Locking{Owner: "reader", Type: nfs.READ_LT, Length: 1}))
	results := must(c.Do(file.Handle.Put(), &nfs.NfsArgop4_OP_ACCESS{
		Opaccess: nfs.Access4args{Access: nfs.ACCESS4_READ | nfs.ACCESS4_MODIFY},
	}))
	equal(f, "access", nfsclient.Last[*nfs.NfsResop4_OP_ACCESS](
		results).Opaccess.(*nfs.Access4res_NFS4_OK).Resok4.Access, nfs.ACCESS4_READ)
}

func TestRootSquashAndPermissions(t *testing.T) {
	need.Root(t)
	f := parallel(t)
	c := f.mount(1)
	c.UID, c.GID = 1000, 1000
	file := c.create("private")
	f.ok(c.SetAttr(file, nfs.FATTR4_MODE, word(0)))
	must(c.Write(file, 0, []byte("the mode says no, and the open says yes"), nfs.UNSTABLE4))
	c.UID = 1001
	f.want(nfs.NFS4ERR_ACCESS, only(c.Read(nfsclient.File{Handle: file.Handle}, 0, 1)))

	c.UID, c.GID = 0, 0
	must(c.Read(nfsclient.File{Handle: file.Handle}, 0, 1))
	f.data.Change(grant(access.Rights{RootSquash: true, AnyPort: true}, 1))
	f.want(nfs.NFS4ERR_ACCESS, only(c.Create(c.root, "private")))
	c.create("squashed")
	equal(f, "the owner", must(os.Stat(filepath.Join(f.data.Path, "squashed"))).Sys().(*syscall.Stat_t).Uid,
		tree.Nobody)
}

func TestAnOrdinaryUserOfAHostCannotActAsItsKernel(t *testing.T) {
	need.Root(t)
	f := parallel(t)
	f.data.Change(grant(access.Rights{}, 77))
	var kernel *nfsclient.Client
	var err error
	for port := uint16(1023); port > 900 && kernel == nil; port-- {
		kernel, err = nfsclient.Connect(nfsclient.Options{
			Address: f.address, From: netip.AddrPortFrom(host(77).Addr(), port), Owner: "node",
		})
	}
	f.ok(err)
	defer kernel.Disconnect()
	file := must(kernel.Create(must(kernel.Lookup(nil, "data")), "file"))

	user := f.dial(77, "node")
	user.Session, user.Sequence, user.Verifier = kernel.Session, kernel.Sequence, [8]byte{1}
	f.want(nfs.NFS4ERR_BADSESSION, only(user.Do()))
	f.ok(user.Start())
	f.want(nfs.NFS4ERR_ACCESS, user.On(file.Handle))
	equal(f, "the reason", f.Refusals()[0].Reason, access.ErrSourcePort.Error())
	f.ok(kernel.Close(file))
}

func TestAClientIsConnectedWhileItHoldsStateOrWithinALease(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	file := c.create("file")
	must(c.Write(file, 0, make([]byte, 1000), nfs.UNSTABLE4))
	must(c.Read(file, 0, 300))
	f.pass(3*lease, c)
	totals := f.connections()[0].Totals
	equal(f, "totals", [3]uint64{totals.Operations, totals.WrittenBytes, totals.ReadBytes}, [3]uint64{4, 1000, 300})

	f.ok(c.Close(file))
	f.pass(lease, c)
	equal(f, "connections", len(f.connections()), 1)
	f.pass(tick, c)
	equal(f, "connections", len(f.connections()), 0)
	f.eventually("the volume is closed", func() bool { return f.data.Users() == 0 })

	must(c.List(c.root))
	f.ok(c.Stop())
	equal(f, "connections after an unmount", len(f.connections()), 0)
}

func TestADeadClientDoesNotBlockADelete(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	c.create("file")
	volume := f.Table.ByID(f.data.ID)
	f.pass(2 * lease)
	must(c.Do())
	if _, err := volume.Hold(context.Background(), "deleting"); err == nil {
		t.Fatal("a client that came back did not count")
	}
	f.pass(lease + tick)
	must(volume.Hold(context.Background(), "deleting"))()
	equal(f, "users of the volume", f.data.Users(), 0)
}

// hungBacking opens its volume only once resume is closed.
type hungBacking struct {
	access.Backing
	waiting chan struct{}
	resume  chan struct{}
}

func (b *hungBacking) Acquire() (access.Data, error) {
	b.waiting <- struct{}{}
	<-b.resume
	return b.Backing.Acquire()
}

func TestAHungPoolStallsNoOtherVolume(t *testing.T) {
	f := parallel(t)
	const callers = 70 // More than one volume gets workers.
	hung := &hungBacking{waiting: make(chan struct{}, callers), resume: make(chan struct{})}
	f.AddTree("hung", func(e *access.Export) { hung.Backing, e.Backing = e.Backing, hung })
	resume := sync.OnceFunc(func() { close(hung.resume) })
	defer resume()

	answers := make(chan error, callers)
	call := func(c *client4) []nfsclient.Op {
		ops := []nfsclient.Op{
			c.Next(), nfsclient.Handle(nil).Put(), &nfs.NfsArgop4_OP_LOOKUP{Oplookup: nfs.Lookup4args{Objname: "hung"}},
		}
		go func() { answers <- only(c.Compound(ops...)) }()
		return ops
	}
	first := call(f.mount(1))
	<-hung.waiting
	f.want(nfs.NFS4ERR_DELAY, only(f.dial(1, "").Compound(first...))) // A retry of what is still under way.
	f.pass(2 * lease)                                                 // Which keeps its client's lease.
	equal(f, "clients", f.used()[clientCount], 1)

	for number := range byte(callers - 1) {
		call(f.mount(number + 2))
	}
	f.want(nfs.NFS4ERR_DELAY, <-answers)
	f.mount(100).create("on another volume")
	resume()
	for range callers - 1 {
		if err := <-answers; err != nil {
			f.want(nfs.NFS4ERR_DELAY, err)
		}
	}
}
