package nfs3

import (
	"bytes"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/test/need"
)

func TestLibnfs(t *testing.T) {
	need.Program(t, "nfs-cp", "nfs-ls", "nfs-cat")
	c := start(t, time.Hour)
	_, port, _ := net.SplitHostPort(c.address)
	run := func(program string, args ...string) string {
		t.Helper()
		args[len(args)-1] = fmt.Sprintf("nfs://127.0.0.1/vol%s?nfsport=%s&mountport=%[2]s", args[len(args)-1], port)
		output, err := exec.Command(program, args...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v\n%s", program, err, output)
		}
		return string(output)
	}
	text, source := strings.Repeat("0123456789abcde", 250001), filepath.Join(t.TempDir(), "source")
	must(t, os.WriteFile(source, []byte(text), 0o644))
	must(t, os.Mkdir(filepath.Join(c.volume.Path, "sub"), 0o777))
	run("nfs-cp", source, "/sub/copy")
	if run("nfs-cat", "/sub/copy") != text {
		t.Fatal("the copy differs")
	}
	for i := range 999 {
		must(t, os.WriteFile(filepath.Join(c.volume.Path, "sub", fmt.Sprint("name-", i)), nil, 0o644))
	}
	if listing := run("nfs-ls", "/sub"); strings.Count(listing, "name-") != 999 ||
		!strings.Contains(listing, "3750015 copy") {
		t.Fatalf("the listing is:\n%.500s", listing)
	}
}

func TestCreate(t *testing.T) {
	c := start(t, time.Hour)
	const unchecked, guarded, exclusive = 0, 1, 2
	file := c.create(c.root, "file")
	c.write(nfsOK, file, 0, "text")
	c.call(errExist, procCreate, c.root, "file", guarded, noAttrs)
	c.call(errExist, procCreate, c.root, "file", exclusive, uint64(7))
	if c.make(procCreate, c.root, "file", unchecked, withMode(0)); c.attr(file).size != 4 ||
		c.attr(file).mode != 0o644 {
		t.Fatal("an unchecked create changed the file")
	}
	if c.make(procCreate, c.root, "file", unchecked, words{0, 0, 0, 1, 0, 0, 0, 0}); c.attr(file).size != 0 {
		t.Fatal("a size of 0 did not truncate the file")
	}
	first := c.make(procCreate, c.root, "once", exclusive, uint64(7))
	if !bytes.Equal(c.make(procCreate, c.root, "once", exclusive, uint64(7)), first) {
		t.Fatal("the same verifier gave another file")
	}
	c.call(errExist, procCreate, c.root, "once", exclusive, uint64(8))
}

func TestWritesSayHowStableTheyAre(t *testing.T) {
	c := start(t, time.Hour)
	file := c.create(c.root, "file")
	var verifier uint64
	for stable := range 3 {
		r := c.write(nfsOK, file, stable, "text")
		r.Bool()
		if after, count, committed := readPostOp(r), r.Uint32(), r.Uint32(); after.size != 4 || count != 4 ||
			committed != uint32(stable) {
			t.Fatalf("stability %d gave size %d, count %d, committed %d", stable, after.size, count, committed)
		}
		verifier = r.Uint64()
	}
	commit := func() uint64 {
		r := c.call(nfsOK, procCommit, file, uint64(0), 0)
		r.Bool()
		readPostOp(r)
		return r.Uint64()
	}
	if commit() != verifier {
		t.Fatal("the verifier changed for no reason")
	}
	c.volume.Change(func(e *access.Export) { e.Unavailable = "offline" })
	c.call(errJukebox, procGetattr, file)
	c.volume.Change(func(e *access.Export) { e.Unavailable = "" })
	if commit() == verifier {
		t.Fatal("the verifier outlived the tree")
	}
	for _, offset := range []uint64{4, math.MaxInt64 - 1, math.MaxUint64} {
		r := c.call(nfsOK, procRead, file, offset, -1)
		if readPostOp(r); r.Uint32() != 0 || !r.Bool() {
			t.Errorf("a read at %d did not find the end", offset)
		}
	}
}

func TestTheLibrarysRepliesCarryTrueAttributes(t *testing.T) {
	c := start(t, time.Hour)
	dir := c.make(procMkdir, c.root, "dir", withMode(0o1775))
	file := c.create(dir, "file")
	c.call(nfsOK, procSetattr, file, words{1, 0o2755, 0, 0, 1, 0, 1 << 20, 2, 5, 0, 2, 1 << 31, 9}, 0)
	got := c.attr(file)
	if got.mode != 0o2755 || got.size != 1<<20 || got.used >= got.size || got.atime != 5<<32 || got.mtime != 1<<63|9 ||
		got.ctime == got.mtime {
		t.Fatalf("the file has %+v", got)
	}
	c.call(errNotSync, procSetattr, file, noAttrs, 1, got.mtime)
	c.call(nfsOK, procSetattr, file, noAttrs, 1, got.ctime)

	c.call(nfsOK, procRename, c.root, "dir", c.root, "moved")
	for name, want := range map[string]handle{"file": file, ".": dir, "..": c.root} {
		r := c.call(nfsOK, procLookup, dir, name)
		if !bytes.Equal(r.Opaque(64), want) || readPostOp(r) != c.attr(want) || readPostOp(r) != c.attr(dir) {
			t.Errorf("%q is not the file that it should be", name)
		}
	}
	if !bytes.Equal(c.call(nfsOK, procLookup, c.root, "..").Opaque(64), c.root) || c.attr(dir).mode != 0o1775 {
		t.Error("the root has a parent, or the directory lost its mode")
	}
	r := c.call(nfsOK, procFsstat, c.root)
	if readPostOp(r); r.Uint64() != 1<<30 {
		t.Error("FSSTAT does not show the volume's size")
	}
}

