package tree

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/need"
)

var directoryNames = flag.Int("names", 2000, "the size of the directory that is listed")

func TestCreateModes(t *testing.T) {
	f := newFixture(t)
	create := func(name string, how Creation) (Made, error) {
		file, made, err := f.Create(alice, f.Root(), name, how)
		if err == nil {
			file.Close()
		}
		return made, err
	}
	h := f.put("old", "data")
	made, err := create("old", Creation{Attrs: Changes{Fields: SetSize | SetMode}, Open: Read})
	ok(t, err)
	want(t, "existed, with its handle", made.Existed && made.Handle == h, true)
	f.wantContent(h, "data")
	wantErr(t, second(create("old", Creation{Mode: Guarded})), unix.EEXIST)
	f.mkdir(root, "dir", 0o755)
	wantErr(t, second(create("dir", Creation{})), unix.EISDIR)

	how := Creation{
		Mode: Exclusive, Verifier: [8]byte{0xff, 2, 3, 4, 0xff, 6, 7, 8}, Attrs: withMode(0o444), Open: Write,
	}
	first, err := create("new", how)
	ok(t, err)
	want(t, "the directory changed at once", first.Dir.Atomic && first.Dir.Before < first.Dir.After, true)
	want(t, "the directory's change attribute", f.attr(f.Root()).Change, first.Dir.After)
	f.restart()
	again, err := create("new", how)
	ok(t, err)
	want(t, "a repeat made the same file", again.Handle == first.Handle && !again.Existed, true)
	how.Verifier[7]++
	wantErr(t, second(create("new", how)), unix.EEXIST)
}

func TestAnOpenFileOutlivesItsName(t *testing.T) {
	withEachHandleKind(t, func(t *testing.T, f *fixture) {
		file := f.create(root, "file", 0o644)
		f.remove("file")
		f.writeAt(file, []byte("data"), 0)
		want(t, "links", f.attr(file.Handle()).Links, 0)
		f.wantContent(file.Handle(), "data")
		wantErr(t, second(f.Link(root, file.Handle(), f.Root(), "back")), unix.ENOENT)
		file.Close()
		wantErr(t, second(f.GetAttr(file.Handle())), unix.ESTALE)
		want(t, "files in use", len(f.files.nodes.byHandle), 1)
	})
}

func needCachedReads(t testing.TB, file *File) {
	_, err := unix.Preadv2(file.fd, [][]byte{{0}}, 0, unix.RWF_NOWAIT)
	need.That(t, err == nil, "a temporary directory with RWF_NOWAIT")
}

func TestReadsReportTheEndOfTheFile(t *testing.T) {
	f := newFixture(t)
	file := f.create(root, "file", 0o644)
	defer file.Close()
	f.writeAt(file, []byte("0123456789"), 0)
	needCachedReads(t, file)
	check := func(offset int64, length int, data string, eof bool) {
		t.Helper()
		buffer := make([]byte, length)
		n, gotEOF, err := file.Read(buffer, offset)
		ok(t, err)
		want(t, "read", fmt.Sprint(string(buffer[:n]), gotEOF), fmt.Sprint(data, eof))
		clear(buffer)
		n, gotEOF, cached := file.ReadCached(buffer, offset)
		want(t, "cached read", fmt.Sprint(string(buffer[:n]), gotEOF, cached), fmt.Sprint(data, eof, true))
	}
	check(0, 4, "0123", false)
	check(6, 4, "6789", true)
	check(8, 4, "89", true)
	check(50, 4, "", true)
	check(0, 0, "", false)
	ok(t, second(file.SetAttr(root, Changes{Fields: SetSize, SizeBytes: 4})))
	check(0, 4, "0123", true)

	_, eof, err := file.Read(make([]byte, 8), math.MaxInt64-1)
	want(t, "a read at the largest offset", fmt.Sprint(eof, err), "true <nil>")
	wantErr(t, third(file.Read(nil, -1)), unix.EINVAL)
	wantErr(t, third(file.Write(root, make([]byte, 8), math.MaxInt64-1, Unstable)), unix.EFBIG)
}

