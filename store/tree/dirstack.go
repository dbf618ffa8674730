package tree

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// dirStack is a position in a tree that no client changes. It holds one descriptor at any depth, follows no symlink
// and crosses no mount point.
type dirStack struct {
	tree   *Tree
	fd     int
	inodes []uint64 // Of the directories from the root down to fd.
}

// openDirStack starts at the root of a directory. The caller must close the result.
func openDirStack(directory string) (*dirStack, error) {
	t, err := openForWalk(directory)
	if err != nil {
		return nil, err
	}
	fd, err := unix.FcntlInt(uintptr(t.files.root.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	return &dirStack{tree: t, fd: fd, inodes: []uint64{t.files.root.ino}}, nil
}

func (d *dirStack) close() {
	closeFD(d.fd)
	_ = d.tree.Close() // Nothing was written through the tree.
}

func (d *dirStack) depth() int { return len(d.inodes) - 1 }

// open returns an O_PATH descriptor for an entry of the current directory, and describes the entry in st.
func (d *dirStack) open(name string, st *unix.Statx_t) (int, error) {
	fd, err := openPathAsServer(d.fd, name)
	if err != nil {
		return noFD, err
	}
	if err = statRealMode(fd, st); err == nil && d.tree.files.location.onOtherMount(st) {
		err = fmt.Errorf("%w: unmount %q first", ErrMounted, name)
	}
	if err != nil {
		closeFD(fd)
		return noFD, err
	}
	return fd, nil
}

// push enters a subdirectory.
func (d *dirStack) push(name string) error {
	var st unix.Statx_t
	fd, err := d.open(name, &st)
	if err != nil {
		return err
	}
	if typeOf(&st) != Directory {
		closeFD(fd)
		return unix.ENOTDIR
	}
	closeFD(d.fd)
	d.fd, d.inodes = fd, append(d.inodes, st.Ino)
	return nil
}

// pop climbs to the parent directory. It calls leave, if that is not nil, with the directory that it has left.
func (d *dirStack) pop(leave func(fd int) error) error {
	var st unix.Statx_t
	fd, err := d.open("..", &st)
	if err != nil {
		return err
	}
	if st.Ino != d.inodes[d.depth()-1] {
		closeFD(fd)
		return errors.New("another program has moved a directory meanwhile")
	}
	left := d.fd
	defer closeFD(left)
	d.fd, d.inodes = fd, d.inodes[:d.depth()]
	if leave == nil {
		return nil
	}
	return leave(left)
}

// popTo climbs until the current directory is no deeper than depth.
func (d *dirStack) popTo(depth int) (err error) {
	for d.depth() > depth && err == nil {
		err = d.pop(nil)
	}
	return err
}
