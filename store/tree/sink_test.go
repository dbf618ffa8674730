package tree

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/snapshot"
	"stowage.dev/stowage/test/need"
)

// opaque hides the type of content, as a network does.
type opaque struct{ snapshot.Content }

// quietSink returns a sink whose syncs do nothing.
func quietSink(t testing.TB, dir string, options SinkOptions) *Sink {
	t.Helper()
	sink, err := NewSink(dir, options)
	ok(t, err)
	sink.dirs.tree.files.syncer.flush = func(int, flushScope) error { return nil }
	return sink
}

// send passes changes through JSON to a new sink, applies each twice, and returns them. After limit changes, unless
// that is negative, it gives up.
func send(t testing.TB, point, base *Stored, dir string, options SinkOptions, limit int) (sent []string) {
	t.Helper()
	var index snapshot.Index
	if base != nil {
		index = base.Index(t.Context())
	}
	sink := quietSink(t, dir, options)
	defer sink.Close()
	for change, err := range point.Changes(t.Context(), index) {
		ok(t, err)
		if len(sent) == limit {
			return sent
		}
		wire, err := json.Marshal(change)
		ok(t, err)
		var received snapshot.Change
		ok(t, json.Unmarshal(wire, &received))
		if change.Data != nil {
			received.Data = opaque{change.Data}
		}
		ok(t, errors.Join(sink.Apply(t.Context(), received), sink.Apply(t.Context(), received)))
		sent = append(sent, fmt.Sprint(change.Op, " ", change.Key))
	}
	ok(t, sink.Commit(t.Context()))
	return sent
}

func openStored(t testing.TB, dir string) *Stored {
	t.Helper()
	stored, err := OpenStored(t.Context(), dir, dir+".index", store.NewID())
	ok(t, err)
	return stored
}

// receive stores a point as a new snapshot beside dir.
func receive(t testing.TB, point, base *Stored, beside string) *Stored {
	t.Helper()
	dir, err := os.MkdirTemp(filepath.Dir(beside), "received")
	ok(t, err)
	send(t, point, base, dir, SinkOptions{IndexPath: dir + ".index", Base: base}, -1)
	return openStored(t, dir)
}

func entries(t testing.TB, s *Stored) (all []snapshot.Entry) {
	for entry, err := range s.Index(t.Context()) {
		ok(t, err)
		all = append(all, entry)
	}
	return all
}

func inodeOf(t testing.TB, path string) uint64 {
	t.Helper()
	var st unix.Stat_t
	ok(t, unix.Lstat(path, &st))
	return st.Ino
}

// fillWithEverything creates every kind of file and of metadata.
func (f *fixture) fillWithEverything() {
	t, dir := f.t, f.mkdir(alice, "dir", 0o755)
	sparse := f.create(alice, "dir/sparse", 0o644)
	defer sparse.Close()
	f.writeAt(sparse, []byte("data"), 5*mib)
	f.put("caf\xe9 100%\n", "not UTF-8")
	ok(t, second(f.Link(root, sparse.Handle(), f.Root(), "link")))
	ok(t, second(f.Symlink(bob, f.Root(), "symlink", "/now\xffhere", Changes{})))
	ok(t, os.Link(f.path("symlink"), f.path("dir/symlink")))
	ok(t, second(f.Mknod(alice, dir, "fifo", FIFO, 0, 0, withMode(0o640))))
	ok(t, second(f.Mknod(alice, dir, "socket", Socket, 0, 0, Changes{})))
	if Privileged() {
		ok(t, second(f.Mknod(root, dir, "device", BlockDevice, 240, 300, Changes{})))
	}
	ok(t, unix.Setxattr(f.path("dir/sparse"), "system.posix_acl_access", readACL(bob.UID), 0))
	for _, h := range []Handle{sparse.Handle(), dir, f.Root()} {
		ok(t, second(f.SetXattr(root, h, "col\xf6ur", []byte("red"), XattrCreate)))
		ok(t, second(f.SetAttr(root, h, Changes{Fields: SetMode | SetMtime, Mode: 0o6755, Mtime: time.Unix(-5, 6)})))
	}
	ok(t, unix.Setxattr(f.path("dir"), "system.posix_acl_default", readACL(bob.UID), 0))
}

func TestTheChangesOfAnOldSnapshotCarryEverything(t *testing.T) {
	f := newFixture(t)
	f.fillWithEverything()
	point, expected := openStored(t, f.options.Directory), dump(t, f.options.Directory, true)
	volume := need.TempDir(t)
	for range 2 { // The second time, each entry exists and each directory has its ACL.
		send(t, point, nil, volume, SinkOptions{}, -1)
		want(t, "the volume", dump(t, volume, true), expected)
	}
	usage, err := Measure(t.Context(), volume)
	ok(t, err)
	want(t, "the hole is kept", usage.Bytes < mib, true)

	first := receive(t, point, nil, f.options.Directory)
	next := receive(t, point, first, f.options.Directory)
	want(t, "the snapshot", dump(t, next.Dir(), true), expected)
	want(t, "its index", entries(t, next), entries(t, point))
	want(t, "the shared file", inodeOf(t, next.Dir()+"/link"), inodeOf(t, first.Dir()+"/link"))
}