func TestSteadyIOAllocatesNothing(t *testing.T) {
	for _, shared := range []bool{false, true} {
		f := newFixture(t, func(o *Options) { o.Limits.Bytes, o.Capabilities.ProjectQuota = 1<<30, true })
		f.SetOutsideWriters(shared)
		file := f.create(alice, "file", 0o644)
		defer file.Close()
		buffer := make([]byte, 4096)
		var err error
		allocations := testing.AllocsPerRun(100, func() {
			file.ReadCached(buffer, 0)
			for _, e := range [...]error{
				third(file.Write(alice, buffer, 0, Unstable)), third(file.Read(buffer, 0)),
				second(f.Commit(file.Handle())), second(file.Attr()),
			} {
				if e != nil {
					err = e
				}
			}
		})
		ok(t, err)
		want(t, "allocations", allocations, 0)
	}
}

func TestTimesOfAnyAge(t *testing.T) {
	f := newFixture(t)
	h := f.put("file", "data")
	early, late := time.Date(1950, 1, 2, 3, 4, 5, 6, time.UTC), time.Date(2100, 1, 2, 3, 4, 5, 6, time.UTC)
	attr, err := f.SetAttr(root, h, Changes{Fields: SetAtime | SetMtime, Atime: early, Mtime: late})
	ok(t, err)
	want(t, "times", []time.Time{attr.Atime, attr.Mtime}, []time.Time{early, late})
	wantErr(t, second(f.SetAttr(root, h, Changes{Fields: SetMode, IfCtime: &early})), ErrChanged)
	ok(t, second(f.SetAttr(root, h, Changes{Fields: SetMode, IfCtime: &attr.Ctime})))
}

func TestChangeAttributeOnAClockOfWholeSeconds(t *testing.T) {
	table, file, ctime := new(changeTable), fileKey{ino: 7}, time.Unix(1000, 0)
	at := func(millis int, shared bool) uint64 {
		now := statStart{table.sequence.Load(), ctime.Add(time.Duration(millis) * time.Millisecond).UnixNano()}
		return table.attribute(file, ctime, shared, now)
	}
	values := []uint64{at(10, false)}
	want(t, "without a change", at(20, false), values[0])
	table.note(file)
	values = append(values, at(20, false))
	want(t, "much later", at(60_000, false), values[1])

	// A stat from before a change must not be taken for the state after it.
	early := statStart{table.sequence.Load(), ctime.Add(30 * time.Millisecond).UnixNano()}
	table.note(file)
	values = append(values, table.attribute(file, ctime, false, early), at(30, false))

	table = new(changeTable) // A restart within the second.
	values = append(values, at(40, false), at(50, true), at(50, true))
	table = new(changeTable)
	values = append(values, at(3000, false))
	table = new(changeTable)
	want(t, "after one more restart", at(9000, true), values[len(values)-1])
	ctime = ctime.Add(3 * time.Second)
	values = append(values, at(0, false))
	for i := range values[1:] {
		if values[i+1] <= values[i] {
			t.Fatalf("value %d does not rise: %v", i+1, values)
		}
	}
}

func TestEveryChangeMovesTheChangeAttribute(t *testing.T) {
	f := newFixture(t)
	file := f.create(root, "file", 0o644)
	defer file.Close()
	h := file.Handle()
	for i, change := range []func() error{
		func() error { return third(file.Write(root, []byte("x"), 0, Unstable)) },
		func() error { return second(f.SetAttr(root, h, withMode(0o600))) },
		func() error { return second(f.SetXattr(root, h, "x", nil, XattrCreate)) },
		func() error { return second(f.RemoveXattr(root, h, "x")) },
		func() error { return file.Allocate(root, 0, 1) },
		func() error { return second(f.Link(root, h, f.Root(), "link")) },
		func() error { return third(f.Rename(root, f.Root(), "link", f.Root(), "moved")) },
		func() error { return second(f.Remove(root, f.Root(), "moved", RemoveFile)) },
	} {
		// This kernel's ctime may move by itself, so the table is asked with one that does not.
		ctime := time.Now().Add(time.Hour)
		value := func() uint64 {
			return changeLog.attribute(fileKey{f.files.location.device, file.node.ino}, ctime, false, changeLog.now())
		}
		before := value()
		changeLog.mu.Lock()
		remembered := changeLog.stamps[fileKey{f.files.location.device, file.node.ino}.slot()]
		changeLog.mu.Unlock()
		ok(t, change())
		changeLog.mu.Lock()
		changeLog.stamps[remembered.file.slot()] = remembered
		changeLog.mu.Unlock()
		if value() == before {
			t.Errorf("change %d was not noted", i)
		}
	}
}

