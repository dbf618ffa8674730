package tree

import (
	"bytes"
	"context"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
)

// Clients keep handles across upgrades, so this value must never change.
func TestHandleFormat(t *testing.T) {
	handles := &issuer{
		volumeID: store.ID{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12},
		signer:   newSigner([]byte("0123456789abcdef"), []byte("root")),
	}
	h := handles.newHandle(kindKernel, 0x97, []byte("fid456"))
	want(t, "the handle", hex.EncodeToString(h.Bytes()),
		"01019706"+"0102030405060708090a0b0c"+"6669643435360000"+"1b961a14484c97b198df95a788fb5837")
	longest := handles.newHandle(kindKernel, 0x97, make([]byte, 32))
	want(t, "the length of Lustre's", len(longest.Bytes()), MaxHandleBytes)
}

func TestHandlesFollowTheirFiles(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		dir := f.mkdir(root, "a", 0o755)
		file := f.put("a/file", "data")
		ok(t, second(f.Link(root, file, f.Root(), "link")))
		want(t, "one handle for both names", f.handle("link") == file, true)
		f.remove("link")
		f.rename("a", "b")
		f.wantContent(file, "data")

		ok(t, os.Rename(f.path("b"), f.path("c")))
		f.wantContent(file, "data")
		f.restart()
		f.wantContent(file, "data")
		parent, _, err := f.Parent(root, dir)
		ok(t, err)
		want(t, "the parent is the root", parent == f.Root() && parent.IsRoot(), true)
		wantErr(t, third(f.Parent(root, parent)), unix.ENOENT)
	})
}

// git and maildirs put each file in place with a link and a removal.
func TestALinkAndARemovalCostNoWalk(t *testing.T) {
	f := newFixture(t, withIndex)
	file := f.put("temporary", "data")
	ok(t, second(f.Commit(file)))
	ok(t, second(f.Link(root, file, f.Root(), "final")))
	f.remove("temporary")
	f.wantContent(file, "data")
	want(t, "walks", f.files.index.walks, 0)
}

func TestAReusedInodeDoesNotReviveAHandle(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		old := f.put("file", "old")
		f.remove("file")
		f.put("file", "new")
		wantErr(t, second(f.get(old)), unix.ESTALE)
		f.restart()
		wantErr(t, second(f.get(old)), unix.ESTALE)
	})
}

func TestEveryBitOfAHandleIsChecked(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		for _, good := range []Handle{f.put("file", "data"), f.Root()} {
			for bit := range len(good.Bytes()) * 8 {
				wire := bytes.Clone(good.Bytes())
				wire[bit/8] ^= 1 << (bit % 8)
				if h, err := ParseHandle(wire); err == nil {
					wantErr(t, second(f.GetAttr(h)), unix.ESTALE)
				}
			}
		}
	})
}

func TestAnotherVolumesHandleIsStale(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		other := newFixture(t, func(o *Options) { o.Capabilities = f.options.Capabilities })
		foreign := other.put("file", "secret")
		wantErr(t, second(f.get(foreign)), unix.ESTALE)
		wantErr(t, second(f.GetAttr(other.Root())), unix.ESTALE)
		wantErr(t, second(f.Link(root, foreign, f.Root(), "stolen")), unix.ESTALE)
		copy(foreign.bytes[volumeAt:], f.files.issuer.volumeID[:])
		wantErr(t, second(f.get(foreign)), unix.ESTALE)
	})
}

func TestARestoreMakesHandlesStale(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		file, top := f.put("file", "data"), f.Root()
		ok(t, f.Close())
		// The old directory is still there, so its files could be opened.
		ok(t, os.Rename(f.options.Directory, f.options.Directory+".old"))
		ok(t, os.Mkdir(f.options.Directory, 0o700))
		ok(t, second(Copy(context.Background(), f.options.Directory+".old", f.options.Directory, CopyOptions{})))
		f.open()
		want(t, "the tree owns the old handle", f.Issued(file), false)
		wantErr(t, second(f.get(file)), unix.ESTALE)
		restored, _, err := f.Lookup(root, top, "file")
		ok(t, err)
		f.wantContent(restored, "data")
	})
}

