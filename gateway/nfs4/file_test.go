package nfs4

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/gateway/rpc"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/test/need"
	"stowage.dev/stowage/test/nfsclient"
)

func word(v uint32) []byte { return binary.BigEndian.AppendUint32(nil, v) }

func opaque(text string) []byte {
	var w rpc.Writer
	w.String(text)
	return w.Bytes()
}

// raw sends operations that the independent codec can't encode after a SEQUENCE, and returns the whole reply.
func (c *client4) raw(count uint32, ops ...[]byte) []byte {
	return must(c.Call(slices.Concat(word(0), word(c.Minor), word(count+1), nfsclient.Encode(c.Next()),
		slices.Concat(ops...))))
}

// rawOn sends one such operation on a file, and returns its status and the body of its result.
func (c *client4) rawOn(h nfsclient.Handle, code opcode, args ...[]byte) (status, []byte) {
	const beforeBody = 12 + 8 + sequenceResultBytes + 8 + 8
	reply := c.raw(2, nfsclient.Encode(h.Put()), word(uint32(code)), slices.Concat(args...))
	return status(binary.BigEndian.Uint32(reply)), reply[min(beforeBody, len(reply)):]
}

func TestShareReservationsUpgradeAndDowngrade(t *testing.T) {
	f := parallel(t)
	a, b := f.mount(1), f.mount(2)
	file := must(a.Open(a.root, nfsclient.Opening{
		Name: "file", Access: nfsclient.Read, Create: &nfs.Createhow4_GUARDED4{},
	}))
	f.want(nfs.NFS4ERR_OPENMODE, only(a.Write(file, 0, []byte("x"), nfs.UNSTABLE4)))
	upgraded := must(a.Open(file.Handle, nfsclient.Opening{Access: nfsclient.Write, Deny: nfsclient.Write}))
	equal(f, "the stateid", upgraded.State, nfs.Stateid4{Seqid: 2, Other: file.State.Other})
	must(a.Write(upgraded, 0, []byte("precious"), nfs.UNSTABLE4))

	truncating := nfsclient.Opening{Name: "file", Access: nfsclient.Write, Create: &nfs.Createhow4_UNCHECKED4{
		Createattrs: nfs.Fattr4{Attrmask: nfsclient.Bitmap(nfs.FATTR4_SIZE), AttrVals: make([]byte, 8)},
	}}
	f.want(nfs.NFS4ERR_SHARE_DENIED, only(b.Open(b.root, truncating)))
	f.want(nfs.NFS4ERR_SHARE_DENIED, only(b.Open(file.Handle, nfsclient.Opening{
		Access: nfsclient.Read, Deny: nfsclient.Read,
	})))
	f.want(nfs.NFS4ERR_LOCKED, b.Truncate(nfsclient.File{Handle: file.Handle}, 0))
	equal(f, "the data", string(must(b.Read(nfsclient.File{Handle: file.Handle}, 0, 99)).Data), "precious")

	downgrade := func(access, deny uint32) error {
		args := nfs.OpenDowngrade4args{
			OpenStateid: nfs.Stateid4{Other: file.State.Other}, ShareAccess: access, ShareDeny: deny,
		}
		return a.On(file.Handle, &nfs.NfsArgop4_OP_OPEN_DOWNGRADE{OpopenDowngrade: args})
	}
	f.ok(downgrade(nfsclient.Read, 0))
	f.want(nfs.NFS4ERR_INVAL, downgrade(nfsclient.Both, 0))
	f.want(nfs.NFS4ERR_OLD_STATEID, a.Close(upgraded))
	must(b.Open(b.root, truncating))
	equal(f, "the size", must(a.Number(file.Handle, nfs.FATTR4_SIZE)), 0)
}

func TestALapsedClientsReservationIsRevokedOnConflict(t *testing.T) {
	f := parallel(t)
	a, b := f.mount(1), f.mount(2)
	must(a.Open(a.root, nfsclient.Opening{
		Name: "file", Access: nfsclient.Both, Deny: nfsclient.Both, Create: &nfs.Createhow4_GUARDED4{},
	}))
	f.pass(lease+tick, b)
	b.create("file")
	f.want(nfs.NFS4ERR_BADSESSION, only(a.Do()))
}

func TestAnExclusiveCreateCanBeRepeatedEvenAfterARestart(t *testing.T) {
	f := parallel(t)
	create := func(c *client4, verifier byte) (nfsclient.File, error) {
		how := &nfs.Createhow4_EXCLUSIVE4_1{ChCreateboth: nfs.Creatverfattr{CvaVerf: [8]byte{7: verifier}}}
		return c.Open(c.root, nfsclient.Opening{Name: "lock", Access: nfsclient.Write, Create: how})
	}
	first := must(create(f.mount(1), 1))
	f.want(nfs.NFS4ERR_EXIST, only(create(f.mount(2), 2)))
	f.restart()
	f.mount(2)
	equal(f, "the file", string(must(create(f.mount(1), 1)).Handle), string(first.Handle))
}

