package tree

import (
	"cmp"

	"golang.org/x/sys/unix"
)

// DirChange holds a directory's change attribute before and after a call. The calls that change extended attributes use
// it for any kind of file.
type DirChange struct {
	Before, After uint64
	Atomic        bool // Nothing else changed the file in between.
}

// edit calls do to change the entries of one or two directories, and returns once the change is durable. If do returns
// a node, edit syncs that too.
func (fs *fileSet) edit(from, to *node, do func() (*node, error)) (changes [2]DirChange, err error) {
	fromFailures, toFailures := from.failedSyncs.Load(), to.failedSyncs.Load()
	touched, err := fs.editLocked([2]*node{from, to}, &changes, do)
	if err != nil {
		return changes, fs.status.reportIOError("change a directory", err)
	}
	// Symlinks and special files can't be opened for a sync. Syncing their directory makes their creation durable.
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

func (fs *fileSet) editLocked(dirs [2]*node, changes *[2]DirChange, do func() (*node, error)) (*node, error) {
	fs.changeLock.RLock()
	defer fs.changeLock.RUnlock()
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
		changes[i] = DirChange{Before: attr.Change, Atomic: !fs.status.outsideWriters.Load()}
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

// occupant returns the node of an entry in the directory n, or nil if there is no such entry. It does not record the
// name in the index, because the name is about to be removed and the index may know one that stays.
func (n *node) occupant(name string) (*node, error) {
	fd, err := openPath(n.fd, name)
	if isAny(err, unix.ENOENT) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return n.files.identifyNode(fd, new(unix.Statx_t))
}

// beforeNameChange must be called before an entry of the directory n is created, removed or replaced. occupant is the
// file that has the name now, or nil.
func (n *node) beforeNameChange(name string, occupant *node) error {
	for _, v := range n.files.views {
		v.preserveName(n, name, occupant)
	}
	return n.beforeChange(0, 0)
}

// afterUnlink must be called after one of n's links has been removed.
func (n *node) afterUnlink() {
	n.afterChange()
	var st unix.Statx_t
	if err := stat(n.fd, &st); isAny(err, unix.ESTALE) || err == nil && st.Nlink == 0 {
		n.unlinked.Store(true)
		n.files.index.forget(n.ino)
		n.dropClosedDirty()
	}
}

// Link creates a hard link to a file.
func (t *Tree) Link(c Caller, file, dir Handle, name string) (DirChange, error) {
	if file.inSnapshots() && !dir.inSnapshots() {
		return DirChange{}, unix.EXDEV
	}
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
	changes, err := t.files.edit(parent, parent, func() (*node, error) {
		if err := cmp.Or(parent.requireFreeName(c, name), t.files.meter.requireSpace()); err != nil {
			return nil, err
		}
		if err := cmp.Or(parent.beforeNameChange(name, nil), n.beforeChange(0, 0)); err != nil {
			return nil, err
		}
		err := t.files.runAllocating(c, func() error {
			return unix.Linkat(unix.AT_FDCWD, procPath(n.fd), parent.fd, name, unix.AT_SYMLINK_FOLLOW)
		})
		if err != nil {
			return nil, err
		}
		t.files.index.put(n.ino, parent.ino, name)
		n.afterChange()
		parent.afterChange()
		return nil, nil
	})
	return changes[0], err
}

// requireFreeName returns EEXIST if the directory n has an entry with this name. A caller who may not search the
// directory gets EACCES instead.
func (n *node) requireFreeName(c Caller, name string) error {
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

// These are the choices. Another kind of file gives EISDIR or ENOTDIR.
const (
	RemoveAny Removal = iota
	RemoveFile
	RemoveDirectory
)

// Remove removes a directory entry. A file that is open stays usable, and keeps its space, until it is closed.
func (t *Tree) Remove(c Caller, dir Handle, name string, what Removal) (DirChange, error) {
	parent, err := t.resolveFor(dir, name)
	if err != nil {
		return DirChange{}, err
	}
	defer parent.release()
	var victim *node
	defer func() { victim.release() }() // Freeing a large file is slow, so do it outside the locks.
	changes, err := t.files.edit(parent, parent, func() (*node, error) {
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

// unlinking runs call, which removes one of n's links. n is nil if the name does not exist.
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

// Rename moves a file, and replaces any file that has the new name, as rename(2) does.
func (t *Tree) Rename(
	c Caller, fromDir Handle, fromName string, toDir Handle, toName string,
) (from, to DirChange, err error) {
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
	changes, err := t.files.edit(source, target, func() (*node, error) {
		defer t.files.index.blockRebuild()()
		if moved, err = source.occupant(fromName); err != nil {
			return nil, err
		}
		if victim, err = target.occupant(toName); err != nil {
			return nil, err
		}
		rename := func() error {
			return t.files.runAllocating(c, func() error {
				return unix.Renameat(source.fd, fromName, target.fd, toName)
			})
		}
		if moved != nil && moved == victim {
			return nil, rename() // Both names are links to one file, so both stay.
		}
		err = cmp.Or(source.beforeNameChange(fromName, moved), target.beforeNameChange(toName, victim))
		if err != nil {
			return nil, err
		}
		if err := victim.unlinking(rename); err != nil {
			return nil, err
		}
		if moved != nil {
			t.files.index.put(moved.ino, target.ino, toName)
			moved.noteChange()
		}
		source.afterChange()
		target.afterChange()
		return nil, nil
	})
	return changes[0], changes[1], err
}
