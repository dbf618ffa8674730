package nfs4

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"stowage.dev/stowage/test/nfsclient"
)

func (f *fixture) graceOver() bool {
	select {
	case <-f.server.GraceOver():
		return true
	default:
		return false
	}
}

// lockedFile has host 1 lock a file.
func (f *fixture) lockedFile() nfsclient.File {
	c := f.mount(1)
	file := c.create("file")
	must(c.lockAll(file))
	return file
}

func TestLocksAreReclaimedAndGraceEndsWithTheLastClient(t *testing.T) {
	f := parallel(t)
	f.AddTree("quiet")
	file := f.lockedFile()
	f.mount(2).create("file")
	known := must(f.dial(9, "").ExchangeID())
	f.restart()
	again := must(f.dial(9, "").ExchangeID())
	equal(f, "the server", string(again.EirServerOwner.SoMajorId)+string(again.EirServerScope),
		string(known.EirServerOwner.SoMajorId)+string(known.EirServerScope))

	newcomer := f.mount(3)
	f.want(nfs.NFS4ERR_GRACE, only(newcomer.Create(newcomer.root, "file")))
	f.want(nfs.NFS4ERR_GRACE, only(newcomer.Write(nfsclient.File{Handle: file.Handle}, 0, []byte("x"), nfs.UNSTABLE4)))
	f.want(nfs.NFS4ERR_GRACE, newcomer.Remove(newcomer.root, "file"))
	f.want(nfs.NFS4ERR_NO_GRACE, only(f.comeBack(4).reclaim(file)))
	must(newcomer.Create(must(newcomer.Lookup(nil, "quiet")), "a volume that nobody used has no grace period"))

	holder := f.comeBack(1)
	f.want(nfs.NFS4ERR_BAD_STATEID, only(holder.Read(file, 0, 1)))
	file = must(holder.reclaim(file))
	must(holder.Lock(file, nfsclient.Locking{Owner: "process", Type: nfs.WRITE_LT, Length: toTheEnd, Reclaim: true}))
	must(holder.Write(file, 0, []byte("carrying on"), nfs.UNSTABLE4))
	f.ok(holder.ReclaimComplete())
	f.want(nfs.NFS4ERR_NO_GRACE, only(holder.reclaim(file)))
	equal(f, "grace is over", f.graceOver(), false)

	f.mount(2)
	equal(f, "grace is over", f.graceOver(), true)
	f.want(nfs.NFS4ERR_DENIED, only(newcomer.lockAll(newcomer.create("file"))))

	f.restart()
	must(f.comeBack(1).reclaim(file))
	f.want(nfs.NFS4ERR_NO_GRACE, only(f.comeBack(2).reclaim(file)))
}

func TestGraceIsSkippedWhenNobodyHeldState(t *testing.T) {
	f := parallel(t)
	equal(f, "grace is over at the first start", f.graceOver(), true)
	unmounted, idle := f.mount(1), f.mount(2)
	f.ok(errors.Join(unmounted.Close(unmounted.create("a")), unmounted.Stop(), idle.Close(idle.create("b"))))
	f.pass(lease+tick, idle)
	must(f.mount(3).List(nil))
	f.restart()
	equal(f, "grace is over", f.graceOver(), true)
}

func TestARestartInTheGracePeriodLosesNoClaim(t *testing.T) {
	f := parallel(t)
	file := f.lockedFile()
	for range 2 {
		f.restart()
		must(f.comeBack(1).reclaim(file))
	}
}

func TestWhatAClientHasLostItCannotReclaim(t *testing.T) {
	for name, lose := range map[string]func(*fixture, nfsclient.File){
		"to another client after its lease": func(f *fixture, _ nfsclient.File) {
			f.pass(lease + tick)
			other := f.mount(2)
			must(other.lockAll(other.create("file")))
		},
		"by missing a grace period": func(f *fixture, _ nfsclient.File) {
			f.restart()
			f.pass(lease)
			equal(f, "grace is over", f.graceOver(), false)
			f.pass(tick)
			equal(f, "grace is over", f.graceOver(), true)
		},
		"by not finishing its reclaim": func(f *fixture, file nfsclient.File) {
			f.restart()
			slow := f.comeBack(1)
			must(slow.reclaim(file))
			f.pass(2*lease, slow)
			equal(f, "grace is over", f.graceOver(), false)
			f.pass(tick, slow)
			equal(f, "grace is over", f.graceOver(), true)
		},
		"with its grant": func(f *fixture, _ nfsclient.File) {
			f.data.Change(grant(anyPort, 2))
			f.data.Change(grant(anyPort, 1, 2, 3))
		},
		"with its grant, in a grace period": func(f *fixture, _ nfsclient.File) {
			f.restart()
			f.data.Change(grant(anyPort, 2))
			f.pass(tick)
			equal(f, "grace is over", f.graceOver(), true)
			f.data.Change(grant(anyPort, 1, 2, 3))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			file := f.lockedFile()
			lose(f, file)
			f.mount(3).create("keeps the next grace period open")
			f.restart()
			f.want(nfs.NFS4ERR_NO_GRACE, only(f.comeBack(1).reclaim(file)))
		})
	}
}

