package tree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/snapshot"
	"stowage.dev/stowage/store/sparse"
)

// Stored is a complete snapshot of a file volume. It is a [snapshot.Point]. It keeps its index in memory, and no file
// open.
type Stored struct {
	dir   string
	index *snapshot.FileIndex
}

// OpenStored opens the snapshot in dir. A snapshot in format 1 has no file at indexPath. It is walked instead, and its
// versions are derived from its ID.
func OpenStored(ctx context.Context, dir, indexPath string, id store.ID) (*Stored, error) {
	s := &Stored{dir: dir}
	data, err := os.ReadFile(indexPath)
	if errors.Is(err, fs.ErrNotExist) {
		s.index, err = scanIndex(ctx, dir, id)
	} else if err == nil {
		s.index, err = snapshot.DecodeFileIndex(data)
	}
	if errors.Is(err, snapshot.ErrDamaged) {
		return nil, fmt.Errorf("%w; delete %s to use the files as they are", err, indexPath)
	} else if err != nil {
		return nil, err
	}
	return s, nil
}

// writeIndex stores an index and syncs it. The snapshot's directory is synced when its data gets its final name.
func writeIndex(path string, index *snapshot.FileIndex) (Usage, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|unix.O_NOFOLLOW, privateFileMode)
	if err != nil {
		return Usage{}, err
	}
	var st unix.Statx_t
	err = cmp.Or(index.Encode(file), file.Sync(), stat(int(file.Fd()), &st), file.Close())
	return Usage{Bytes: int64(roundUp(st.Size))}, err
}

// Dir implements [snapshot.Point].
func (s *Stored) Dir() string { return s.dir }

// Index implements [snapshot.Point].
func (s *Stored) Index(context.Context) snapshot.Index { return s.index.Entries() }

// errLoopEnded means that the consumer of an iterator has left its loop.
var errLoopEnded = errors.New("the loop has ended")

// Changes implements [snapshot.Point]. It opens only the files that differ, and the directories above them.
func (s *Stored) Changes(ctx context.Context, base snapshot.Index) iter.Seq2[snapshot.Change, error] {
	return func(yield func(snapshot.Change, error) bool) {
		dirs, err := openDirStack(s.dir)
		if err != nil {
			yield(snapshot.Change{}, err)
			return
		}
		defer dirs.close()
		reader := changeReader{dirs: dirs, sent: map[snapshot.Version]bool{}, emit: func(change snapshot.Change) error {
			if !yield(change, nil) {
				return errLoopEnded
			}
			return context.Cause(ctx)
		}}
		if err := s.index.Compare(ctx, base, reader.read); err != nil && !errors.Is(err, errLoopEnded) {
			yield(snapshot.Change{}, fmt.Errorf("read the changes of %s: %w", s.dir, err))
		}
	}
}

// changeReader turns the differences of two indexes into changes.
type changeReader struct {
	dirs *dirStack
	sent map[snapshot.Version]bool // The files with several names whose data has been emitted.
	emit func(snapshot.Change) error
}

func (r *changeReader) read(d snapshot.FileDifference) error {
	change := snapshot.Change{Op: d.Op, Entry: d.Entry}
	if d.Op == snapshot.Remove {
		return r.emit(change)
	}
	err := r.readPut(change, d.Depth, d.Node)
	if isAny(err, unix.ENOENT, unix.ENOTDIR) {
		return fmt.Errorf("%w, or has been deleted: %q is missing", snapshot.ErrDamaged, d.Node.Name)
	} else if isAny(err, unix.EACCES) {
		return fmt.Errorf("%q: %w", d.Node.Name, err)
	}
	return err
}

