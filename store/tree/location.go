package tree

import (
	"maps"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A handle keeps working when someone on the appliance moves its file out of the volume. A [rootLocation] has
// the checks that refuse such a handle.

const (
	// minAncestryLifetime is how long the result of climbToRoot, which follows ".." up to the volume's root, is reused.
	minAncestryLifetime = time.Second
	// ancestryLifetimeFactor extends that time after a slow climb, so that climbing takes a bounded share of
	// the time at any depth.
	ancestryLifetimeFactor = 20
)

// ancestryCache holds the directories that were recently found to be inside the volume. It serves only those
// whose path is longer than PATH_MAX. Without it, every call on one would climb all the way to the root.
type ancestryCache struct {
	mu      sync.Mutex // Guards the rest. No I/O is done under it.
	inside  map[uint64]struct{}
	expires time.Time // All entries expire together.
}

func (c *ancestryCache) contains(ino uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().After(c.expires) {
		c.inside = nil
	}
	_, found := c.inside[ino]
	return found
}

// add records the directories that a successful climb has passed.
func (c *ancestryCache) add(passed map[uint64]struct{}, began time.Time, reachedRoot bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.inside != nil:
		maps.Copy(c.inside, passed)
	case reachedRoot: // Otherwise the climb relied on an entry that has expired since.
		c.inside = passed
		c.expires = time.Now().Add(max(minAncestryLifetime, ancestryLifetimeFactor*time.Since(began)))
	}
}

// rootLocation knows where a root directory is. It opens files by their kernel handles, and tells whether a file is
// still below the root.
type rootLocation struct {
	fd      int // An O_PATH descriptor of the root. The root's node owns it, and mountFD too.
	ino     uint64
	device  uint64
	mountID uint64
	mountFD int // The root, opened for open_by_handle_at.

	prefix   atomic.Pointer[string] // The root's path when last read, with a trailing slash.
	ancestry ancestryCache
}

// set makes the directory behind fd the root. st describes it.
func (l *rootLocation) set(fd int, st *unix.Statx_t) error {
	l.fd, l.ino, l.device, l.mountID = fd, st.Ino, deviceOf(st), st.Mnt_id
	_, err := l.refreshPrefix()
	return err
}

// confineDirectory returns ESTALE for a directory that is no longer inside the volume.
func (l *rootLocation) confineDirectory(fd int) error {
	path, err := pathOf(fd)
	if err == nil && l.containsPath(path) {
		return nil
	}
	return l.climbToRoot(fd, isAny(err, unix.ENAMETOOLONG))
}

// climbToRoot follows ".." from a directory, and returns ESTALE unless that leads to the volume's root.
func (l *rootLocation) climbToRoot(fd int, useCache bool) error {
	began, passed := time.Now(), map[uint64]struct{}{}
	opened := noFD
	defer func() { closeFD(opened) }()
	for {
		var st unix.Statx_t
		if err := stat(fd, &st); err != nil {
			return err
		}
		// The parent of the filesystem's root is that root again.
		if _, again := passed[st.Ino]; again || l.onOtherMount(&st) {
			return unix.ESTALE
		}
		if l.isRoot(&st) || useCache && l.ancestry.contains(st.Ino) {
			l.ancestry.add(passed, began, l.isRoot(&st))
			return nil
		}
		passed[st.Ino] = struct{}{}
		parent, err := openPathAsServer(fd, "..")
		if isAny(err, unix.ENOENT) {
			return unix.ESTALE
		} else if err != nil {
			return err
		}
		closeFD(opened)
		fd, opened = parent, parent
	}
}

// confineFile returns ESTALE for a file with one link whose path is outside the volume. It accepts a file
// whose path the kernel does not know.
func (l *rootLocation) confineFile(fd int) error {
	path, err := pathOf(fd)
	known := err == nil && path != "/" && !strings.HasSuffix(path, " (deleted)")
	if known && !l.containsPath(path) {
		return unix.ESTALE
	}
	return nil
}

func pathOf(fd int) (string, error) { return readlinkAt(procDirFD, strconv.Itoa(fd)) }

// containsPath reports whether an absolute path is below the volume's root.
func (l *rootLocation) containsPath(path string) bool {
	if strings.HasPrefix(path, *l.prefix.Load()) {
		return true
	}
	// The root itself may have been renamed.
	prefix, err := l.refreshPrefix()
	return err == nil && strings.HasPrefix(path, prefix)
}

// refreshPrefix reads the root's current path, and returns it with a trailing slash.
func (l *rootLocation) refreshPrefix() (string, error) {
	path, err := pathOf(l.fd)
	if err != nil {
		return "", err
	}
	prefix := strings.TrimSuffix(path, "/") + "/"
	l.prefix.Store(&prefix)
	return prefix, nil
}

// onOtherMount reports whether a file belongs to another mount or btrfs subvolume. Before Linux 5.8 there is no mount
// ID, and only devices can be compared. That is done for directories alone, because overlayfs gives other files device
// numbers of their own.
func (l *rootLocation) onOtherMount(st *unix.Statx_t) bool {
	return st.Mask&unix.STATX_MNT_ID != 0 && st.Mnt_id != l.mountID ||
		typeOf(st) == Directory && deviceOf(st) != l.device
}

func (l *rootLocation) isRoot(st *unix.Statx_t) bool {
	return st.Ino == l.ino && deviceOf(st) == l.device
}

// useKernelHandles reports whether this process can open the volume's files by kernel handle, and if so prepares for
// that.
func (l *rootLocation) useKernelHandles(openMountFD func() (int, error)) bool {
	kernel, mountID, err := unix.NameToHandleAt(l.fd, "", unix.AT_EMPTY_PATH)
	if err != nil || !fitsHandle(kernel) {
		return false
	}
	if l.mountFD, err = openMountFD(); err != nil {
		return false
	}
	fd, err := unix.OpenByHandleAt(l.mountFD, kernel, unix.O_PATH|unix.O_CLOEXEC)
	if err != nil {
		return false
	}
	closeFD(fd)
	l.mountID = uint64(mountID)
	return true
}

func (l *rootLocation) openKernelHandle(h Handle, st *unix.Statx_t) (int, error) {
	kernel := unix.NewFileHandle(int32(h.bytes[typeAt]), h.body())
	fd, err := retryEINTR(func() (int, error) {
		return unix.OpenByHandleAt(l.mountFD, kernel, unix.O_PATH|unix.O_CLOEXEC)
	})
	if isAny(err, unix.ENOENT, unix.EINVAL) {
		return noFD, unix.ESTALE
	} else if err != nil {
		return noFD, err
	}
	switch err = stat(fd, st); {
	case err != nil:
	case st.Nlink == 0:
		err = unix.ESTALE
	case typeOf(st) == Directory:
		err = l.confineDirectory(fd)
	case st.Nlink == 1:
		err = l.confineFile(fd)
	}
	if err != nil {
		closeFD(fd)
		return noFD, err
	}
	return fd, nil
}

func deviceOf(st *unix.Statx_t) uint64 { return unix.Mkdev(st.Dev_major, st.Dev_minor) }
