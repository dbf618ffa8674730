package nfs4

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"
	"golang.org/x/sys/unix"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/test/nfsclient"
)

func (c *client4) wait(file nfsclient.File) error {
	return only(c.Lock(file, nfsclient.Locking{Owner: "waiter", Type: nfs.WRITEW_LT, Offset: 5, Length: 1}))
}

func (f *fixture) notified(c *client4, file nfsclient.File) {
	f.t.Helper()
	select {
	case notification := <-c.Notices:
		equal(f, "the notification", fmt.Sprint(notification), fmt.Sprint(nfs.CbNotifyLock4args{
			CnlaFh: file.Handle, CnlaLockOwner: nfs.StateOwner4{Clientid: c.ID, Owner: []byte("waiter")},
		}))
	case <-time.After(time.Minute):
		f.t.Fatal("the waiter was not told")
	}
}

func TestADenialNamesTheHolder(t *testing.T) {
	f := parallel(t)
	a, b := f.mount(1), f.mount(2)
	held := must(a.Lock(a.create("file"), nfsclient.Locking{Owner: "db", Type: nfs.WRITE_LT, Offset: 100, Length: 50}))
	file := b.create("file")
	denied, _ := errors.AsType[*nfsclient.Denied](only(b.lockAll(file)))
	equal(f, "the denial", fmt.Sprint(nfs.Lock4denied(*denied)), fmt.Sprint(nfs.Lock4denied{
		Offset: 100, Length: 50, Locktype: nfs.WRITE_LT, Owner: nfs.StateOwner4{Clientid: a.ID, Owner: []byte("db")},
	}))

	test := &nfs.NfsArgop4_OP_LOCKT{
		Oplockt: nfs.Lockt4args{Locktype: nfs.READ_LT, Length: toTheEnd, Owner: nfs.StateOwner4{Owner: []byte("db")}},
	}
	f.want(nfs.NFS4ERR_DENIED, b.On(file.Handle, test))
	f.ok(a.On(file.Handle, test))

	f.want(nfs.NFS4ERR_LOCKS_HELD, a.freeState(held))
	freed := must(a.Unlock(held, 0, toTheEnd))
	f.want(nfs.NFS4ERR_OLD_STATEID, a.freeState(held))
	f.ok(a.freeState(freed))
	equal(f, "a freed stateid", a.testState(freed), nfs.NFS4ERR_BAD_STATEID)
	f.ok(b.On(file.Handle, test))
}

func TestLockArgumentsAreChecked(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	file := c.create("file")
	lock := func(offset, length uint64) error {
		return only(c.Lock(file, nfsclient.Locking{Owner: "p", Type: nfs.WRITE_LT, Offset: offset, Length: length}))
	}
	f.want(nfs.NFS4ERR_INVAL, lock(0, 0))
	f.want(nfs.NFS4ERR_INVAL, lock(10, toTheEnd-5))
	f.want(nfs.NFS4ERR_BAD_RANGE, lock(1<<63, 1))
	f.ok(lock(1<<63-1, 1))
	f.ok(lock(0, 1<<63))
	reader := must(c.Open(file.Handle, nfsclient.Opening{Owner: "reader", Access: nfsclient.Read}))
	f.want(nfs.NFS4ERR_OPENMODE, only(c.lockAll(reader)))
	f.want(nfs.NFS4ERR_BAD_STATEID, only(c.Unlock(file, 0, 1)))
}

func TestAWaiterIsToldHoweverTheLockEnds(t *testing.T) {
	for name, end := range map[string]func(f *fixture, holder, waiter *client4, open, lock nfsclient.File){
		"unlock": func(_ *fixture, holder, _ *client4, _, lock nfsclient.File) { must(holder.Unlock(lock, 5, 1)) },
		"close":  func(f *fixture, holder, _ *client4, open, _ nfsclient.File) { f.ok(holder.Close(open)) },
		"deny":   func(f *fixture, _, _ *client4, _, _ nfsclient.File) { f.data.Change(grant(anyPort, 2)) },
		"death":  func(f *fixture, _, waiter *client4, _, _ nfsclient.File) { f.pass(lease+tick, waiter) },
	} {
		t.Run(name, func(t *testing.T) {
			f := parallel(t)
			holder, waiter := f.mount(1), f.mount(2)
			open, file := holder.create("file"), waiter.create("file")
			lock := must(holder.lockAll(open))
			f.want(nfs.NFS4ERR_DENIED, waiter.wait(file))
			end(f, holder, waiter, open, lock)
			f.notified(waiter, file)
			f.ok(waiter.wait(file))
		})
	}
}