func (r *changeReader) readPut(change snapshot.Change, depth int, n *snapshot.FileNode) error {
	var m metadata
	if err := r.dirs.popTo(max(0, depth-1)); err != nil {
		return err
	}
	fd, err := r.dirs.open(cmp.Or(n.Name, "."), &m.stat)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	if change.File, err = m.describe(fd); err != nil {
		return err
	}
	if change.File.IsDir() != n.IsDir {
		return unix.ENOENT
	}
	if n.Links > 0 {
		change.File.Links, change.File.HardLink, r.sent[n.Version] = n.Links, r.sent[n.Version], true
	}
	if n.IsDir && depth > 0 {
		if err := r.dirs.push(n.Name); err != nil {
			return err
		}
	}
	if change.File.HasData() {
		file, err := openData(fd)
		if err != nil {
			return err
		}
		defer file.Close()
		change.SizeBytes, change.Data = int64(m.stat.Size), &storedContent{file: file}
	}
	return r.emit(change)
}

// openData opens the regular file behind an O_PATH descriptor for reading.
func openData(fd int) (*os.File, error) {
	opened, err := openAsServer(fd, unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(opened), "a file of the volume"), nil
}

// storedContent is the [snapshot.Content] of a file in a snapshot.
type storedContent struct{ file *os.File }

func (c *storedContent) ReadAt(p []byte, offset int64) (int, error) { return c.file.ReadAt(p, offset) }

func (c *storedContent) NextData(offset, limit int64) (start, end int64, err error) {
	return sparse.NextData(int(c.file.Fd()), offset, limit)
}

// indexBuilder collects the entries of a walk.
type indexBuilder struct {
	index snapshot.FileIndex
	dir   *snapshot.FileNode   // The directory that is being listed.
	above []*snapshot.FileNode // That directory and those above it, by depth.
}

func (b *indexBuilder) enter(dir *walkedDir) {
	n := &snapshot.FileNode{Name: dir.name, IsDir: true}
	if dir.parent == nil {
		b.index.Root = n
	} else {
		parent := b.above[dir.depth-1]
		parent.Children = append(parent.Children, n)
	}
	b.dir, b.above = n, append(b.above[:dir.depth], n)
}

func (b *indexBuilder) add(n snapshot.FileNode) { b.dir.Children = append(b.dir.Children, &n) }

// indexScan is the visitor that lists a snapshot in format 1. It notes inode numbers in the place of stamps.
type indexScan struct {
	staticVisitor
	builder indexBuilder
	names   map[uint64]int // How many names each inode has.
}

// staticVisitor has the methods of a visitor that ignores clients' changes, and needs no more of a directory than
// enter.
type staticVisitor struct{}

func (staticVisitor) preserve(int, uint64, int64, int64) {}
func (staticVisitor) ignore(uint64)                      {}
func (staticVisitor) subdirectory(string) error          { return nil }
func (staticVisitor) leave(*walkedDir) error             { return nil }

func (s *indexScan) enter(dir *walkedDir, _ int) error {
	s.builder.enter(dir)
	return nil
}

func (s *indexScan) file(_ context.Context, name string, ino uint64, _ int) error {
	s.builder.add(snapshot.FileNode{Name: name, Stamp: ino})
	s.names[ino]++
	return nil
}

func scanIndex(ctx context.Context, dir string, id store.ID) (*snapshot.FileIndex, error) {
	t, err := openForWalk(dir)
	if err != nil {
		return nil, err
	}
	defer t.Close()
	scan := &indexScan{names: map[uint64]int{}}
	if err := t.files.walkWith(ctx, scan); err != nil {
		return nil, err
	}
	index := &scan.builder.index
	index.Sort()
	var seed snapshot.Version
	copy(seed[:], id[:])
	firstPaths := map[uint64]snapshot.Version{}
	for path, n := range index.AllPaths(seed) {
		if n.Version = path; !n.IsDir && scan.names[n.Stamp] > 1 {
			firstPaths[n.Stamp] = cmp.Or(firstPaths[n.Stamp], path)
			n.Version, n.Links = firstPaths[n.Stamp], scan.names[n.Stamp]
		}
	}
	return index, nil
}

// walkWith shows a visitor the tree as it is now.
func (fs *fileSet) walkWith(ctx context.Context, visitor visitor) error {
	v := fs.openView(visitor, func() {})
	defer v.close()
	return v.walk(ctx)
}
