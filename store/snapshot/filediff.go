package snapshot

import (
	"context"
	"iter"
)

// FileDifference is a [Change] before the file has been read.
type FileDifference struct {
	Op Op
	Entry
	Depth int
	Node  *FileNode // Nil for a Remove.
}

// baseReader reads and checks the index of another point.
type baseReader struct {
	next func() (Entry, error, bool)
	at   position

	entry Entry
	depth int // It is -1 after the last entry.
	name  string
}

// skipBelow moves to the next entry that is no deeper than depth.
func (r *baseReader) skipBelow(depth int) error {
	for {
		entry, err, more := r.next()
		if r.entry, r.depth = entry, -1; !more || err != nil {
			return err
		}
		if r.depth, r.name, err = ParseFileKey(entry.Key); err != nil {
			return err
		}
		if err := r.at.advance(r.depth, r.name); err != nil || r.depth <= depth {
			return err
		}
	}
}

// Compare calls emit for each step that turns base, which may be nil, into this index. It reads base once.
func (x *FileIndex) Compare(ctx context.Context, base Index, emit func(FileDifference) error) error {
	if base == nil {
		base = func(func(Entry, error) bool) {}
	}
	next, stop := iter.Pull2(base)
	defer stop()
	old := baseReader{next: next}
	if err := old.skipBelow(0); err != nil {
		return err
	}

	var path []*FileNode // The last entry of this index, and the directories above it.
	emitted := 0         // How many of those have had their Put.
	putPath := func(length int) error {
		for ; emitted < length; emitted++ {
			n := path[emitted]
			entry := Entry{Key: FileKey(emitted, n.Name), Version: n.Version}
			if err := emit(FileDifference{Op: Put, Entry: entry, Depth: emitted, Node: n}); err != nil {
				return err
			}
		}
		return nil
	}
	// Both listings are below the same directories, so the deeper entry comes first.
	removeBefore := func(depth int, name string) error {
		for old.depth > depth || old.depth == depth && old.name < name {
			if err := putPath(old.depth); err != nil {
				return err
			}
			if err := emit(FileDifference{Op: Remove, Entry: old.entry, Depth: old.depth}); err != nil {
				return err
			}
			if err := old.skipBelow(old.depth); err != nil {
				return err
			}
		}
		return context.Cause(ctx)
	}

	for depth, n := range x.All() {
		if err := removeBefore(depth, n.Name); err != nil {
			return err
		}
		path, emitted = append(path[:depth], n), min(emitted, depth)
		found := old.depth == depth && old.name == n.Name
		if !found || old.entry.Version != n.Version || depth == 0 {
			if err := putPath(depth + 1); err != nil {
				return err
			}
		}
		if !found {
			continue
		}
		kept := depth // A file that replaces a directory also replaces what is in it.
		if n.IsDir {
			kept++
		}
		if err := old.skipBelow(kept); err != nil {
			return err
		}
	}
	return removeBefore(0, "")
}

// FileEditor checks the changes of a file volume, which may come from another appliance, and builds the index that
// they lead to.
type FileEditor struct {
	at    position
	dirs  []editedDir // The directories that the next change may be in, from the root down.
	index FileIndex
	base  *FileNode
}

type editedDir struct {
	node *FileNode
	old  []*FileNode // The base's entries that the changes have not passed yet.
}

// NewFileEditor returns an editor for the changes since base, which it does not modify. The base may be nil.
func NewFileEditor(base *FileIndex) *FileEditor {
	if base == nil {
		return &FileEditor{}
	}
	return &FileEditor{base: base.Root}
}

// Add accepts the next change, and returns where it applies. Its directory is the last one that was put at depth-1.
func (e *FileEditor) Add(change Change) (depth int, name string, err error) {
	if depth, name, err = ParseFileKey(change.Key); err != nil {
		return 0, "", err
	}
	if err := checkFileChange(change, depth); err != nil {
		return 0, "", err
	}
	if depth > len(e.dirs) {
		return 0, "", invalidf("%.60q does not follow its directory", change.Key)
	}
	if err := e.at.advance(depth, name); err != nil {
		return 0, "", err
	}
	e.closeDirs(depth)
	var n *FileNode
	if change.Op == Put {
		n = &FileNode{Name: name, Version: change.Version, IsDir: change.File.IsDir(), Links: change.File.Links}
	}
	old := e.base
	if depth == 0 {
		e.index.Root = n
	} else {
		old = e.dirs[depth-1].replace(name, n)
	}
	if n != nil && n.IsDir {
		e.dirs = append(e.dirs, editedDir{node: n})
		if old != nil {
			e.dirs[depth].old = old.Children
		}
	}
	return depth, name, nil
}

func checkFileChange(change Change, depth int) error {
	switch file := change.File; {
	case change.Op == Remove && depth > 0:
		return nil
	case change.Op != Put || file == nil || depth == 0 && !file.IsDir():
		return invalidf("a change of the kind %.20q does not apply to %.60q in a file volume", change.Op, change.Key)
	case change.SizeBytes < 0 || change.SizeBytes > 0 && (!file.HasData() || change.Data == nil):
		return invalidf("%.60q can't have %d bytes, or they are missing", change.Key, change.SizeBytes)
	}
	if err := change.File.validate(); err != nil {
		return invalidf("%.60q: %v", change.Key, err)
	}
	return nil
}

// replace puts n, which may be nil, in the place of the base's entry with this name, and returns that entry or nil.
func (d *editedDir) replace(name string, n *FileNode) (old *FileNode) {
	i, found := searchNodes(d.old, name)
	d.node.Children, d.old = append(d.node.Children, d.old[:i]...), d.old[i:]
	if found {
		old, d.old = d.old[0], d.old[1:]
	}
	if n != nil {
		d.node.Children = append(d.node.Children, n)
	}
	return old
}

func (e *FileEditor) closeDirs(keep int) {
	for _, d := range e.dirs[keep:] {
		d.node.Children = append(d.node.Children, d.old...)
	}
	e.dirs = e.dirs[:keep]
}

// Finish follows the last change, and returns the new index. It has no source, so its stamps mean nothing.
func (e *FileEditor) Finish() (*FileIndex, error) {
	if e.index.Root == nil {
		return nil, invalidf("they do not begin with the root directory")
	}
	e.closeDirs(0)
	groups := e.index.linkGroups()
	for _, n := range e.index.All() {
		if names := groups[n.Version].names; names != n.Links {
			return nil, invalidf("%.60q has %d links, and should have %d", n.Name, names, n.Links)
		}
	}
	return &e.index, nil
}