func TestAListingWithoutDetailHasTypes(t *testing.T) {
	f := newFixture(t)
	ok(t, unix.Mkdir(f.path("directory"), 0o755))
	ok(t, unix.Symlink("directory", f.path("link")))
	ok(t, unix.Mkfifo(f.path("pipe"), 0o644))
	types := map[string]Type{}
	ok(t, second(f.ReadDir(alice, f.Root(), 0, false, func(entry *Entry) bool {
		types[entry.Name] = entry.Type
		return true
	})))
	want(t, "types", [3]Type{types["directory"], types["link"], types["pipe"]}, [3]Type{Directory, Symlink, FIFO})
}

func TestListingWhileTheDirectoryChanges(t *testing.T) {
	f := newFixture(t)
	for i := range *directoryNames {
		ok(t, unix.Mknod(f.path("name"+strconv.Itoa(i)), unix.S_IFREG|0o644, 0))
	}
	listed, cookie, began := map[string]int{}, uint64(0), time.Now()
	for page, eof := 0, false; !eof; page++ {
		var err error
		last, remaining := "", 100
		eof, err = f.ReadDir(alice, f.Root(), cookie, page%2 == 0, func(entry *Entry) bool {
			if remaining--; remaining < 0 {
				return false
			}
			if page%2 == 0 && (entry.Err != nil || entry.Attr.FileID != entry.FileID || !f.Issued(entry.Handle)) {
				t.Fatalf("%+v", entry)
			}
			want(t, entry.Name+"'s type", entry.Type, Regular)
			if entry.Cookie <= 2 {
				t.Fatalf("NFS reserves the cookie %d", entry.Cookie)
			}
			listed[entry.Name]++
			last, cookie = entry.Name, entry.Cookie
			return true
		})
		ok(t, err)
		if last != "" {
			f.remove(last)
		}
		f.put("new"+strconv.Itoa(page), "")
		if page == 3 {
			f.restart()
		}
	}
	t.Logf("listed %d names in %v", len(listed), time.Since(began))
	for i := range *directoryNames {
		if times := listed["name"+strconv.Itoa(i)]; times != 1 {
			t.Fatalf("name%d was listed %d times", i, times)
		}
	}
	want(t, "dot entries", listed["."]+listed[".."], 0)
	wantErr(t, second(f.ReadDir(root, f.Root(), math.MaxUint64, false, nil)), ErrBadCookie)
}

func TestLocks(t *testing.T) {
	f := newFixture(t)
	file := f.create(alice, "file", 0o400)
	one, err := f.NewLocker(file.Handle())
	ok(t, err)
	two, err := f.NewLocker(file.Handle())
	ok(t, err)
	defer two.Close()
	try := func(l *Locker, lock Lock, conflict *Lock) {
		t.Helper()
		got, err := l.Lock(lock)
		ok(t, err)
		want(t, "the conflict", got, conflict)
	}
	try(one, Lock{Offset: 10, Length: math.MaxUint64, Exclusive: true}, nil)
	file.Close()
	try(two, Lock{Length: 10}, nil)
	try(two, Lock{Offset: 1 << 63, Length: 1}, &Lock{Offset: 10, Exclusive: true})
	ok(t, one.Unlock(20, 0))
	try(two, Lock{Offset: 15, Length: 10}, &Lock{Offset: 10, Length: 10, Exclusive: true})

	local, err := os.Open(f.path("file"))
	ok(t, err)
	defer local.Close()
	wantErr(t, unix.FcntlFlock(local.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}), unix.EAGAIN)
	one.Close()
	try(two, Lock{Exclusive: true}, nil)
}