func FuzzHandle(fuzz *testing.F) {
	fixtures := []*fixture{newFixture(fuzz), newFixture(fuzz, withIndex)}
	issued := map[Handle]bool{}
	for _, f := range fixtures {
		for _, h := range []Handle{f.Root(), f.put("file", "data"), f.mkdir(root, "dir", 0o755)} {
			issued[h] = true
			fuzz.Add(bytes.Clone(h.Bytes()))
			fuzz.Add(append(bytes.Clone(h.Bytes()), 0))
		}
	}
	fuzz.Add([]byte{})
	fuzz.Add(append([]byte{handleVersion, kindKernel, 1, 255}, make([]byte, 284)...))
	fuzz.Fuzz(func(t *testing.T, wire []byte) {
		h, err := ParseHandle(wire)
		if err != nil {
			wantErr(t, err, ErrBadHandle)
			return
		}
		want(t, "the wire form", h.Bytes(), wire)
		for _, f := range fixtures {
			if issued[h] && h.Volume() == f.files.issuer.volumeID {
				ok(t, second(f.GetAttr(h)))
			} else {
				wantErr(t, second(f.GetAttr(h)), unix.ESTALE)
			}
		}
	})
}

func TestBadNamesReachNothing(t *testing.T) {
	f := newFixture(t)
	dir, file := f.mkdir(root, "dir", 0o755), f.put("dir/file", "data")
	before := dump(t, filepath.Dir(f.options.Directory), true)
	for name, expected := range map[string]error{
		"": unix.EINVAL, ".": ErrBadName, "..": ErrBadName, "../x": ErrBadName, "/tmp": ErrBadName, "a/b": ErrBadName,
		"file\x00x": ErrBadName, strings.Repeat("x", 256): unix.ENAMETOOLONG,
	} {
		for _, err := range []error{
			third(f.Lookup(root, dir, name)),
			third(f.Create(root, dir, name, Creation{})),
			second(f.Mkdir(root, dir, name, Changes{})),
			second(f.Symlink(root, dir, name, "x", Changes{})),
			second(f.Mknod(root, dir, name, FIFO, 0, 0, Changes{})),
			second(f.Link(root, file, dir, name)),
			second(f.Remove(root, dir, name, RemoveAny)),
			third(f.Rename(root, dir, name, dir, "x")),
			third(f.Rename(root, dir, "file", dir, name)),
		} {
			wantErr(t, err, expected)
		}
	}
	want(t, "the volume and its surroundings", dump(t, filepath.Dir(f.options.Directory), true), before)
}

// outside makes a directory beside the volume, with one file.
func (f *fixture) outside() string {
	dir := f.path("../outside")
	ok(f.t, os.Mkdir(dir, 0o777))
	ok(f.t, os.WriteFile(filepath.Join(dir, "secret"), []byte("secret"), 0o666))
	return dir
}

func TestSymlinksAreNeverFollowed(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		outside := f.outside()
		before := dump(t, outside, true)
		for name, target := range map[string]string{
			"dir": outside, "file": outside + "/secret", "new": outside + "/new",
		} {
			made, err := f.Symlink(root, f.Root(), name, target, Changes{})
			ok(t, err)
			link := made.Handle
			wantErr(t, third(f.Lookup(root, link, "secret")), unix.ELOOP)
			wantErr(t, second(f.Mkdir(root, link, "x", Changes{})), unix.ELOOP)
			wantErr(t, second(f.ReadDir(root, link, 0, false, nil)), unix.ELOOP)
			wantErr(t, second(f.Open(root, link, Read)), unix.ELOOP)
			wantErr(t, second(f.NewLocker(link)), unix.ELOOP)
			wantErr(t, third(f.Create(root, f.Root(), name, Creation{Open: Write})), unix.ELOOP)
			wantErr(t, second(f.SetAttr(root, link, Changes{Fields: SetSize})), unix.ELOOP)
			wantErr(t, second(f.SetXattr(root, link, "x", nil, XattrEither)), unix.EPERM)
			self := server()
			attr, err := f.SetAttr(root, link, Changes{
				Fields: SetMode | SetGID | SetMtime, GID: self.GID, Mtime: made.Attr.Mtime.AddDate(-1, 0, 0),
			})
			ok(t, err)
			want(t, "the symlink's own mtime", attr.Mtime, made.Attr.Mtime.AddDate(-1, 0, 0))
			ok(t, second(f.Link(root, link, f.Root(), name+"2")))
			got, err := f.Readlink(f.handle(name + "2"))
			ok(t, err)
			want(t, "the target", got, target)
		}
		want(t, "the directory outside", dump(t, outside, true), before)
	})
}