func TestAnOpenFileOutlivesItsNames(t *testing.T) {
	f := parallel(t)
	a, b := f.mount(1), f.mount(2)
	dir := must(a.Mkdir(a.root, "dir"))
	file := must(a.Create(dir, "file"))
	f.ok(b.Rename(b.root, "dir", b.root, "moved"))
	f.ok(b.Remove(dir, "file"))
	written := must(a.Write(file, 0, []byte("nameless"), nfs.UNSTABLE4))
	equal(f, "the verifier", must(a.Commit(file.Handle)), written.Writeverf)
	must(a.lockAll(file))
	equal(f, "links", must(a.Number(file.Handle, nfs.FATTR4_NUMLINKS)), 0)
	equal(f, "the data", string(must(a.Read(file, 0, 99)).Data), "nameless")
	f.ok(a.Close(file))
	f.want(nfs.NFS4ERR_STALE, only(a.Number(file.Handle, nfs.FATTR4_SIZE)))
}

func TestLargeTransfersWithAndWithoutTheCache(t *testing.T) {
	f := parallel(t)
	f.AddTree("slow", func(e *access.Export) { e.Capabilities.NoWaitRead = false })
	c := f.mount(1)
	data := bytes.Repeat([]byte("0123456"), maxTransferBytes/7+1)[:maxTransferBytes]
	for _, volume := range []string{"data", "slow"} {
		file := must(c.Create(must(c.Lookup(nil, volume)), "file"))
		written := must(c.Write(file, 3, data, nfs.FILE_SYNC4))
		equal(f, "the write", fmt.Sprint(written.Count, written.Committed), fmt.Sprint(len(data), nfs.FILE_SYNC4))
		for offset, want := range map[uint64][]byte{
			3: data, 4: data[1:], uint64(len(data)): data[len(data)-3:], 1 << 40: {}, toTheEnd: {},
		} {
			if read := must(c.Read(file, offset, 1<<31)); !bytes.Equal(read.Data, want) || !read.Eof {
				t.Errorf("%s at %d: %d bytes, eof %v", volume, offset, len(read.Data), read.Eof)
			}
		}
		f.want(nfs.NFS4ERR_FBIG, only(c.Write(file, 1<<63-1, data[:2], nfs.UNSTABLE4)))
	}
}

func TestEveryWriteMovesTheChangeAttribute(t *testing.T) {
	f := parallel(t)
	a, b := f.mount(1), f.mount(2)
	file, seen := a.create("file"), map[uint64]bool{}
	for range 200 {
		must(a.Write(file, 0, []byte("x"), nfs.UNSTABLE4))
		seen[must(b.Number(file.Handle, nfs.FATTR4_CHANGE))] = true
	}
	equal(f, "values", len(seen), 200)
}

func TestAttributes(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	file := c.create("file")
	for _, year := range []int{1960, 2037} { // The guest tests go past 2038, on a filesystem that is known to.
		when := nfs.Nfstime4{Seconds: time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC).Unix(), Nseconds: 5}
		f.ok(c.SetAttr(file, nfs.FATTR4_TIME_MODIFY_SET, nfsclient.Encode(&nfs.Settime4_SET_TO_CLIENT_TIME4{
			Time: when,
		})))
		equal(f, "the time", string(must(c.Attr(file.Handle, nfs.FATTR4_TIME_MODIFY))), string(nfsclient.Encode(&when)))
	}
	equal(f, "the volume's size", must(c.Number(c.root, nfs.FATTR4_SPACE_TOTAL)), 1<<30)
	equal(f, "the lease", must(c.Number(nil, nfs.FATTR4_LEASE_TIME)), 10)
	for a := range attrsOf42.without(writeOnlyAttrs).each {
		for _, h := range []nfsclient.Handle{nil, file.Handle} {
			if len(must(c.Attr(h, int(a)))) == 0 {
				t.Errorf("attribute %d is supported and has no value", a)
			}
		}
	}

	f.want(nfs.NFS4ERR_BADOWNER, c.SetAttr(file, nfs.FATTR4_OWNER, opaque("alice@example.test")))
	f.want(nfs.NFS4ERR_BADOWNER, c.SetAttr(file, nfs.FATTR4_OWNER, opaque("4294967295")))
	f.want(nfs.NFS4ERR_ATTRNOTSUPP, c.SetAttr(file, nfs.FATTR4_HIDDEN, word(0)))
	f.want(nfs.NFS4ERR_INVAL, c.SetAttr(file, nfs.FATTR4_TYPE, word(1)))
	f.want(nfs.NFS4ERR_BADXDR, c.SetAttr(file, nfs.FATTR4_MODE, make([]byte, 8)))
	f.want(nfs.NFS4ERR_FBIG, c.Truncate(file, 1<<63))

	size := nfs.Fattr4{Attrmask: nfsclient.Bitmap(nfs.FATTR4_SIZE), AttrVals: make([]byte, 8)}
	lookup, verify := &nfs.NfsArgop4_OP_LOOKUP{Oplookup: nfs.Lookup4args{Objname: "file"}}, &nfs.NfsArgop4_OP_VERIFY{
		Opverify: nfs.Verify4args{ObjAttributes: size},
	}
	f.ok(c.On(c.root, lookup, verify))
	f.want(nfs.NFS4ERR_NOT_SAME, c.On(c.root, lookup, &nfs.NfsArgop4_OP_WRITE{
		Opwrite: nfs.Write4args{Data: []byte("x")},
	}, verify))
}