func TestARevokedLockIsNotReclaimedByAClientThatMayNotHaveHeard(t *testing.T) {
	for _, heard := range []bool{false, true} {
		f := newFixture(t)
		c := f.mount(1)
		must(c.lockAll(c.create("lost")))
		f.data.Change(grant(anyPort, 2))
		f.data.Change(grant(anyPort, 1, 2))
		file := c.create("new") // The server may die before this reply, the first to tell of the loss, is out.
		if heard {
			must(c.lockAll(file))
		}
		f.restart()
		if _, err := f.comeBack(1).reclaim(file); heard {
			f.ok(err)
		} else {
			f.want(nfs.NFS4ERR_NO_GRACE, err)
		}
	}
}

func TestTheStoredFormat(t *testing.T) {
	f := parallel(t)
	file := f.mount(1).create("file")
	f.stop()
	f.ok(os.RemoveAll(f.dir))
	f.ok(os.Mkdir(f.dir, 0o700))
	write := func(name, text string) { f.ok(os.WriteFile(filepath.Join(f.dir, name), []byte(text), 0o600)) }
	write("server.json", `{"version":1,"owner":"the owner","scope":"the scope"}`)
	write("a.client", `{"version":1,"address":"127.0.0.1","privileged":false,"owner":"bm9kZQ==","volume":"`+
		f.data.ID.String()+`","lease_ns":30000000000}`)
	write("damaged.client", `{"version":1,"addr`)
	f.start()
	equal(f, "the scope", string(must(f.dial(9, "").ExchangeID()).EirServerScope), "the scope")
	f.pass(2 * lease) // The client still renews at the old pace.
	must(f.comeBack(1).reclaim(file))

	for _, name := range []string{"newer.client", "server.json"} {
		write(name, `{"version":2,"owner":7}`)
		if _, err := newServer(f.config()); !errors.Is(err, errNewerFormat) {
			t.Errorf("%s of a newer format gave %v", name, err)
		}
		f.ok(os.Remove(filepath.Join(f.dir, name)))
	}
}

func TestAStateDirectoryThatFailsIsReportedAndStopsNoVolume(t *testing.T) {
	f := parallel(t)
	f.ok(os.Rename(f.dir, f.dir+".away"))
	c := f.mount(1)
	c.create("a")
	c.create("b")
	equal(f, "faults", len(f.faults), 1)

	f.ok(os.Rename(f.dir+".away", f.dir))
	file := c.create("c")
	f.restart()
	must(f.comeBack(1).reclaim(file))
}

// freezeRecords blocks every write to the state directory, as fsfreeze does, until thaw is called.
func (f *fixture) freezeRecords() (thaw func()) {
	records := f.server.records
	f.server.mu.Lock() // It orders this write before the reads of later calls.
	records.timeout = 50 * time.Millisecond
	f.server.mu.Unlock()
	for range maxRecordWrites {
		records.slots <- struct{}{}
	}
	return func() {
		for range maxRecordWrites {
			records.releaseSlot()
		}
	}
}

func TestAFrozenStateDirectoryBlocksNoClient(t *testing.T) {
	f := parallel(t)
	lost := f.lockedFile()
	thaw := f.freezeRecords()

	newcomer := f.mount(2)
	file := newcomer.create("file")
	equal(f, "the fault", errors.Is(<-f.faults, errStalled), true)
	f.data.Change(grant(anyPort, 2, 3))
	must(newcomer.lockAll(file))
	visitor := f.mount(3)
	f.ok(errors.Join(visitor.Close(visitor.create("other")), visitor.Stop()))

	thaw()
	f.eventually("only the newcomer has a record", func() bool {
		paths := must(filepath.Glob(filepath.Join(f.dir, "*"+recordSuffix)))
		var r record
		return len(paths) == 1 && stateDir(f.dir).read(filepath.Base(paths[0]), &r) == nil &&
			r.Address == host(2).Addr()
	})
	f.data.Change(grant(anyPort, 1, 2))
	f.restart()
	f.want(nfs.NFS4ERR_NO_GRACE, only(f.comeBack(1).reclaim(lost)))
	must(f.comeBack(2).reclaim(file))
}
