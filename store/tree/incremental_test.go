package tree

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/snapshot"
	"stowage.dev/stowage/test/need"
)

// next takes a stored snapshot. The previous snapshot may be nil.
func (f *fixture) next(t *testing.T, previous *Stored, options CopyOptions) (*Stored, UnstableFiles) {
	t.Helper()
	dir, err := os.MkdirTemp(filepath.Dir(f.options.Directory), "snapshot")
	ok(t, err)
	options.History = &History{IndexPath: dir + ".index", Previous: previous}
	s, err := f.StartSnapshot(dir, options)
	ok(t, err)
	ok(t, second(s.Finish(t.Context())))
	return openStored(t, dir), s.Unstable()
}

func (f *fixture) useSeconds() *secondsClock {
	clock := newSecondsClock()
	f.files.stamper.clock = clock
	return clock
}

func sameFile(t *testing.T, a, b *Stored, name string) bool {
	return inodeOf(t, a.Dir()+"/"+name) == inodeOf(t, b.Dir()+"/"+name)
}

func TestASnapshotCopiesAndSendsOnlyWhatChanged(t *testing.T) {
	f := newFixture(t)
	clock := f.useSeconds()
	f.fillWithEverything()
	f.mkdir(root, "other", 0o755)
	for _, name := range []string{"other/changed", "other/gone", "other/same"} {
		f.put(name, "old")
	}
	clock.advance(100)
	first, _ := f.next(t, nil, CopyOptions{})
	ok(t, os.WriteFile(f.path("other/changed"), []byte("new"), 0))
	f.remove("other/gone")
	estimate, err := f.EstimateSnapshot(t.Context(), History{Previous: first})
	ok(t, err)
	want(t, "the estimate: three directories and a file", estimate.Inodes, 4)
	want(t, "its bytes", estimate.Bytes >= 2*blockBytes && estimate.Bytes <= 5*blockBytes, true)

	next, _ := f.next(t, first, CopyOptions{})
	want(t, "the snapshot", dump(t, next.Dir(), true), dump(t, f.options.Directory, true))
	for name, shared := range map[string]bool{
		"other/changed": false, "other/same": true, "link": true, "symlink": true, "dir/fifo": true,
	} {
		want(t, name+" is shared", sameFile(t, first, next, name), shared)
	}
	working := need.TempDir(t)
	send(t, first, nil, working, SinkOptions{}, -1)
	want(t, "the changes", send(t, next, first, working, SinkOptions{}, -1),
		[]string{"put 0/", "put 1/other", "put 2/changed", "remove 2/gone"})
}

func TestOnlyATimestampThatProvesNothingMakesASnapshotRead(t *testing.T) {
	for name, test := range map[string]struct {
		ageSeconds    int64
		shared, reads bool
	}{
		"old": {3, false, false}, "recent": {1, false, true},
		"old, with outside writers": {61, true, false}, "recent, with outside writers": {30, true, true},
	} {
		f := newFixture(t, func(o *Options) { o.OutsideWriters, o.Count = test.shared, false })
		clock := f.useSeconds()
		f.put("marked", "old")
		f.put("same", "old")
		clock.advance(test.ageSeconds)
		first, _ := f.next(t, nil, CopyOptions{})
		// Only a snapshot that reads the data can notice this mark.
		path := first.Dir() + "/marked"
		mtime := f.attr(f.handle("marked")).Mtime
		ok(t, errors.Join(os.WriteFile(path, []byte("bad"), 0), os.Chtimes(path, mtime, mtime)))
		next, _ := f.next(t, first, CopyOptions{})
		want(t, name, [2]bool{sameFile(t, first, next, "marked"), sameFile(t, first, next, "same")},
			[2]bool{!test.reads, true})
	}
}

func TestEqualFilesAreNotMergedAfterARestore(t *testing.T) {
	f, restored := newFixture(t), newFixture(t)
	mtime := f.attr(f.put("a", "data")).Mtime
	ok(t, os.Link(f.path("a"), f.path("b")))
	first, _ := f.next(t, nil, CopyOptions{})
	for _, name := range []string{"a", "b"} {
		restored.put(name, "data")
		ok(t, os.Chtimes(restored.path(name), mtime, mtime))
	}
	next, _ := restored.next(t, first, CopyOptions{})
	want(t, "the snapshot", dump(t, next.Dir(), true), dump(t, restored.options.Directory, true))
	want(t, "one is shared", sameFile(t, first, next, "a") != sameFile(t, first, next, "b"), true)
	working := need.TempDir(t)
	send(t, first, nil, working, SinkOptions{}, -1)
	send(t, next, first, working, SinkOptions{}, -1)
	want(t, "a working copy", dump(t, working, true), dump(t, next.Dir(), true))
}

