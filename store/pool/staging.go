package pool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/durable"
	"stowage.dev/stowage/store/tree"
)

// stagingPrefix starts the name of a staging directory. The volume's ID follows.
const stagingPrefix = ".stowage-restore-"

// staging restores an adopted volume. Its path may be a mount point, or on another filesystem than the pool, so the
// snapshot is copied to a private directory there, and renames then exchange the old files for the new. An image is
// staged beside itself, and a directory inside itself.
//
// Other users may be able to write to the parent directory. Both directories are therefore held open and addressed
// through their descriptors, so that a symlink can't redirect a step.
type staging struct {
	poolDir *directory
	image   string // The name of the adopted image in parent. It is empty if parent itself is adopted.
	parent  *os.File
	name    string
	dir     *os.File // Nil if the staging directory does not exist.
}

// withStaging calls use with the staging directory of an adopted volume, whether or not that exists.
func (a *adoptedPaths) withStaging(m Manifest, use func(*staging) error) error {
	s, parent := &staging{poolDir: a.dir, name: stagingPrefix + m.ID.String()}, m.AdoptedPath
	if m.Type == Block {
		parent, s.image = filepath.Dir(parent), filepath.Base(parent)
	}
	if err := a.verifyLocation(m, parent); err != nil {
		return err
	}
	var err error
	if s.parent, err = openDir(parent); err != nil {
		return err
	}
	defer func() { _, _ = s.parent.Close(), s.dir.Close() }()
	if err = ignoreMissing(s.open()); err == nil {
		err = use(s)
	}
	if err != nil {
		return fmt.Errorf("restore through %s: %w", filepath.Join(parent, s.name), err)
	}
	return nil
}

func openDir(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
}

// pathIn returns a path that leads into an open directory wherever that is moved.
func pathIn(dir *os.File, name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), name)
}

func (s *staging) open() error {
	dir, err := openDir(pathIn(s.parent, s.name))
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(dir.Fd()), &stat); err != nil || int(stat.Uid) != os.Geteuid() || stat.Mode&0o077 != 0 {
		return errors.Join(errorf(ErrUnsuitable, "it is not private to the appliance; move it away"), err, dir.Close())
	}
	s.dir = dir
	return nil
}

// create makes the staging directory. It refuses an adopted directory with a mount below it: no snapshot holds that
// filesystem's files, and the mount would move away with the old data.
func (s *staging) create() error {
	if s.image == "" {
		mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
			return m.Mountpoint == s.parent.Name() || !Within(m.Mountpoint, s.parent.Name()), false
		})
		if err != nil {
			return err
		} else if len(mounts) > 0 {
			return errorf(ErrUnsuitable, "a filesystem is mounted on %s; unmount it first", mounts[0].Mountpoint)
		}
	}
	if err := s.poolDir.guard.step("make the staging directory"); err != nil {
		return err
	}
	if err := os.Mkdir(pathIn(s.parent, s.name), privateDirMode); err != nil {
		return err
	}
	if err := s.open(); err != nil {
		return err
	}
	// The restored files must not inherit an ACL from the parent. This fails where there is none.
	_ = unix.Fremovexattr(int(s.dir.Fd()), "system.posix_acl_default")
	return s.parent.Sync()
}

// moveOldOut moves the volume's current files into the staging directory. It comes before the restore commits, so
// that a file that can't be moved fails the restore instead of leaving it half done.
func (s *staging) moveOldOut() error {
	names, err := s.prepare()
	if err != nil {
		return err
	}
	if err := errors.Join(makeDir(pathIn(s.dir, outgoingName), privateDirMode), s.dir.Sync()); err != nil {
		return err
	}
	return s.move(names, pathIn(s.parent, "."), pathIn(s.dir, outgoingName))
}

// prepare readies the copy for its move, and returns the names in parent that it replaces.
func (s *staging) prepare() ([]string, error) {
	incoming := pathIn(s.dir, incomingName)
	if s.image != "" {
		staged := filepath.Join(incoming, s.image)
		if err := os.Rename(filepath.Join(incoming, imageName), staged); err != nil {
			return nil, err
		}
		if err := copyMetadata(staged, pathIn(s.parent, s.image)); err != nil {
			return nil, err
		}
		return []string{s.image}, errors.Join(os.Chtimes(staged, time.Time{}, time.Now()), durable.SyncDir(incoming))
	}
	// Only root can move a directory that it can't write to.
	entries, err := os.ReadDir(incoming)
	err = errors.Join(err, unix.Access(incoming, unix.W_OK))
	for _, entry := range entries {
		if err == nil && entry.IsDir() {
			err = unix.Access(filepath.Join(incoming, entry.Name()), unix.W_OK)
		}
	}
	if err != nil {
		return nil, errorf(ErrUnsuitable, "the snapshot has a read-only directory; run the appliance as root: %w", err)
	}
	names, err := namesIn(pathIn(s.parent, "."))
	return slices.DeleteFunc(names, func(name string) bool { return name == s.name }), err
}

// rollBack undoes moveOldOut, however far that got.
func (s *staging) rollBack() error {
	if s.dir == nil {
		return nil
	}
	names, err := namesIn(pathIn(s.dir, outgoingName))
	if err != nil {
		return ignoreMissing(err)
	}
	return s.move(names, pathIn(s.dir, outgoingName), pathIn(s.parent, "."))
}

// moveNewIn completes a restore that has committed. It is safe to repeat.
func (s *staging) moveNewIn() error {
	if s.dir == nil {
		return errorf(ErrDamaged, "it is gone; put it back, or to keep the files as they are now, "+
			"create it with mode 0700 and with an empty directory %q in it", incomingName)
	}
	incoming, parent := pathIn(s.dir, incomingName), pathIn(s.parent, ".")
	names, err := namesIn(incoming)
	if err != nil {
		return err
	}
	if err := s.move(names, incoming, parent); err != nil || s.image != "" {
		return err
	}
	return copyMetadata(parent, incoming)
}

// move durably moves files between two directories. It refuses to replace a file that another program has created.
func (s *staging) move(names []string, from, to string) error {
	for _, name := range names {
		if err := s.poolDir.guard.step("move an adopted file"); err != nil {
			return err
		}
		target := to + "/" + name
		if found, err := exists(target); err != nil {
			return err
		} else if found {
			return errorf(ErrUnsuitable, "another program has created %q meanwhile; move that away", name)
		}
		if err := os.Rename(from+"/"+name, target); err != nil {
			return err
		}
	}
	return errors.Join(durable.SyncDir(to), durable.SyncDir(from))
}

// remove deletes the staging directory, which by now holds only the data that the restore has left unused.
func (s *staging) remove() error {
	if err := s.poolDir.removeTree(pathIn(s.parent, s.name)); err != nil {
		return err
	}
	return s.parent.Sync()
}

func namesIn(path string) ([]string, error) {
	dir, err := openDir(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.Readdirnames(-1)
}

// copyMetadata durably gives one file or directory the owner and permissions of another.
func copyMetadata(toPath, fromPath string) error {
	const flags = os.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK
	from, err := os.OpenFile(fromPath, flags, 0)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.OpenFile(toPath, flags, 0)
	if err != nil {
		return err
	}
	defer to.Close()
	if err := tree.CopyMetadata(int(to.Fd()), int(from.Fd())); err != nil {
		return &fs.PathError{Op: "set the permissions of", Path: toPath, Err: err}
	}
	return to.Sync()
}
