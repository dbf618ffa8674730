package tree

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/test/need"
)

// serve copies the volume, and serves that copy together with others.
func (f *fixture) serve(name string, others ...ServedSnapshot) ServedSnapshot {
	f.t.Helper()
	s := ServedSnapshot{ID: store.NewID(), Name: name, Path: f.path("../" + name), CreatedAt: time.Now()}
	ok(f.t, os.Mkdir(s.Path, 0o777))
	ok(f.t, os.CopyFS(s.Path, os.DirFS(f.options.Directory)))
	f.SetSnapshots(append(others, s))
	return s
}

// namesIn lists a directory, one entry for each call.
func (f *fixture) namesIn(path string) (names []string) {
	f.t.Helper()
	var cookie uint64
	for eof := false; !eof; {
		var err error
		before := len(names)
		eof, err = f.ReadDir(root, f.handle(path), cookie, true, func(entry *Entry) bool {
			if len(names) > before {
				return false
			}
			names, cookie = append(names, entry.Name), entry.Cookie
			want(f.t, "the handle of "+entry.Name, entry.Handle == f.handle(path+"/"+entry.Name), true)
			return true
		})
		ok(f.t, err)
	}
	slices.Sort(names)
	return names
}

func TestSnapshotsCanBeBrowsedAndAreNotListed(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		wantErr(t, second(f.find(SnapshotsName)), unix.ENOENT)
		f.mkdir(root, "dir", 0o755)
		f.put("dir/file", "old")
		monday := f.serve("monday")
		f.put("dir/file", "new")
		used := f.usage()
		f.serve("tuesday", monday)

		want(t, "the root", f.namesIn("."), []string{"dir"})
		want(t, "the snapshots", f.namesIn(".snapshots"), []string{"monday", "tuesday"})
		want(t, "a snapshot", f.namesIn(".snapshots/monday/dir"), []string{"file"})
		f.wantContent(f.handle(".snapshots/Monday/dir/file"), "old")
		f.wantContent(f.handle(".snapshots/tuesday/dir/file"), "new")
		wantErr(t, second(f.find("dir/.snapshots")), unix.ENOENT)
		wantErr(t, second(f.find(".snapshots/monday/.snapshots")), unix.ENOENT)
		wantErr(t, second(f.find(".snapshots/friday")), unix.ENOENT)
		want(t, "usage", f.usage(), used)

		for path := ".snapshots/monday/dir"; path != "."; path = filepath.Dir(path) {
			parent, _, err := f.Parent(root, f.handle(path))
			ok(t, err)
			want(t, "the parent of "+path, parent == f.handle(filepath.Dir(path)), true)
		}
		filesystems := map[uint64]bool{}
		for _, path := range []string{
			".", ".snapshots", ".snapshots/monday", ".snapshots/tuesday/dir", ".snapshots/monday/dir",
		} {
			filesystems[f.attr(f.handle(path)).Filesystem] = true
		}
		want(t, "filesystems", len(filesystems), 4)
	})
}

func TestNothingChangesASnapshot(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		f.mkdir(root, "dir", 0o755)
		f.put("dir/file", "old")
		s := f.serve("monday")
		past := time.Unix(1e9, 0)
		paths := []string{s.Path + "/dir", s.Path + "/dir/file"}
		before := dump(t, s.Path, false)
		for _, path := range paths {
			ok(t, os.Chtimes(path, past, past))
		}

		file, live := f.handle(".snapshots/monday/dir/file"), f.handle("dir")
		for _, path := range []string{".snapshots", ".snapshots/monday", ".snapshots/monday/dir"} {
			dir := f.handle(path)
			for _, err := range []error{
				third(f.Create(root, dir, "file", Creation{Open: Read})),
				second(f.Mkdir(root, dir, "new", Changes{})),
				second(f.Symlink(root, dir, "new", "x", Changes{})),
				second(f.Mknod(root, dir, "new", FIFO, 0, 0, Changes{})),
				second(f.Link(root, f.handle("dir/file"), dir, "new")),
				second(f.Remove(root, dir, "file", RemoveAny)),
				third(f.Rename(root, dir, "file", live, "new")),
				third(f.Rename(root, live, "file", dir, "new")),
				second(f.SetAttr(root, dir, withMode(0))),
			} {
				wantErr(t, err, unix.EROFS)
			}
		}
		open, err := f.Open(root, file, Read)
		ok(t, err)
		defer open.Close()
		source := f.create(root, "source", 0o644)
		defer source.Close()
		for _, err := range []error{
			second(f.Open(root, file, Read|Write|OwnerOverride)),
			second(f.SetAttr(root, file, Changes{Fields: SetSize})),
			second(f.SetAttr(root, file, Changes{Fields: SetMtimeNow})),
			second(open.SetAttr(root, withMode(0))),
			second(f.SetXattr(root, file, "a", nil, XattrEither)),
			second(f.RemoveXattr(root, file, "a")),
			second(f.Mkdir(root, f.Root(), SnapshotsName, Changes{})),
			second(f.Remove(root, f.Root(), SnapshotsName, RemoveAny)),
			third(f.Rename(root, f.Root(), "dir", f.Root(), SnapshotsName)),
		} {
			wantErr(t, err, unix.EROFS)
		}
		wantErr(t, second(f.Link(root, file, live, "link")), unix.EXDEV)
		wantErr(t, third(open.CopyFrom(root, source, 0, 0, 0)), unix.EBADF)
		may, _, err := f.Access(root, file)
		ok(t, err)
		want(t, "permissions", may, MayRead)

		ok(t, third(source.CopyFrom(root, open, 0, 0, 0)))
		f.wantContent(source.Handle(), "old")
		f.namesIn(".snapshots/monday/dir")
		for _, path := range paths {
			var st unix.Stat_t
			ok(t, unix.Stat(path, &st))
			want(t, "the atime of "+path, st.Atim.Sec, past.Unix())
		}
		want(t, "the snapshot", dump(t, s.Path, false), before)
	})
}