func TestAFileThatCanTakeNoMoreLinksIsCopied(t *testing.T) {
	const ext4Links = 65000
	f := openFixture(t, mountExt4(t))
	defer f.Close()
	f.put("a", "data")
	ok(t, os.Link(f.path("a"), f.path("b")))
	first, _ := f.next(t, nil, CopyOptions{})
	for i := range ext4Links - 3 { // That leaves space for one of the two names.
		ok(t, os.Link(first.Dir()+"/a", filepath.Join(filepath.Dir(first.Dir()), strconv.Itoa(i))))
	}
	next, _ := f.next(t, first, CopyOptions{})
	for _, s := range []*Stored{next, receive(t, first, first, first.Dir())} {
		want(t, "the snapshot", dump(t, s.Dir(), true), dump(t, f.options.Directory, true))
		want(t, "it is shared", sameFile(t, first, s, "a"), false)
	}
}

func mountExt4(t *testing.T) string {
	need.Root(t)
	need.Program(t, "mkfs.ext4", "mount")
	dir := t.TempDir()
	image, point := filepath.Join(dir, "image"), filepath.Join(dir, "mount")
	ok(t, errors.Join(os.Mkdir(point, 0o755), os.WriteFile(image, nil, 0o600), os.Truncate(image, 32<<20)))
	run(t, "mkfs.ext4", "-q", "-b", "4096", image)
	run(t, "mount", "-o", "loop", image, point)
	t.Cleanup(func() { ok(t, unix.Unmount(point, unix.MNT_DETACH)) })
	return point
}

func TestADamagedPreviousSnapshotIsNotInherited(t *testing.T) {
	f := newFixture(t)
	clock := f.useSeconds()
	f.mkdir(root, "dir", 0o755)
	for _, name := range []string{"dir/file", "missing", "short"} {
		f.put(name, "data")
	}
	clock.advance(100)
	first, _ := f.next(t, nil, CopyOptions{})
	dir := first.Dir()
	ok(t, errors.Join(os.RemoveAll(dir+"/dir"), os.Remove(dir+"/missing"), os.Truncate(dir+"/short", 1)))
	next, _ := f.next(t, first, CopyOptions{})
	want(t, "the snapshot", dump(t, next.Dir(), true), dump(t, f.options.Directory, true))
	sink := quietSink(t, need.TempDir(t), SinkOptions{})
	defer sink.Close()
	wantErr(t, snapshot.Send(t.Context(), first, nil, sink, nil), snapshot.ErrDamaged)
}

func TestAFileThatAnOutsideWriterChangesIsCopiedAgainOrNamed(t *testing.T) {
	const sizeBytes, endless = 3 * chunkBytes, 255
	for _, wholeSeconds := range []bool{false, true} {
		for _, writes := range []byte{1, endless} {
			t.Run(fmt.Sprint(writes, " writes, whole seconds ", wholeSeconds), func(t *testing.T) {
				f := newFixture(t, func(o *Options) { o.OutsideWriters, o.Count = true, false })
				if wholeSeconds {
					f.useSeconds() // The clock stands still, so no timestamp shows the change.
				}
				f.mkdir(root, "dir", 0o755)
				f.put("dir/busy", string(bytes.Repeat([]byte{endless}, sizeBytes)))
				value := byte(0)
				write := func(copiedBytes int64) {
					if copiedBytes >= chunkBytes && value < writes {
						value++
						ok(t, os.WriteFile(f.path("dir/busy"), bytes.Repeat([]byte{value}, sizeBytes), 0))
					}
				}
				first, unstable := f.next(t, nil, CopyOptions{Progress: write})
				if writes == endless {
					want(t, "unstable files", unstable, UnstableFiles{Count: 1, Paths: []string{"dir/busy"}})
					first, unstable = f.next(t, first, CopyOptions{})
				}
				want(t, "unstable files", unstable, UnstableFiles{})
				want(t, "the snapshot", dump(t, first.Dir(), true), dump(t, f.options.Directory, true))
			})
		}
	}
}

func TestTheCostOfHistoryGrowsInProportionToDepth(t *testing.T) {
	costPerLevel := func(depth int) (allocations uint64, indexBytes int64) {
		f := newFixture(t)
		bottom := f.makeDeepTree("deep", depth)
		defer closeFD(bottom)
		ok(t, unix.Symlinkat("target", bottom, "link"))
		ok(t, unix.Linkat(bottom, "link", unix.AT_FDCWD, f.path("link"), 0))
		allocations = countAllocations(func() {
			first, _ := f.next(t, nil, CopyOptions{})
			ok(t, unix.Symlinkat("target", bottom, "new"))
			next, _ := f.next(t, first, CopyOptions{})
			for _, entry := range entries(t, receive(t, next, first, first.Dir())) {
				indexBytes += int64(len(entry.Key))
			}
		})
		return allocations / uint64(depth), indexBytes / int64(depth)
	}
	fewAllocations, fewBytes := costPerLevel(25)
	allocations, indexBytes := costPerLevel(125)
	if allocations > 2*fewAllocations || indexBytes > 2*fewBytes {
		t.Errorf("a level costs %d allocations and %d bytes of keys, and %d and %d at a fifth of the depth",
			allocations, indexBytes, fewAllocations, fewBytes)
	}
}