func TestHolesAndCopies(t *testing.T) {
	f := newFixture(t)
	file, twin := f.create(root, "file", 0o644), f.create(root, "twin", 0o644)
	defer file.Close()
	defer twin.Close()
	f.writeAt(file, bytes.Repeat([]byte{7}, 3*mib), 0)
	ok(t, file.Deallocate(root, mib, mib))
	seek := func(offset int64, hole bool) string { return fmt.Sprint(file.SeekContent(offset, hole)) }
	want(t, "seeks", []string{seek(0, true), seek(mib, false), seek(2*mib, true)},
		[]string{"1048576 false <nil>", "2097152 false <nil>", "3145728 true <nil>"})
	wantErr(t, third(file.SeekContent(3*mib, false)), unix.ENXIO)

	n, _, err := twin.CopyFrom(root, file, 3*mib-2, 1, 0)
	ok(t, err)
	want(t, "bytes copied", n, 2)
	f.wantContent(twin.Handle(), "\x00\x07\x07")
	wantErr(t, third(twin.CopyFrom(root, file, 3*mib-2, 0, 3)), unix.EINVAL)
	wantErr(t, third(file.CopyFrom(root, file, 0, 5, 10)), unix.EINVAL)
	wantErr(t, twin.CloneFrom(root, file, 0, 0, 0), unix.EOPNOTSUPP)
}

func TestXattrs(t *testing.T) {
	f := newFixture(t)
	h := f.put("file", "")
	ok(t, unix.Setxattr(f.path("file"), "system.posix_acl_access", readACL(bob.UID), 0))
	long := bytes.Repeat([]byte("v"), 1000)
	ok(t, second(f.SetXattr(root, h, "b", long, XattrCreate)))
	ok(t, second(f.SetXattr(root, h, "a\xff", nil, XattrEither)))
	wantErr(t, second(f.SetXattr(root, h, "b", nil, XattrCreate)), unix.EEXIST)
	wantErr(t, second(f.SetXattr(root, h, "c", nil, XattrReplace)), unix.ENODATA)
	wantErr(t, second(f.SetXattr(root, h, "c", make([]byte, MaxXattrBytes+1), XattrEither)), unix.E2BIG)
	wantErr(t, second(f.SetXattr(root, h, strings.Repeat("n", 251), nil, XattrEither)), unix.ENAMETOOLONG)
	value, err := f.GetXattr(root, h, "b")
	ok(t, err)
	want(t, "the value", value, long)
	names, err := f.ListXattrs(root, h)
	ok(t, err)
	want(t, "the names", names, []string{"a\xff", "b"})
	ok(t, second(f.RemoveXattr(root, h, "b")))
	wantErr(t, second(f.GetXattr(root, h, "b")), unix.ENODATA)

	for i := 1; i < maxXattrsPerFile; i++ {
		ok(t, second(f.SetXattr(root, h, strconv.Itoa(i), nil, XattrEither)))
	}
	wantErr(t, second(f.SetXattr(root, h, "one more", nil, XattrEither)), unix.E2BIG)
}

func TestAStoppedTreeDoesNothing(t *testing.T) {
	f := newFixture(t)
	file := f.create(root, "file", 0o644)
	defer file.Close()
	lost := errors.New("the pool's lock is lost")
	f.Stop(lost)
	for _, err := range []error{
		third(file.Write(root, []byte("x"), 0, Unstable)), third(file.Read(nil, 0)), second(f.Commit(file.Handle())),
		second(file.SetAttr(root, withMode(0))), second(f.Mkdir(root, f.Root(), "dir", Changes{})), second(f.Space()),
	} {
		wantErr(t, err, lost)
		wantErr(t, err, unix.EIO)
	}
}

func BenchmarkIO(b *testing.B) {
	for name, edit := range map[string]func(*Options){
		"uncounted": func(o *Options) { o.Count = false },
		"counted":   func(o *Options) { o.Limits.Bytes = 1 << 30 },
		"shared":    func(o *Options) { o.Limits.Bytes, o.OutsideWriters = 1<<30, true },
	} {
		f := newFixture(b, edit)
		file, buffer := f.create(alice, "file", 0o644), make([]byte, 4096)
		f.writeAt(file, make([]byte, 2*len(buffer)), 0)
		closed := f.mkdir(alice, "dir", 0o755)
		for call, do := range map[string]func() error{
			"write":   func() error { return third(file.Write(alice, buffer, 0, Unstable)) },
			"read":    func() error { return third(file.Read(buffer, 0)) },
			"getattr": func() error { return second(f.GetAttr(closed)) },
			"lookup":  func() error { return third(f.Lookup(alice, f.Root(), "dir")) },
		} {
			b.Run(call+"/"+name, func(b *testing.B) {
				for b.Loop() {
					if err := do(); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
		file.Close()
	}
}
