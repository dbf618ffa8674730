package snapshot

import (
	"crypto/sha256"
	"crypto/subtle"
	"iter"
	"slices"
	"strings"
)

// FileIndex lists the entries of a file volume's snapshot.
type FileIndex struct {
	Root *FileNode
	// Source identifies the directory that the stamps describe, and Epoch the timestamp epoch in which they were read,
	// which changes after a crash. Both are zero if the snapshot has no stamps.
	Source, Epoch Version
}

// FileNode is an entry of a [FileIndex].
type FileNode struct {
	Name         string
	Children     []*FileNode // Sorted by name.
	Version      Version
	Stamp        uint64 // A hash of the original file's inode number, generation and ctime.
	Links        int    // How many names the file has in the snapshot, if it has several.
	IsDir        bool
	CtimeTrusted bool // The ctime was so old that any later change of the original must give another stamp.
}

// Child returns an entry of a directory, or nil if there is none. The directory may be nil.
func (n *FileNode) Child(name string) *FileNode {
	if n == nil {
		return nil
	}
	if i, found := searchNodes(n.Children, name); found {
		return n.Children[i]
	}
	return nil
}

func searchNodes(nodes []*FileNode, name string) (int, bool) {
	return slices.BinarySearchFunc(nodes, name, func(n *FileNode, name string) int {
		return strings.Compare(n.Name, name)
	})
}

// All lists the entries in order, each with its depth. It does not recurse, because a tree may have any depth. The
// caller may reorder the children of the entry that it has just received.
func (x *FileIndex) All() iter.Seq2[int, *FileNode] {
	return func(yield func(int, *FileNode) bool) {
		for pending := [][]*FileNode{{x.Root}}; len(pending) > 0; {
			depth := len(pending) - 1
			if len(pending[depth]) == 0 {
				pending = pending[:depth]
				continue
			}
			n := pending[depth][0]
			if !yield(depth, n) {
				return
			}
			pending[depth] = pending[depth][1:]
			pending = append(pending, n.Children)
		}
	}
}

// Entries returns the index as [Point.Index] does.
func (x *FileIndex) Entries() Index {
	return func(yield func(Entry, error) bool) {
		for depth, n := range x.All() {
			if !yield(Entry{Key: FileKey(depth, n.Name), Version: n.Version}, nil) {
				return
			}
		}
	}
}

// AllPaths lists the entries in order, each with a hash of its path and of seed.
func (x *FileIndex) AllPaths(seed Version) iter.Seq2[Version, *FileNode] {
	return func(yield func(Version, *FileNode) bool) {
		above := []Version{seed}
		for depth, n := range x.All() {
			digest := sha256.Sum256(append(above[depth][:], n.Name...))
			if above = append(above[:depth+1], Version(digest[:])); !yield(above[depth+1], n) {
				return
			}
		}
	}
}

// linkGroup describes the names of a file that has several.
type linkGroup struct {
	names int
	paths Version // The hashes of their paths, combined.
}

func (x *FileIndex) linkGroups() map[Version]linkGroup {
	groups := map[Version]linkGroup{}
	if x == nil {
		return groups
	}
	for path, n := range x.AllPaths(Version{}) {
		if n.Links > 0 {
			group := groups[n.Version]
			group.names++
			subtle.XORBytes(group.paths[:], group.paths[:], path[:])
			groups[n.Version] = group
		}
	}
	return groups
}

// Sort puts the entries of each directory in order.
func (x *FileIndex) Sort() {
	for _, n := range x.All() {
		slices.SortFunc(n.Children, func(a, b *FileNode) int { return strings.Compare(a.Name, b.Name) })
	}
}

// CountLinks completes a sorted index in which Links is any positive number for a file that may have several names.
//
// A file that has its version from previous, which may be nil, gets a new one if any of its paths differs. So a sink
// receives either all of a file's names or none, and never has to find a file that it stored earlier.
func (x *FileIndex) CountLinks(previous *FileIndex) {
	groups, old := x.linkGroups(), previous.linkGroups()
	single := map[Version]bool{}
	if len(groups) > 0 && previous != nil {
		for _, n := range previous.All() {
			if n.Links == 0 && groups[n.Version].names > 1 {
				single[n.Version] = true
			}
		}
	}
	replaced := map[Version]Version{}
	for _, n := range x.All() {
		group := groups[n.Version]
		if n.Links = 0; group.names > 1 {
			n.Links = group.names
		}
		if was, had := old[n.Version]; had && was != group || single[n.Version] {
			if _, done := replaced[n.Version]; !done {
				replaced[n.Version] = NewVersion()
			}
			n.Version = replaced[n.Version]
		}
	}
}