func TestLocksAreTheKernels(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	file := c.create("file")
	local := must(os.OpenFile(filepath.Join(f.data.Path, "file"), os.O_RDWR, 0))
	defer local.Close()
	set := func(kind int16) error {
		return unix.FcntlFlock(local.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind})
	}

	f.ok(set(unix.F_WRLCK))
	f.want(nfs.NFS4ERR_DENIED, c.wait(file))
	f.ok(set(unix.F_UNLCK))
	f.pass(tick)
	f.notified(c, file)
	f.ok(c.wait(file))
	equal(f, "a local lock", set(unix.F_RDLCK), error(unix.EAGAIN))
	f.ok(c.Close(file))
	f.ok(set(unix.F_RDLCK))
}

func TestASilentClientKeepsItsStateUntilItIsWanted(t *testing.T) {
	f := parallel(t)
	silent, other := f.mount(1), f.mount(2)
	lock, file := must(silent.lockAll(silent.create("file"))), other.create("file")

	f.pass(lease, other)
	f.want(nfs.NFS4ERR_DENIED, only(other.lockAll(file)))
	f.pass(5*lease, other)
	must(silent.Write(lock, 0, []byte("back"), nfs.UNSTABLE4))
	f.want(nfs.NFS4ERR_DENIED, only(other.lockAll(file)))

	f.pass(lease+tick, other)
	must(other.lockAll(file))
	f.want(nfs.NFS4ERR_BADSESSION, only(silent.Write(lock, 0, []byte("late"), nfs.UNSTABLE4)))
}

func TestCourtesyHasABound(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	must(c.lockAll(c.create("file")))
	f.pass(lease + courtesy)
	equal(f, "state", f.used()[stateCount], 2)
	f.pass(tick)
	equal(f, "what is left", f.used(), usage{})
}

func TestALockThatSMBMayWantGetsNoCourtesy(t *testing.T) {
	f := parallel(t)
	f.data.Change(func(e *access.Export) { e.Protocols = []access.Protocol{access.NFS4, access.SMB} })
	c := f.mount(1)
	must(c.lockAll(c.create("file")))
	f.pass(lease + tick)
	equal(f, "what is left", f.used(), usage{})
}

func TestAFloodOfOpensAndLocksHarmsOnlyItsHost(t *testing.T) {
	f := parallel(t)
	f.limit(stateCount, 20)
	f.limit(rangeCount, 20)
	flooder, other := f.mount(1), f.mount(2)
	file := flooder.create("file")
	lock := must(flooder.Lock(file, nfsclient.Locking{Owner: "p", Type: nfs.WRITE_LT, Offset: 100, Length: 10}))
	var err error
	for i := uint64(0); err == nil && i < 50; i++ {
		lock, err = flooder.Lock(lock, nfsclient.Locking{Type: nfs.WRITE_LT, Offset: 2 * i, Length: 1})
	}
	f.want(nfs.NFS4ERR_DELAY, err)
	f.want(nfs.NFS4ERR_DELAY, only(flooder.Unlock(lock, 105, 1)))
	equal(f, "ranges", f.used()[rangeCount], 10)
	must(flooder.Unlock(lock, 100, 10))

	err = nil
	for i := 0; err == nil && i < 50; i++ {
		_, err = flooder.Open(file.Handle, nfsclient.Opening{Owner: fmt.Sprint(i), Access: nfsclient.Read})
	}
	f.want(nfs.NFS4ERR_NOSPC, err)
	f.want(nfs.NFS4ERR_NOSPC, only(flooder.Create(flooder.root, "never made")))
	f.want(nfs.NFS4ERR_NOENT, only(other.Lookup(other.root, "never made")))
	must(other.lockAll(other.create("other")))
}
