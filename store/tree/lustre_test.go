package tree

import (
	"bytes"
	"os"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/fakelustre"
)

// newLustreFixture opens a tree with real syncs on the stand-in for a Lustre client.
func newLustreFixture(t *testing.T, limits Limits) (*fixture, *fakelustre.Client) {
	client := fakelustre.MountClient(t)
	f := openFixture(t, client.Dir, withIndex, func(o *Options) { o.Limits, o.LazyBlockCount = limits, true })
	t.Cleanup(func() { ok(t, f.Close()) })
	f.files.syncer.flush = flushDescriptor
	return f, client
}

func TestUnsyncedWritesCountWhereTheBlockCountLags(t *testing.T) {
	const limitBytes, stepBytes = 4 * mib, 256 << 10
	for name, c := range map[string]struct {
		files, strideBytes int64
		measure            bool
	}{
		"one file":            {files: 1, strideBytes: stepBytes},
		"many files":          {files: 100, strideBytes: stepBytes},
		"a sparse file":       {files: 1, strideBytes: 10 * stepBytes},
		"during measurements": {files: 3, strideBytes: stepBytes, measure: true},
	} {
		t.Run(name, func(t *testing.T) {
			f, _ := newLustreFixture(t, Limits{Bytes: limitBytes})
			var acceptedBytes int64
			var err error
			for i := int64(0); err == nil && acceptedBytes <= limitBytes; i++ {
				file := f.create(root, strconv.FormatInt(i%c.files, 10), 0o644)
				var n int
				n, _, err = file.Write(root, make([]byte, stepBytes), i/c.files*c.strideBytes, Unstable)
				acceptedBytes += int64(n)
				file.Close()
				if c.measure {
					ok(t, second(f.ScanUsage(t.Context())))
				}
			}
			wantErr(t, err, unix.ENOSPC)
			want(t, "accepted bytes", acceptedBytes, limitBytes-stepBytes) // The root directory takes a block too.
		})
	}
}

func TestOverwritesDoNotFillAVolumeWhereTheBlockCountLags(t *testing.T) {
	f, _ := newLustreFixture(t, Limits{Bytes: 4 * mib})
	file := f.create(root, "sparse", 0o644)
	defer file.Close()
	for range 20 {
		f.writeAt(file, make([]byte, mib), 100*mib)
	}
	f.writeAt(file, make([]byte, 2*mib), 0)
	ok(t, second(f.Commit(file.Handle())))
	want(t, "usage", f.usage(), f.measured())
}

func TestAnotherFilesWriteErrorDoesNotFailACopy(t *testing.T) {
	f, client := newLustreFixture(t, Limits{})
	f.put("file", "data")
	client.LoseBufferedWrite(t)
	before := f.snapshot(t, func() {})
	during := f.snapshot(t, func() { client.LoseBufferedWrite(t) })
	for _, dest := range []string{before, during} {
		want(t, "the snapshot", dump(t, dest, true), dump(t, f.options.Directory, true))
	}
}

func TestAnotherFilesWriteErrorDoesNotFailAChangeOfASymlink(t *testing.T) {
	f, client := newLustreFixture(t, Limits{})
	link, err := f.Symlink(root, f.Root(), "link", "target", Changes{})
	ok(t, err)
	client.LoseBufferedWrite(t)
	ok(t, second(f.SetAttr(root, link.Handle, Changes{Fields: SetUID, UID: alice.UID})))
}

// A repeated syncfs succeeds after a lost write, so the copy has to check each of its own files.
func TestACopyFailsIfOneOfItsOwnWritesIsLost(t *testing.T) {
	f := newFixture(t)
	const files = maxWritebackFiles + 2
	for i := range files {
		ok(t, os.WriteFile(f.path(strconv.Itoa(i)), bytes.Repeat([]byte{1}, 100), 0o644))
	}
	for _, lost := range []int{1, files} {
		checked := 0
		f.files.syncer.flush = func(_ int, scope flushScope) error {
			if scope == awaitWriteback {
				if checked++; checked == lost {
					return unix.EDQUOT
				}
			}
			return nil
		}
		s, err := f.StartSnapshot(t.TempDir(), CopyOptions{})
		ok(t, err)
		wantErr(t, second(s.Finish(t.Context())), unix.EDQUOT)
	}
}