func TestSpecialFilesAreNeverOpened(t *testing.T) {
	f := newFixture(t)
	made, err := f.Mknod(root, f.Root(), "fifo", FIFO, 0, 0, withMode(0o666))
	ok(t, err)
	want(t, "type", made.Attr.Type, FIFO)
	wantErr(t, second(f.Open(root, made.Handle, Read)), ErrWrongType)
	wantErr(t, third(f.Create(root, f.Root(), "fifo", Creation{Open: Read})), ErrWrongType)
	wantErr(t, second(f.Commit(made.Handle)), ErrWrongType)
	ok(t, second(f.SetAttr(root, made.Handle, withMode(0o600))))
	wantErr(t, second(f.Mknod(alice, f.Root(), "device", CharDevice, 1, 3, Changes{})), unix.EPERM)

	f.SetOutsideWriters(true)
	for _, kind := range []Type{BlockDevice, CharDevice} {
		wantErr(t, second(f.Mknod(root, f.Root(), "device", kind, 240, 3, Changes{})), unix.EPERM)
	}
	ok(t, second(f.Mknod(root, f.Root(), "socket", Socket, 0, 0, Changes{})))
}

func TestWhatIsMovedOutIsStale(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		outside := f.outside()
		dir, sub := f.mkdir(root, "dir", 0o755), f.mkdir(root, "dir/sub", 0o755)
		inner, file := f.put("dir/inner", "data"), f.put("file", "data")
		f.restart()
		busy, err := f.resolve(sub)
		ok(t, err)
		defer busy.release()
		ok(t, os.Rename(f.path("dir"), outside+"/dir"))
		// Its path now begins as the volume's does.
		ok(t, os.Rename(f.path("file"), f.options.Directory+"-file"))
		for _, h := range []Handle{dir, sub, inner, file} {
			wantErr(t, second(f.GetAttr(h)), unix.ESTALE)
		}
		wantErr(t, third(f.Parent(root, dir)), unix.ESTALE)
	})
}

func TestHandlesOutliveARenameOfTheRoot(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		dir, file := f.mkdir(root, "dir", 0o755), f.put("dir/file", "data")
		ok(t, f.files.nodes.syncClosedDirty())
		ok(t, os.Rename(f.options.Directory, f.options.Directory+".moved"))
		f.wantContent(file, "data")
		ok(t, second(f.GetAttr(dir)))
	})
}

func TestNoRenameRaceLeadsOut(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		outside := f.outside()
		dir := f.mkdir(root, "dir", 0o755)
		ok(t, os.Symlink(outside, f.path("link")))
		ctx, stop := context.WithCancel(context.Background())
		var mover sync.WaitGroup
		mover.Go(func() {
			for ctx.Err() == nil {
				_ = os.Rename(f.path("dir"), outside+"/dir")
				_ = os.Rename(f.path("link"), f.path("dir"))
				_ = os.Rename(f.path("dir"), f.path("link"))
				_ = os.Rename(outside+"/dir", f.path("dir"))
			}
		})
		defer mover.Wait()
		defer stop()
		for range 2000 {
			if parent, _, err := f.Parent(root, dir); err == nil && parent != f.Root() {
				t.Fatal("got a handle for a directory outside")
			}
			if h, _, err := f.Lookup(root, f.Root(), "dir"); err == nil && third(f.Lookup(root, h, "secret")) == nil {
				t.Fatal("got a handle for a file outside")
			}
		}
	})
}

func TestNoMountIsCrossed(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		outside := f.outside()
		f.mkdir(root, "other", 0o755)
		f.mkdir(root, "bound", 0o755)
		mountTmpfs(t, f.path("other"), "")
		ok(t, unix.Mount(outside, f.path("bound"), "", unix.MS_BIND, ""))
		defer func() { ok(t, unix.Unmount(f.path("bound"), unix.MNT_DETACH)) }()
		for _, name := range []string{"other", "bound"} {
			wantErr(t, third(f.Lookup(root, f.Root(), name)), unix.EACCES)
			wantErr(t, second(f.Remove(root, f.Root(), name, RemoveAny)), unix.EACCES)
		}
		ok(t, second(f.ReadDir(root, f.Root(), 0, true, func(entry *Entry) bool {
			wantErr(t, entry.Err, unix.EACCES)
			return true
		})))
		want(t, "files in a snapshot", len(dump(t, f.snapshot(t, func() {}), false)), 1)
	})
}
