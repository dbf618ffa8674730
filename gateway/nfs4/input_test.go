package nfs4

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	nfs "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"stowage.dev/stowage/test/nfsclient"
)

func TestNoChangedHandleReachesAFile(t *testing.T) {
	f := parallel(t)
	other := f.AddTree("other")
	c := f.mount(1)
	file := c.create("file")
	refused := func(h nfsclient.Handle) {
		t.Helper()
		for _, err := range []error{
			c.On(h), only(c.Number(h, nfs.FATTR4_SIZE)), only(c.Read(nfsclient.File{Handle: h}, 0, 1)),
		} {
			if !errors.Is(err, nfsclient.Status(nfs.NFS4ERR_BADHANDLE)) {
				f.want(nfs.NFS4ERR_STALE, err)
			}
		}
	}
	for i := range file.Handle {
		forged := slices.Clone(file.Handle)
		forged[i] ^= 1
		refused(forged)
		refused(file.Handle[:i])
	}
	refused(bytes.Replace(file.Handle, f.data.ID[:], other.ID[:], 1))

	elsewhere := must(c.Lookup(nil, "other"))
	f.want(nfs.NFS4ERR_XDEV, c.Link(file.Handle, elsewhere, "link"))
	f.want(nfs.NFS4ERR_XDEV, c.Rename(c.root, "file", elsewhere, "moved"))
	f.want(nfs.NFS4ERR_BAD_STATEID, only(c.Read(nfsclient.File{
		Handle: must(c.Create(elsewhere, "file")).Handle, State: file.State,
	}, 0, 1)))
}

func TestNoNameOrSymlinkLeadsOutOfAVolume(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	file := c.create("file")
	for name, want := range map[string]nfs.Nfsstat4{
		".": nfs.NFS4ERR_BADNAME, "..": nfs.NFS4ERR_BADNAME, "../up": nfs.NFS4ERR_BADNAME,
		"a\x00b":                 nfs.NFS4ERR_BADNAME,
		strings.Repeat("x", 256): nfs.NFS4ERR_NAMETOOLONG,
	} {
		for _, err := range []error{
			only(c.Lookup(c.root, name)), only(c.Create(c.root, name)), only(c.Mkdir(c.root, name)),
			c.Remove(c.root, name),
			c.Link(file.Handle, c.root, name), c.Rename(c.root, "file", c.root, name),
			c.Rename(c.root, name, c.root, "x"),
		} {
			f.want(want, err)
		}
	}

	f.ok(os.WriteFile(filepath.Join(f.Dir, "secret"), []byte("secret"), 0o666))
	up := must(c.Symlink(c.root, "up", ".."))
	out := must(c.Symlink(c.root, "out", "../secret"))
	for _, err := range []error{
		only(c.Lookup(up, "secret")), only(c.Create(c.root, "out")), only(c.Read(nfsclient.File{Handle: out}, 0, 9)),
		c.Truncate(nfsclient.File{Handle: out}, 0),
	} {
		f.want(nfs.NFS4ERR_SYMLINK, err)
	}
}

func TestNamesAreBytes(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	const name = "caf\xe9\n\xff"
	result, _ := c.rawOn(c.root, opCreate, word(typeDir), opaque(name), word(0), word(0))
	equal(f, "CREATE", result, nfsOK)
	must(os.Stat(filepath.Join(f.data.Path, name)))
	_, listing := c.rawOn(c.root, opReaddir, make([]byte, 16), word(999), word(999), word(0))
	equal(f, "it is listed", bytes.Contains(listing, opaque(name)), true)
}

