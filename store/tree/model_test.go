package tree

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"stowage.dev/stowage/test/need"
)

// model applies each operation to a tree and, by plain system calls, to a twin directory.
type model struct {
	*fixture
	t       *rapid.T
	scratch string
	twin    string
	twinFDs map[Handle]int // The twin of each file that has been given a handle.
}

func TestAgainstPlainSystemCalls(t *testing.T) {
	for name, value := range map[string]string{"rapid.checks": "20", "rapid.seed": "1", "rapid.steps": "50"} {
		if option := flag.Lookup(name); option.Value.String() == option.DefValue {
			ok(t, flag.Set(name, value))
		}
	}
	defer unix.Umask(unix.Umask(0o027))
	parent := need.TempDir(t)
	rapid.Check(t, func(t *rapid.T) {
		scratch, err := os.MkdirTemp(parent, "")
		ok(t, err)
		kernel := rapid.Bool().Draw(t, "kernel handles")
		m := &model{t: t, scratch: scratch, twin: filepath.Join(scratch, "twin"), twinFDs: map[Handle]int{}}
		m.fixture = openFixture(t, scratch, func(o *Options) { o.Capabilities.KernelHandles = kernel })
		defer m.close()
		ok(t, errors.Join(os.Mkdir(m.twin, 0), os.Chmod(m.twin, 0o777)))
		actions := map[string]func(*rapid.T){
			"restart": func(*rapid.T) { m.restart() },
			"measure": func(*rapid.T) { m.checkCount() },
		}
		for name, change := range m.changes() {
			actions[name] = func(*rapid.T) { change() }
		}
		t.Repeat(actions)
		m.snapshotWhileChanging()
		m.checkHandles()
		m.checkCount()
		want(t, "the tree", dump(t, m.options.Directory, false), dump(t, m.twin, false))
	})
}

func (m *model) close() {
	for _, fd := range m.twinFDs {
		closeFD(fd)
	}
	ok(m.t, m.Close())
}

func (m *model) changes() map[string]func() {
	return map[string]func(){
		"create": m.doCreate, "create again": m.doCreate, "mkdir": m.doMkdir, "mkdir again": m.doMkdir,
		"symlink": m.doSymlink, "link": m.doLink, "remove": m.doRemove,
		"rename": m.doRename, "rename again": m.doRename,
		"write": m.doWrite, "truncate": m.doTruncate, "punch": m.doPunch, "chmod": m.doChmod, "xattr": m.doXattr,
	}
}

// pick draws a path of the twin that has one of the kinds, or "".
func (m *model) pick(kinds ...os.FileMode) string {
	var paths []string
	ok(m.t, filepath.WalkDir(m.twin, func(path string, entry os.DirEntry, err error) error {
		if slices.Contains(kinds, entry.Type()) {
			paths = append(paths, "."+strings.TrimPrefix(path, m.twin))
		}
		return err
	}))
	if len(paths) == 0 {
		return ""
	}
	return rapid.SampledFrom(paths).Draw(m.t, "path")
}

// pickName draws a name that may be taken.
func (m *model) pickName() (dir Handle, name, twinPath string) {
	path := m.pick(os.ModeDir)
	name = rapid.SampledFrom([]string{"a", "b", "c", "\xff"}).Draw(m.t, "name")
	return m.handle(path), name, filepath.Join(m.twin, path, name)
}

// pickTaken draws a name that is taken, if there is one.
func (m *model) pickTaken() (dir Handle, name, twinPath string) {
	path := m.pick(0, os.ModeDir, os.ModeSymlink)
	if path == "." {
		return m.pickName()
	}
	return m.handle(filepath.Dir(path)), filepath.Base(path), filepath.Join(m.twin, path)
}

func (m *model) agree(got, twin error) bool {
	m.t.Helper()
	if !errors.Is(got, twin) {
		m.t.Fatalf("the tree gave %v, and the system call %v", got, twin)
	}
	return got == nil
}

func (m *model) remember(h Handle, twinPath string) {
	if _, known := m.twinFDs[h]; known {
		m.t.Fatalf("a new file has the handle of an earlier one")
	}
	fd, err := openPath(unix.AT_FDCWD, twinPath)
	ok(m.t, err)
	m.twinFDs[h] = fd
}

func (m *model) doCreate() {
	dir, name, twin := m.pickName()
	file, made, err := m.Create(root, dir, name, Creation{Mode: Guarded, Attrs: withMode(0o666)})
	if m.agree(err, unix.Mknod(twin, unix.S_IFREG, 0)) {
		file.Close()
		ok(m.t, os.Chmod(twin, 0o666))
		m.remember(made.Handle, twin)
	}
}

func (m *model) doMkdir() {
	dir, name, twin := m.pickName()
	made, err := m.Mkdir(root, dir, name, withMode(0o775))
	if m.agree(err, unix.Mkdir(twin, 0)) {
		ok(m.t, os.Chmod(twin, 0o775))
		m.remember(made.Handle, twin)
	}
}

func (m *model) doSymlink() {
	dir, name, twin := m.pickName()
	if made, err := m.Symlink(root, dir, name, "..", Changes{}); m.agree(err, unix.Symlink("..", twin)) {
		m.remember(made.Handle, twin)
	}
}

