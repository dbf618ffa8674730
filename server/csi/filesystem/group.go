package filesystem

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/server/csi/host"
)

const (
	// setGroupTimeout bounds one call's wait. The walk continues after it, and the kubelet's next call joins it.
	setGroupTimeout = time.Minute
	namesPerRead    = 1024

	// The permission bits that the kubelet adds for an fsGroup.
	groupFileBits      = 0o660
	groupDirectoryBits = 0o770 | unix.S_ISGID
)

// SetGroup gives every file under root to the group gid, and lets that group read and write it.
//
// Like the kubelet's fsGroupChangePolicy OnRootMismatch, it does nothing if root already has the group and the
// permissions. It changes root last, so the next call completes a walk that was interrupted.
func SetGroup(root string, gid int) error {
	return host.RunWithTimeout(fmt.Sprintf("applying fsGroup %d to %s", gid, root), setGroupTimeout, func() error {
		var stat unix.Stat_t
		if err := unix.Stat(root, &stat); err != nil {
			return err
		}
		if int(stat.Gid) == gid && stat.Mode&groupDirectoryBits == groupDirectoryBits {
			return nil
		}
		return groupWalk{gid: gid, device: stat.Dev}.change(unix.AT_FDCWD, root)
	})
}

// groupWalk changes the files of one filesystem. Other pods may be renaming files meanwhile, so it works through
// descriptors and never follows a symlink, which could lead to the node's own files.
type groupWalk struct {
	gid    int
	device uint64
}

// change changes one entry of the directory parent, after everything below that entry.
func (w groupWalk) change(parent int, name string) error {
	fd, err := unix.Openat(parent, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return &os.PathError{Op: "open", Path: name, Err: err}
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Dev != w.device {
		return err
	}
	path, bits := fmt.Sprintf("/proc/self/fd/%d", fd), uint32(groupFileBits)
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		if err := w.changeEntries(path); err != nil {
			return err
		}
		bits = groupDirectoryBits
	}
	err = unix.Fchownat(fd, "", -1, w.gid, unix.AT_EMPTY_PATH)
	if err == nil && stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		err = unix.Chmod(path, stat.Mode&^unix.S_IFMT|bits)
	}
	// An immutable file refuses both changes. As with the kubelet, it must not keep the pod from starting.
	if err != nil && !errors.Is(err, unix.EPERM) {
		return &os.PathError{Op: "change the group of", Path: name, Err: err}
	}
	return nil
}

func (w groupWalk) changeEntries(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	for {
		names, err := dir.Readdirnames(namesPerRead)
		if errors.Is(err, io.EOF) || errors.Is(err, unix.ENOENT) { // ENOENT: the directory has just been removed.
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := w.change(int(dir.Fd()), name); err != nil {
				return err
			}
		}
	}
}
