package tree

import (
	"cmp"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/await"
	"stowage.dev/stowage/test/need"
)

// listing returns the attributes by name, read in pages of so many entries.
func (f *fixture) listing(dir Handle, pageEntries int) map[string]Attr {
	f.t.Helper()
	found := map[string]Attr{}
	for cookie, eof := uint64(0), false; !eof; {
		var err error
		remaining := pageEntries
		eof, err = f.ReadDir(root, dir, cookie, true, func(entry *Entry) bool {
			if remaining--; remaining >= 0 {
				if _, twice := found[entry.Name]; twice {
					f.t.Fatalf("%s is listed twice", entry.Name)
				}
				found[entry.Name], cookie = entry.Attr, entry.Cookie
				*entry = Entry{} // The callback may overwrite the entry.
			}
			return remaining >= 0
		})
		ok(f.t, err)
	}
	return found
}

func TestAListingShowsEveryChangeAtOnce(t *testing.T) {
	f := newFixture(t)
	dir, sub := f.mkdir(root, "dir", 0o755), f.mkdir(root, "dir/sub", 0o755)
	file := f.create(root, "dir/file", 0o644)
	defer file.Close()
	h := file.Handle()
	for i, change := range []func() error{
		func() error { return third(file.Write(root, []byte("x"), 0, Unstable)) },
		func() error { return second(f.SetAttr(root, h, withMode(0o600))) },
		func() error { return second(f.SetXattr(root, h, "x", nil, XattrCreate)) },
		func() error { return file.Allocate(root, 0, 1<<20) },
		func() error { return second(f.Link(root, h, f.Root(), "elsewhere")) },
		func() error { return second(f.Remove(root, f.Root(), "elsewhere", RemoveFile)) },
		func() error { return second(f.Mkdir(root, sub, "deeper", withMode(0o755))) },
		func() error { return second(f.Symlink(root, dir, "link", "file", Changes{})) },
		func() error { return third(f.Rename(root, dir, "link", dir, "moved")) },
		func() error { return second(f.Remove(root, dir, "moved", RemoveFile)) },
	} {
		f.listing(dir, 10)
		ok(t, change())
		names, err := os.ReadDir(f.path("dir"))
		ok(t, err)
		wanted := map[string]Attr{}
		for _, name := range names {
			wanted[name.Name()] = f.attr(f.handle("dir/" + name.Name()))
		}
		want(t, "the listing after change "+strconv.Itoa(i), f.listing(dir, 10), wanted)
	}
}

func TestACachedPageServesListingsOfOtherPageSizes(t *testing.T) {
	f := newFixture(t)
	for i := range 20 {
		f.put(strconv.Itoa(i), "")
	}
	first := f.listing(f.Root(), 5)
	want(t, "names", len(first), 20)
	for _, pageEntries := range []int{5, 3, 6, 7, 20, 100} {
		want(t, "in pages of "+strconv.Itoa(pageEntries), f.listing(f.Root(), pageEntries), first)
	}
}

func TestAListingShowsWhatChangedOnTheAppliance(t *testing.T) {
	f := newFixture(t)
	f.put("file", "")
	size := func() int64 { return f.listing(f.Root(), 10)["file"].SizeBytes }
	size()
	ok(t, os.Truncate(f.path("file"), 1))
	await.Until(t, "the new size is listed", func() bool { return size() == 1 })

	f.SetOutsideWriters(true)
	ok(t, os.Truncate(f.path("file"), 2))
	want(t, "the size in a shared tree", size(), 2)
}

func TestACachedPageDoesNotBypassPermissions(t *testing.T) {
	need.Root(t)
	f := newFixture(t)
	for name, mode := range map[string]uint32{"unreadable": 0o711, "unsearchable": 0o744} {
		dir := f.mkdir(root, name, mode)
		f.put(name+"/file", "")
		f.listing(dir, 10)
		var entryErr error
		_, err := f.ReadDir(alice, dir, 0, true, func(entry *Entry) bool {
			entryErr = entry.Err
			return true
		})
		wantErr(t, cmp.Or(err, entryErr), unix.EACCES)
	}
}

func TestTheListingCacheIsBounded(t *testing.T) {
	var table pageTable
	for cookie := range uint64(100) {
		table.put(pageKey{cookie: cookie}, &page{entries: make([]Entry, maxCachedEntries/10)})
	}
	table.mu.Lock()
	defer table.mu.Unlock()
	if len(table.pages) > 10 {
		t.Fatalf("%d pages are kept", len(table.pages))
	}
}