func (m *model) doLink() {
	if path := m.pick(0, os.ModeSymlink); path != "" {
		dir, name, twin := m.pickName()
		m.agree(second(m.Link(root, m.handle(path), dir, name)), unix.Link(filepath.Join(m.twin, path), twin))
	}
}

func (m *model) doRemove() {
	dir, name, twin := m.pickTaken()
	if rapid.Bool().Draw(m.t, "rmdir") {
		m.agree(second(m.Remove(root, dir, name, RemoveDirectory)), unix.Rmdir(twin))
	} else {
		m.agree(second(m.Remove(root, dir, name, RemoveFile)), unix.Unlink(twin))
	}
}

func (m *model) doRename() {
	fromDir, fromName, from := m.pickTaken()
	toDir, toName, to := m.pickName()
	m.agree(third(m.Rename(root, fromDir, fromName, toDir, toName)), unix.Rename(from, to))
}

// withFile opens a regular file on both sides, and draws a range that may span chunks.
func (m *model) withFile(do func(file *File, twinFD int, offset, length int64)) {
	path := m.pick(0)
	if path == "" {
		return
	}
	file, err := m.Open(root, m.handle(path), Write)
	ok(m.t, err)
	defer file.Close()
	twin, err := os.OpenFile(filepath.Join(m.twin, path), os.O_WRONLY, 0)
	ok(m.t, err)
	defer twin.Close()
	offset := rapid.Int64Range(0, 3).Draw(m.t, "chunk")*chunkBytes + rapid.Int64Range(0, 5000).Draw(m.t, "offset")
	do(file, int(twin.Fd()), offset, rapid.SampledFrom([]int64{1, 5000, chunkBytes + 1}).Draw(m.t, "length"))
}

func (m *model) doWrite() {
	m.withFile(func(file *File, twinFD int, offset, length int64) {
		data := bytes.Repeat([]byte{rapid.ByteMin(1).Draw(m.t, "byte")}, int(length))
		before := m.attr(file.Handle()).Change
		m.agree(third(file.Write(root, data, offset, Unstable)), second(unix.Pwrite(twinFD, data, offset)))
		if m.attr(file.Handle()).Change == before {
			m.t.Fatalf("a write left the change attribute as it was")
		}
	})
}

func (m *model) doTruncate() {
	m.withFile(func(file *File, twinFD int, size, _ int64) {
		m.agree(second(file.SetAttr(root, Changes{Fields: SetSize, SizeBytes: size})), unix.Ftruncate(twinFD, size))
	})
}

func (m *model) doPunch() {
	m.withFile(func(file *File, twinFD int, offset, length int64) {
		const punch = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
		m.agree(file.Deallocate(root, offset, length), unix.Fallocate(twinFD, punch, offset, length))
	})
}

func (m *model) doChmod() {
	path, mode := m.pick(0, os.ModeDir), 0o700|rapid.Uint32Range(0, 0o77).Draw(m.t, "mode")
	m.agree(second(m.SetAttr(root, m.handle(path), withMode(mode))), unix.Chmod(filepath.Join(m.twin, path), mode))
}

func (m *model) doXattr() {
	path, value := m.pick(0, os.ModeDir), []byte{rapid.Byte().Draw(m.t, "value")}
	m.agree(second(m.SetXattr(root, m.handle(path), "x", value, XattrEither)),
		unix.Setxattr(filepath.Join(m.twin, path), "user.x", value, 0))
}

// checkHandles checks that each handle is stale if its file has been deleted, and otherwise leads to that file.
func (m *model) checkHandles() {
	for h, fd := range m.twinFDs {
		var twin unix.Statx_t
		ok(m.t, stat(fd, &twin))
		attr, err := m.GetAttr(h)
		if twin.Nlink == 0 {
			wantErr(m.t, err, unix.ESTALE)
			continue
		}
		ok(m.t, err)
		want(m.t, "type, mode and links", []uint32{uint32(attr.Type), attr.Mode, attr.Links},
			[]uint32{uint32(typeOf(&twin)), modeOf(&twin), twin.Nlink})
	}
}

func (m *model) checkCount() {
	m.checkHandles()
	counted := m.usage()
	measured, err := Measure(context.Background(), m.options.Directory)
	ok(m.t, err)
	want(m.t, "inodes", counted.Inodes, measured.Inodes)
	// ext4 adds a block to a file of many extents when it writes them back.
	if off := counted.Bytes - measured.Bytes; max(off, -off) > 2*blockBytes {
		m.t.Fatalf("counted %d bytes, and measured %d", counted.Bytes, measured.Bytes)
	}
}

// snapshotWhileChanging makes changes before the walk, and wherever the walk reports progress.
func (m *model) snapshotWhileChanging() {
	changes := m.changes()
	names := slices.Sorted(maps.Keys(changes))
	change := func(most int) {
		for range rapid.IntRange(0, most).Draw(m.t, "changes") {
			changes[rapid.SampledFrom(names).Draw(m.t, "change")]()
		}
	}
	dest := filepath.Join(m.scratch, "snapshot")
	ok(m.t, os.Mkdir(dest, 0o700))
	atStart := dump(m.t, m.options.Directory, true)
	snapshot, err := m.StartSnapshot(dest, CopyOptions{Progress: func(int64) { change(6) }})
	ok(m.t, err)
	change(30)
	ok(m.t, second(snapshot.Finish(context.Background())))
	want(m.t, "the snapshot", dump(m.t, dest, true), atStart)
}