func TestStatuses(t *testing.T) {
	c := start(t, time.Hour)
	c.store.AddTree("other")
	other := c.mount(nfsOK, "other/")
	dir := c.make(procMkdir, c.root, "dir", noAttrs)
	file, gone := c.create(dir, "file"), c.create(dir, "gone")
	out := c.make(procSymlink, c.root, "out", noAttrs, "..")
	c.call(nfsOK, procRemove, dir, "gone")
	c.call(nfsOK, procLink, file, c.root, "link")
	forged := handle(bytes.Clone(file))
	forged[len(forged)-1]++

	c.call(errExist, procMkdir, c.root, "dir", noAttrs)
	c.call(errExist, procMkdir, c.root, "link", noAttrs)
	c.call(errExist, procSymlink, c.root, "out", noAttrs, "x")
	c.call(errExist, procCreate, c.root, "out", 0, noAttrs)
	c.call(errNotEmpty, procRmdir, c.root, "dir")
	c.call(errIsDir, procRemove, c.root, "dir")
	c.call(errNotDir, procRmdir, dir, "file")
	c.call(errNoEnt, procLookup, dir, "gone")
	c.call(errNoEnt, procRename, dir, "gone", dir, "new")
	c.call(errStale, procGetattr, gone)
	c.call(errStale, procGetattr, forged)
	c.call(errStale, procLookup, forged, "x")
	c.call(errStale, procFsstat, forged)
	c.call(errBadHandle, procGetattr, handle("junk"))
	c.call(errXDev, procRename, dir, "file", other, "file")
	c.call(errXDev, procLink, file, other, "file")
	c.call(errAcces, procLookup, c.root, "dir/file")
	c.call(errAcces, procMkdir, c.root, "../up", noAttrs)
	c.call(errAcces, procRename, dir, "file", c.root, "../up")
	c.call(errAcces, procRemove, dir, "file\x00")
	c.call(errNameTooLong, procLookup, dir, strings.Repeat("n", 256))
	c.call(errNotDir, procLookup, out, "x")
	c.call(errNotDir, procCreate, out, "x", 0, noAttrs)
	c.call(errNotDir, procReaddir, file, uint64(0), uint64(0), 4096)
	c.call(errInval, procRead, out, uint64(0), 1)
	c.call(errInval, procReadlink, file)
	c.call(errBadType, procMknod, dir, "x", 1)
	c.call(errTooSmall, procReaddir, dir, uint64(0), uint64(0), 8)
	c.call(errFBig, procWrite, file, uint64(math.MaxInt64), 1, 0, "x")
	c.mount(errNotDir, "/vol/out")
	c.mount(errAcces, "/vol/..")
	c.mount(errNoEnt, "/vol/missing")

	c.volume.Change(func(e *access.Export) { e.SizeBytes = 1 })
	c.write(errNoSpc, file, 0, "text")
	c.call(errNoSpc, procMkdir, c.root, "more", noAttrs)
}

func TestAListingHoldsWhileNamesGo(t *testing.T) {
	for _, proc := range []uint32{procReaddir, procReaddirplus} {
		c := start(t, time.Hour)
		unseen := map[string]bool{".": true, "..": true}
		for i := range 300 {
			unseen[fmt.Sprint(i)] = true
			must(t, os.WriteFile(filepath.Join(c.volume.Path, fmt.Sprint(i)), nil, 0o644))
		}
		var cookie uint64
		for eof := false; !eof; {
			r := c.call(nfsOK, proc, c.root, cookie, uint64(0), 400, 400)
			if len(r.Rest()) > 400 {
				t.Fatalf("a page has %d bytes", len(r.Rest()))
			}
			readPostOp(r)
			for r.Uint64(); r.Bool(); {
				fileID, name := r.Uint64(), string(r.Opaque(255))
				if cookie = r.Uint64(); !unseen[name] {
					t.Fatalf("%q came twice", name)
				}
				if proc == procReaddirplus &&
					(readPostOp(r).fileID != fileID || !r.Bool() || c.attr(r.Opaque(64)).fileID != fileID) {
					t.Fatalf("%q has another file's details", name)
				}
				if delete(unseen, name); name[0] != '.' {
					must(t, os.Remove(filepath.Join(c.volume.Path, name)))
				}
			}
			eof = r.Bool()
			must(t, r.Err())
		}
		if len(unseen) > 0 {
			t.Fatalf("procedure %d missed %d names", proc, len(unseen))
		}
	}
}