func TestEndlessAndHugeRequestsAreRefused(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	file := c.create("file")
	state := nfsclient.Encode(&file.State)
	huge := word(1<<32 - 1)
	for code, args := range map[opcode][][]byte{
		opWrite: {state, make([]byte, 12), huge}, opLookup: {huge}, opGetattr: {huge}, opTestStateID: {huge},
		opSetattr: {state, word(0), huge}, opPutFH: {opaque(strings.Repeat("x", fhSize+1))},
	} {
		result, _ := c.rawOn(file.Handle, code, args...)
		equal(f, "a huge length", result, errBadXDR)
	}

	f.ok(c.Truncate(file, 1<<29))
	read := &nfs.NfsArgop4_OP_READ{Opread: nfs.Read4args{Stateid: file.State, Count: 1 << 20}}
	f.want(nfs.NFS4ERR_REP_TOO_BIG, c.On(file.Handle, slices.Repeat([]nfsclient.Op{read}, 60)...))
	f.want(nfs.NFS4ERR_TOO_MANY_OPS,
		only(nfsclient.Decode(c.raw(1<<32-2, bytes.Repeat(word(uint32(opPutRootFH)), 200_000)))))
}

// sampleOps holds one of nearly every operation, on a file with the current stateid.
func sampleOps() [][]byte {
	current := nfs.Stateid4{Seqid: 1}
	mode := nfs.Fattr4{Attrmask: nfsclient.Bitmap(nfs.FATTR4_MODE), AttrVals: word(0o644)}
	samples := [][]byte{
		slices.Concat(word(uint32(opSetXattr)), word(0), opaque("a"), opaque("b")),
		slices.Concat(word(uint32(opListXattrs)), make([]byte, 8), word(99)),
	}
	for _, op := range []nfsclient.Op{
		nfsclient.Opening{Name: "x", Access: nfsclient.Both, Create: &nfs.Createhow4_GUARDED4{Createattrs: mode}}.Op(),
		mkdirOp("dir"), bindOp([16]byte{}),
		&nfs.NfsArgop4_OP_ACCESS{}, &nfs.NfsArgop4_OP_COMMIT{}, &nfs.NfsArgop4_OP_LINK{}, &nfs.NfsArgop4_OP_LOOKUP{},
		&nfs.NfsArgop4_OP_REMOVE{}, &nfs.NfsArgop4_OP_RENAME{}, &nfs.NfsArgop4_OP_SECINFO{},
		&nfs.NfsArgop4_OP_SECINFO_NO_NAME{},
		&nfs.NfsArgop4_OP_SEEK{}, &nfs.NfsArgop4_OP_ALLOCATE{}, &nfs.NfsArgop4_OP_COPY{}, &nfs.NfsArgop4_OP_CLONE{},
		&nfs.NfsArgop4_OP_FREE_STATEID{}, &nfs.NfsArgop4_OP_DESTROY_SESSION{}, &nfs.NfsArgop4_OP_DESTROY_CLIENTID{},
		&nfs.NfsArgop4_OP_CREATE_SESSION{}, &nfs.NfsArgop4_OP_BACKCHANNEL_CTL{}, &nfs.NfsArgop4_OP_RECLAIM_COMPLETE{},
		&nfs.NfsArgop4_OP_EXCHANGE_ID{
			OpexchangeId: nfs.ExchangeId4args{EiaStateProtect: &nfs.StateProtect4A_SP4_NONE{}},
		},
		&nfs.NfsArgop4_OP_CLOSE{Opclose: nfs.Close4args{OpenStateid: current}},
		&nfs.NfsArgop4_OP_OPEN_DOWNGRADE{OpopenDowngrade: nfs.OpenDowngrade4args{OpenStateid: current, ShareAccess: 1}},
		&nfs.NfsArgop4_OP_GETATTR{Opgetattr: nfs.Getattr4args{AttrRequest: []uint32{1<<32 - 1}}},
		&nfs.NfsArgop4_OP_VERIFY{Opverify: nfs.Verify4args{ObjAttributes: mode}},
		&nfs.NfsArgop4_OP_SETATTR{Opsetattr: nfs.Setattr4args{ObjAttributes: mode}},
		&nfs.NfsArgop4_OP_READDIR{Opreaddir: nfs.Readdir4args{Maxcount: 999}},
		&nfs.NfsArgop4_OP_READ{Opread: nfs.Read4args{Stateid: current, Count: 9}},
		&nfs.NfsArgop4_OP_WRITE{Opwrite: nfs.Write4args{Stateid: current, Data: []byte("data")}},
		&nfs.NfsArgop4_OP_TEST_STATEID{OptestStateid: nfs.TestStateid4args{TsStateids: []nfs.Stateid4{current}}},
		&nfs.NfsArgop4_OP_LOCKT{Oplockt: nfs.Lockt4args{Locktype: nfs.READ_LT, Length: 1}},
		&nfs.NfsArgop4_OP_LOCKU{Oplocku: nfs.Locku4args{Locktype: nfs.READ_LT, LockStateid: current, Length: 1}},
		&nfs.NfsArgop4_OP_LOCK{Oplock: nfs.Lock4args{
			Locktype: nfs.WRITEW_LT, Length: 9,
			Locker: &nfs.Locker4_TRUE{OpenOwner: nfs.OpenToLockOwner4{OpenStateid: current}},
		}},
	} {
		samples = append(samples, nfsclient.Encode(op))
	}
	return samples
}