// lyingContent reports one range of data, whatever it is asked.
type lyingContent struct {
	*bytes.Reader
	start, end int64
}

func (c lyingContent) NextData(int64, int64) (int64, int64, error) { return c.start, c.end, nil }

func TestASinkRefusesBadChangesAndStaysInItsRoot(t *testing.T) {
	put := func(key string, mode uint32, edits ...func(*snapshot.Change)) snapshot.Change {
		change := snapshot.Change{Op: snapshot.Put, Entry: snapshot.Entry{Key: key, Version: snapshot.NewVersion()}}
		change.File = &snapshot.FileInfo{Mode: mode | 0o700, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
		for _, edit := range edits {
			edit(&change)
		}
		return change
	}
	data := func(size, start, end int64) snapshot.Change {
		return put("1/a", unix.S_IFREG, func(c *snapshot.Change) {
			c.SizeBytes, c.Data = size, lyingContent{bytes.NewReader([]byte("four")), start, end}
		})
	}
	file := func(edit func(*snapshot.FileInfo)) snapshot.Change {
		return put("1/a", unix.S_IFREG, func(c *snapshot.Change) { edit(c.File) })
	}
	parent := need.TempDir(t)
	outside := filepath.Join(parent, "outside")
	ok(t, errors.Join(os.Mkdir(outside, 0o755), os.WriteFile(outside+"/secret", []byte("kept"), 0o644)))
	before := dump(t, outside, true)
	apply := func(changes ...snapshot.Change) error {
		dir, err := os.MkdirTemp(parent, "")
		ok(t, errors.Join(err, os.Symlink(outside, dir+"/link"), os.Link(outside+"/secret", dir+"/shared")))
		sink := quietSink(t, dir, SinkOptions{Staging: "staging"})
		defer sink.Close()
		for _, change := range append([]snapshot.Change{put("0/", unix.S_IFDIR)}, changes...) {
			_ = sink.Apply(t.Context(), change)
		}
		return sink.Commit(t.Context())
	}
	symlink := put("1/b", unix.S_IFLNK, func(c *snapshot.Change) { c.File.Target = []byte(outside) })
	for name, changes := range map[string][]snapshot.Change{
		"the parent":          {put("1/..", unix.S_IFDIR)},
		"a path":              {put("1/../outside/x", unix.S_IFREG)},
		"an escaped path":     {put("1/link%2Fx", unix.S_IFREG)},
		"a long name":         {put("1/"+strings.Repeat("n", 256), unix.S_IFREG)},
		"a negative depth":    {put("-1/a", unix.S_IFREG)},
		"no directory":        {put("2/a", unix.S_IFREG)},
		"below a symlink":     {symlink, put("2/secret", unix.S_IFREG)},
		"out of order":        {symlink, put("1/a", unix.S_IFREG)},
		"a second root":       {put("0/", unix.S_IFDIR)},
		"no root":             {{Op: snapshot.Remove, Entry: snapshot.Entry{Key: "0/"}}},
		"the staging name":    {put("1/staging", unix.S_IFDIR)},
		"a disk's change":     {{Op: snapshot.Resize, Entry: snapshot.Entry{Key: "1/a"}, SizeBytes: 1}},
		"no type":             {put("1/a", 0)},
		"a negative size":     {data(-1, 0, 0)},
		"data beyond the end": {data(2, 0, 4)},
		"data before zero":    {data(4, -1, 4)},
		"no progress":         {data(4, 0, 0)},
		"short data":          {data(8, 0, 8)},
		"a missing link":      {file(func(f *snapshot.FileInfo) { f.Links = 1 << 30 })},
		"a link to nothing":   {file(func(f *snapshot.FileInfo) { f.Links, f.HardLink = 2, true })},
		"a trusted attribute": {file(func(f *snapshot.FileInfo) {
			f.Xattrs = []snapshot.Xattr{{Name: []byte("trusted.lov")}}
		})},
	} {
		if apply(changes...) == nil {
			t.Errorf("%s was accepted", name)
		}
	}
	// What is in the way is replaced, and not written through.
	ok(t, apply(put("1/link", unix.S_IFDIR), put("2/secret", unix.S_IFREG), put("1/shared", unix.S_IFREG)))
	ok(t, apply(snapshot.Change{Op: snapshot.Remove, Entry: snapshot.Entry{Key: "1/link"}}))
	want(t, "the files outside", dump(t, outside, true), before)
}

func TestASinkCrossesNoMountPoint(t *testing.T) {
	f, dir := newFixture(t), need.TempDir(t)
	f.mkdir(root, "mounted", 0o755)
	f.put("mounted/file", "data")
	ok(t, os.Mkdir(dir+"/mounted", 0o755))
	mountTmpfs(t, dir+"/mounted", "")
	sink := quietSink(t, dir, SinkOptions{})
	defer sink.Close()
	wantErr(t, snapshot.Send(t.Context(), openStored(t, f.options.Directory), nil, sink, nil), ErrMounted)
	want(t, "entries", len(dump(t, dir+"/mounted", false)), 1)
}