func TestASnapshotKeepsThePermissionsOfItsDay(t *testing.T) {
	need.Root(t)
	f := newFixture(t)
	f.put("file", "secret")
	s := f.serve("monday")
	ok(t, os.Chown(s.Path+"/file", int(alice.UID), -1))
	ok(t, os.Chmod(s.Path+"/file", 0o600))
	wantErr(t, second(f.Open(bob, f.handle(".snapshots/monday/file"), Read|OwnerOverride)), unix.EACCES)
	open, err := f.Open(alice, f.handle(".snapshots/monday/file"), Read)
	ok(t, err)
	open.Close()
	ok(t, second(f.SetAttr(root, f.Root(), withMode(0o700))))
	wantErr(t, third(f.Lookup(alice, f.Root(), SnapshotsName)), unix.EACCES)
}

func TestHandlesOfSnapshots(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		f.put("file", "old")
		monday := f.serve("monday")
		tuesday := f.serve("tuesday", monday)
		ok(t, os.Remove(tuesday.Path+"/file"))
		ok(t, os.Link(monday.Path+"/file", tuesday.Path+"/file"))
		list := f.handle(".snapshots")
		first, shared := f.handle(".snapshots/monday/file"), f.handle(".snapshots/tuesday/file")
		for _, h := range []Handle{list, first, f.handle(".snapshots/monday")} {
			parsed, err := ParseHandle(h.Bytes())
			ok(t, err)
			want(t, "the parsed handle", parsed == h && !h.IsRoot(), true)
			for i := range h.Bytes() {
				changed := h
				changed.bytes[i] ^= 3 // Turns version 2 into 1.
				if parsed, err := ParseHandle(changed.bytes[:h.size()]); err == nil {
					wantErr(t, second(f.GetAttr(parsed)), unix.ESTALE)
				}
			}
		}
		retagged := first
		copy(retagged.bytes[first.macAt():], tuesday.ID[:tagBytes])
		wantErr(t, second(f.GetAttr(retagged)), unix.ESTALE)

		f.restart()
		f.SetSnapshots([]ServedSnapshot{monday, tuesday})
		f.attr(list)
		f.wantContent(first, "old")
		open, err := f.Open(root, first, Read)
		ok(t, err)
		f.served.closeIdle(time.Now().Add(time.Hour))
		ok(t, third(open.Read(make([]byte, 1), 0)))

		// The name comes back, as another snapshot.
		f.SetSnapshots([]ServedSnapshot{tuesday})
		ok(t, os.RemoveAll(monday.Path))
		f.serve("monday", tuesday)
		wantErr(t, third(open.Read(make([]byte, 1), 0)), unix.ESTALE)
		wantErr(t, second(f.get(first)), unix.ESTALE)
		f.attr(first)
		open.Close()
		wantErr(t, second(f.GetAttr(first)), unix.ESTALE)
		f.wantContent(shared, "old")

		f.served.closeIdle(time.Now().Add(time.Hour))
		want(t, "trees left open", len(f.served.retired) == 0 && f.served.named("tuesday").files == nil, true)
		f.wantContent(shared, "old")
		f.Stop(os.ErrClosed)
		wantErr(t, second(f.get(shared)), unix.EIO)
	})
}

func TestAUsersOwnSnapshotsDirectoryComesFirst(t *testing.T) {
	f := newFixture(t)
	f.mkdir(root, SnapshotsName, 0o755)
	f.put(".snapshots/mine", "kept")
	f.serve("monday")
	want(t, "the root", f.namesIn("."), []string{SnapshotsName})
	want(t, "the user's directory", f.namesIn(SnapshotsName), []string{"mine"})
	f.rename(SnapshotsName, "moved")
	f.wantContent(f.handle(".snapshots/monday/.snapshots/mine"), "kept")

	// Samba's mount point is hidden, but only while it is empty.
	ok(t, unix.Mkdir(f.path(SnapshotsName), MountPointMode))
	want(t, "the root", f.namesIn("."), []string{"moved"})
	want(t, "the snapshots", f.namesIn(SnapshotsName), []string{"monday"})
	if Privileged() {
		ok(t, os.WriteFile(f.path(".snapshots/mine"), nil, 0o644))
		want(t, "the user's directory", f.namesIn(SnapshotsName), []string{"mine"})
	}
	ok(t, os.Chmod(f.path(SnapshotsName), 0o755))
}