func TestAListingHoldsEachLastingNameOnceWhileTheDirectoryChanges(t *testing.T) {
	f := parallel(t)
	const names = 600
	touch := func(name string) { f.ok(os.WriteFile(filepath.Join(f.data.Path, name), nil, 0o644)) }
	for i := range names {
		touch(fmt.Sprint("lasting", i))
	}
	c, seen := f.mount(1), map[string]int{}
	f.want(nfs.NFS4ERR_TOOSMALL, func() error { _, _, err := c.Page(c.root, 0, 30); return err }())
	for cookie, page := uint64(0), 0; page < names; page++ {
		entries, eof, err := c.Page(c.root, cookie, 1000)
		f.ok(err)
		for _, entry := range entries {
			seen[entry.Name]++
			cookie = entry.Cookie
		}
		if eof {
			break
		}
		f.ok(os.Remove(filepath.Join(f.data.Path, entries[len(entries)-1].Name)))
		touch(fmt.Sprint("new", page))
	}
	for i := range names {
		equal(f, fmt.Sprint("lasting", i), seen[fmt.Sprint("lasting", i)], 1)
	}
}

func TestHolesAndCopies(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	const mib = 1 << 20
	source, target := c.create("source"), c.create("target")
	must(c.Write(source, 0, bytes.Repeat([]byte{1}, mib), nfs.UNSTABLE4))
	must(c.Write(source, mib, []byte("tail"), nfs.UNSTABLE4))
	f.ok(c.On(source.Handle, &nfs.NfsArgop4_OP_DEALLOCATE{
		Opdeallocate: nfs.Deallocate4args{DaStateid: source.State, DaLength: mib},
	}))
	results := must(c.Do(source.Handle.Put(), &nfs.NfsArgop4_OP_SEEK{
		Opseek: nfs.Seek4args{SaStateid: source.State, SaWhat: nfs.NFS4_CONTENT_DATA},
	}))
	equal(f, "the data", nfsclient.Last[*nfs.NfsResop4_OP_SEEK](results).Opseek.(*nfs.Seek4res_NFS4_OK).Resok4,
		nfs.SeekRes4{SrOffset: mib})

	f.ok(c.On(target.Handle, &nfs.NfsArgop4_OP_ALLOCATE{
		Opallocate: nfs.Allocate4args{AaStateid: target.State, AaLength: 6},
	}))
	copyTo := func(to nfsclient.File) error {
		args := nfs.Copy4args{CaSrcStateid: source.State, CaDstStateid: to.State, CaSrcOffset: mib, CaDstOffset: 1}
		return c.On(source.Handle, &nfs.NfsArgop4_OP_SAVEFH{}, to.Handle.Put(), &nfs.NfsArgop4_OP_COPY{Opcopy: args})
	}
	f.ok(copyTo(target))
	equal(f, "the copy", string(must(c.Read(target, 0, 99)).Data), "\x00tail\x00")
	f.want(nfs.NFS4ERR_INVAL, copyTo(source))
	f.AddTree("other")
	f.want(nfs.NFS4ERR_XDEV, copyTo(must(c.Create(must(c.Lookup(nil, "other")), "file"))))
}

