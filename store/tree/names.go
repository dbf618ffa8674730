package tree

import (
	"cmp"

	"golang.org/x/sys/unix"
)

// DirChange is a change attribute before and after a call.
type DirChange struct {
	Before, After uint64
	Atomic        bool // Nothing else changed the file in between.
}

// edit changes the names of one directory, or of two, and returns once the change is durable.
// If do returns a node, that is synced too.
func (t *Tree) edit(from, to *node, do func() (*node, error)) (changes [2]DirChange, err error) {
	fromFailures, toFailures := from.failedSyncs.Load(), to.failedSyncs.Load()
	touched, err := t.editLocked([2]*node{from, to}, &changes, do)
	if err != nil {
		return changes, t.watch("change a directory", err)
	}
	// Symlinks and special files can't be synced alone. The directory's sync covers what it needs of them.
	if touched != nil && touched.canOpen() {
		err = touched.sync(true)
	}
	if err == nil && to != from {
		err = to.syncSince(toFailures, true)
	}
	if err == nil {
		err = from.syncSince(fromFailures, true)
	}
	return changes, err
}

func (t *Tree) editLocked(dirs [2]*node, changes *[2]DirChange, do func() (*node, error)) (*node, error) {
	t.gate.RLock()
	defer t.gate.RUnlock()
	first, second := dirs[0], dirs[1]
	if first.ino > second.ino {
		first, second = second, first
	}
	distinct := dirs[:1]
	first.mu.Lock()
	defer first.mu.Unlock()
	if second != first {
		distinct = dirs[:]
		second.mu.Lock()
		defer second.mu.Unlock()
	}
	for i, dir := range distinct {
		attr, err := dir.attr()
		if err != nil {
			return nil, err
		}
		changes[i] = DirChange{Before: attr.Change, Atomic: !t.shared.Load()}
	}
	touched, err := do()
	if err != nil {
		return nil, err
	}
	for i, dir := range distinct {
		attr, err := dir.attr()
		if err != nil {
			return nil, err
		}
		changes[i].After = attr.Change
	}
	changes[1] = changes[len(distinct)-1]
	return touched, nil
}

// occupant returns the file that has a name in the directory n, or nil. The name is about to go, so the
// index does not learn it: it may know another that stays.
func (n *node) occupant(name string) (*node, error) {
	fd, err := openPath(n.fd, name)
	if isAny(err, unix.ENOENT) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return n.tree.adoptUnknown(fd, new(unix.Statx_t))
}

// beforeNameChange must precede a change of what a name in the directory n stands for, which is now
// occupant or nothing.
func (n *node) beforeNameChange(name string, occupant *node) error {
	for _, v := range n.tree.views {
		v.preserveName(n, name, occupant)
	}
	return n.beforeChange(0, 0)
}

// afterUnlink must follow the removal of one of n's names.
func (n *node) afterUnlink() {
	n.afterChange()
	var st unix.Statx_t
	if err := stat(n.fd, &st); isAny(err, unix.ESTALE) || err == nil && st.Nlink == 0 {
		n.unlinked.Store(true)
		n.tree.index.forget(n.ino)
		n.stopLingering()
	}
}

// Link gives a file another name.
func (t *Tree) Link(c Caller, file, dir Handle, name string) (DirChange, error) {
	n, err := t.resolve(file)
	if err != nil {
		return DirChange{}, err
	}
	defer n.release()
	parent, err := t.resolveFor(dir, name)
	if err != nil {
		return DirChange{}, err
	}
	defer parent.release()
	if n.kind == Directory {
		return DirChange{}, unix.EISDIR
	}
	changes, err := t.edit(parent, parent, func() (*node, error) {
		if err := cmp.Or(parent.claimName(c, name), t.needRoom()); err != nil {
			return nil, err
		}
		if err := cmp.Or(parent.beforeNameChange(name, nil), n.beforeChange(0, 0)); err != nil {
			return nil, err
		}
		err := t.runAllocating(c, func() error {
			return unix.Linkat(unix.AT_FDCWD, procPath(n.fd), parent.fd, name, unix.AT_SYMLINK_FOLLOW)
		})
		if err != nil {
			return nil, err
		}
		t.index.put(n.ino, parent.ino, name)
		n.afterChange()
		parent.afterChange()
		return nil, nil
	})
	return changes[0], err
}