func TestAnOperationThatIsCutShortIsBadXDR(t *testing.T) {
	f := parallel(t)
	c := f.mount(1)
	put := nfsclient.Encode(c.create("file").Handle.Put())
	for _, op := range sampleOps() {
		for size := 0; size < len(op); size += 4 {
			if reply := c.raw(2, put, op[:size]); status(binary.BigEndian.Uint32(reply)) != errBadXDR {
				t.Errorf("%d bytes of %x got %v", size, op, only(nfsclient.Decode(reply)))
			}
		}
	}
}

// FuzzCompound requires that whatever follows a PUTFH or an OPEN gets a well-formed reply within the session's
// limit, and that all state can be given up afterwards. Run it with -fuzzminimizetime 0: coverage varies with
// the scheduling of a live server, so shrinking an input only stalls.
func FuzzCompound(fuzz *testing.F) {
	for _, op := range sampleOps() {
		fuzz.Add(uint8(0), uint8(1), op)
		fuzz.Add(uint8(1), uint8(2), slices.Concat(op, op))
		fuzz.Add(uint8(2), uint8(1), op)
	}
	f := newFixture(fuzz)
	fuzz.Fuzz(func(t *testing.T, where, count uint8, ops []byte) {
		c := &client4{Client: must(nfsclient.Connect(nfsclient.Options{Address: f.address}))}
		defer c.Disconnect()
		root, save := nfsclient.Handle(nil).Put(), &nfs.NfsArgop4_OP_SAVEFH{}
		volume := &nfs.NfsArgop4_OP_LOOKUP{Oplookup: nfs.Lookup4args{Objname: "data"}}
		open := nfsclient.Opening{Name: "file", Access: nfsclient.Both, Create: &nfs.Createhow4_UNCHECKED4{}}.Op()
		start := [][]nfsclient.Op{{root, volume, save}, {root, volume, open, save}, {root, save}}[where%3]

		reply := c.raw(uint32(len(start))+uint32(count%16), nfsclient.Encode(start...), ops[:min(len(ops), 1<<16)])
		_, err := nfsclient.Decode(reply)
		// The independent codec knows neither extended attributes nor names that aren't UTF-8.
		beyondCodec := bytes.ContainsAny(ops, "\x48\x49\x4a\x4b") || bytes.Contains(ops, word(uint32(opReaddir)))
		if _, answered := errors.AsType[nfsclient.Status](err); err != nil && !answered && !beyondCodec {
			t.Fatalf("%v: %x", err, reply)
		}
		f.advance(2 * courtesy)
		if used := f.used(); used != (usage{}) {
			t.Fatalf("the server still holds %v", used)
		}
	})
}