func TestExtendedAttributes(t *testing.T) {
	f := parallel(t)
	need.That(t, f.Table.ByID(f.data.ID).Export().Capabilities.Xattrs, "a temporary directory with xattrs")
	c := f.mount(1)
	file := c.create("file").Handle
	expect := func(want status, body []byte, code opcode, args ...[]byte) {
		t.Helper()
		if got, gotBody := c.rawOn(file, code, args...); got != want || body != nil && !bytes.Equal(gotBody, body) {
			t.Fatalf("got %d %q, want %d %q", got, gotBody, want, body)
		}
	}
	const either, create, replace = 0, 1, 2
	expect(errNoXattr, nil, opSetXattr, word(replace), opaque("a"), opaque("1"))
	expect(nfsOK, nil, opSetXattr, word(create), opaque("a"), opaque("1"))
	expect(errExist, nil, opSetXattr, word(create), opaque("a"), opaque("2"))
	expect(nfsOK, nil, opSetXattr, word(either), opaque("b"), opaque(""))
	expect(errXattr2Big, nil, opSetXattr, word(either), opaque("c"), opaque(string(make([]byte, 65537))))
	expect(nfsOK, opaque("1"), opGetXattr, opaque("a"))
	expect(errTooSmall, nil, opListXattrs, word(0), word(0), word(23))
	expect(nfsOK, slices.Concat(word(0), word(1), word(1), opaque("a"), word(0)), opListXattrs, word(0), word(0),
		word(24))
	expect(nfsOK, slices.Concat(word(0), word(2), word(1), opaque("b"), word(1)), opListXattrs, word(0), word(1),
		word(24))
	expect(nfsOK, nil, opRemoveXattr, opaque("a"))
	expect(errNoXattr, nil, opGetXattr, opaque("a"))
}

func TestWhatThePoolLacksIsNotAdvertised(t *testing.T) {
	f := parallel(t)
	f.AddTree("plain", func(e *access.Export) { e.Capabilities = store.Capabilities{} })
	c := f.mount(1)
	file := must(c.Create(must(c.Lookup(nil, "plain")), "file")).Handle
	for _, op := range []nfsclient.Op{
		&nfs.NfsArgop4_OP_SEEK{}, &nfs.NfsArgop4_OP_ALLOCATE{}, &nfs.NfsArgop4_OP_DEALLOCATE{},
		&nfs.NfsArgop4_OP_CLONE{}, &nfs.NfsArgop4_OP_READ_PLUS{},
	} {
		f.want(nfs.NFS4ERR_NOTSUPP, c.On(file, op))
	}
	equal(f, "xattr_support", must(c.Number(file, int(attrXattrSupport))), 0)
	result, _ := c.rawOn(file, opGetXattr, opaque("a"))
	equal(f, "GETXATTR", result, errNotSupp)
}

func TestWalkingWithinACompound(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	dir := must(c.Mkdir(c.root, "dir"))
	link := must(c.Symlink(dir, "link", "/etc/passwd"))
	equal(f, "the parent", string(must(c.Walk(dir, &nfs.NfsArgop4_OP_LOOKUPP{}))), string(c.root))
	results := must(c.Do(link.Put(), &nfs.NfsArgop4_OP_READLINK{}))
	equal(f, "the target", string(nfsclient.Last[*nfs.NfsResop4_OP_READLINK](
		results).Opreadlink.(*nfs.Readlink4res_NFS4_OK).Resok4.Link), "/etc/passwd")
	f.want(nfs.NFS4ERR_WRONG_TYPE, c.On(dir, &nfs.NfsArgop4_OP_READLINK{}))

	// The current stateid and what is known of the file go with the filehandle.
	open := nfsclient.Opening{Name: "file", Access: nfsclient.Both, Create: &nfs.Createhow4_UNCHECKED4{}}.Op()
	save, restore := &nfs.NfsArgop4_OP_SAVEFH{}, &nfs.NfsArgop4_OP_RESTOREFH{}
	closeCurrent := &nfs.NfsArgop4_OP_CLOSE{Opclose: nfs.Close4args{OpenStateid: nfs.Stateid4{Seqid: 1}}}
	notDirectory := &nfs.NfsArgop4_OP_NVERIFY{Opnverify: nfs.Nverify4args{
		ObjAttributes: nfs.Fattr4{Attrmask: nfsclient.Bitmap(nfs.FATTR4_TYPE), AttrVals: word(typeDir)},
	}}
	f.ok(c.On(dir, open, save, dir.Put(), &nfs.NfsArgop4_OP_LOOKUPP{}, restore, notDirectory, closeCurrent))
	f.want(nfs.NFS4ERR_BAD_STATEID, c.On(dir, open, must(c.Lookup(dir, "file")).Put(), closeCurrent))
	f.want(nfs.NFS4ERR_SAME, c.On(dir, notDirectory))
	f.want(nfs.NFS4ERR_NOFILEHANDLE, c.On(dir, restore))
}