// claimName checks that a name in the directory n is free, and tells only a caller who may search it.
func (n *node) claimName(c Caller, name string) error {
	switch err := statAt(n.fd, name, new(unix.Statx_t)); {
	case isAny(err, unix.ENOENT):
		return nil
	case err != nil:
		return err
	}
	fd, err := n.search(c, ".")
	if err != nil {
		return err
	}
	closeFD(fd)
	return unix.EEXIST
}

// Removal says what [Tree.Remove] may remove.
type Removal uint8

// The removals. The wrong kind of file gives EISDIR or ENOTDIR.
const (
	RemoveAny Removal = iota
	RemoveFile
	RemoveDirectory
)

// Remove removes a name. A file that is open stays usable, and keeps its room, until it is closed.
func (t *Tree) Remove(c Caller, dir Handle, name string, what Removal) (DirChange, error) {
	parent, err := t.resolveFor(dir, name)
	if err != nil {
		return DirChange{}, err
	}
	defer parent.release()
	var victim *node
	defer func() { victim.release() }() // Freeing a large file is slow, so it happens under no lock.
	changes, err := t.edit(parent, parent, func() (*node, error) {
		if victim, err = parent.occupant(name); err != nil {
			return nil, err
		}
		if err := parent.beforeNameChange(name, victim); err != nil {
			return nil, err
		}
		flags := 0
		if what == RemoveDirectory || what == RemoveAny && victim != nil && victim.kind == Directory {
			flags = unix.AT_REMOVEDIR
		}
		err := victim.unlinking(func() error {
			return c.run(func() error { return unix.Unlinkat(parent.fd, name, flags) })
		})
		if err == nil {
			parent.afterChange()
		}
		return nil, err
	})
	return changes[0], err
}

// unlinking makes a call that takes a name from n, which is nil if no file had that name.
func (n *node) unlinking(call func() error) error {
	if n == nil {
		return call()
	}
	if err := n.beforeChange(0, 0); err != nil {
		return err
	}
	err := call()
	if err == nil {
		n.afterUnlink()
	}
	return err
}

// Rename moves a name, and replaces what has the new one, as rename(2) does.
func (t *Tree) Rename(c Caller, fromDir Handle, fromName string, toDir Handle, toName string) (from, to DirChange, err error) {
	source, err := t.resolveFor(fromDir, fromName)
	if err != nil {
		return from, to, err
	}
	defer source.release()
	target, err := t.resolveFor(toDir, toName)
	if err != nil {
		return from, to, err
	}
	defer target.release()
	var moved, victim *node
	defer func() { moved.release(); victim.release() }()
	changes, err := t.edit(source, target, func() (*node, error) {
		defer t.index.holdWalks()()
		if moved, err = source.occupant(fromName); err != nil {
			return nil, err
		}
		if victim, err = target.occupant(toName); err != nil {
			return nil, err
		}
		rename := func() error {
			return t.runAllocating(c, func() error { return unix.Renameat(source.fd, fromName, target.fd, toName) })
		}
		if moved != nil && moved == victim {
			return nil, rename() // Two names of one file: both stay.
		}
		if err := cmp.Or(source.beforeNameChange(fromName, moved), target.beforeNameChange(toName, victim)); err != nil {
			return nil, err
		}
		if err := victim.unlinking(rename); err != nil {
			return nil, err
		}
		if moved != nil {
			t.index.put(moved.ino, target.ino, toName)
			moved.noteChange()
		}
		source.afterChange()
		target.afterChange()
		return nil, nil
	})
	return changes[0], changes[1], err
}
