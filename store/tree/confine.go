package tree

import (
	"maps"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A handle keeps working when someone on the appliance moves its file out of the volume. This file holds the
// checks that refuse such a handle.

const (
	// minAncestryLifetime is how long the result of a climb to the root is reused.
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

// confineDirectory returns ESTALE for a directory that is no longer inside the volume.
func (t *Tree) confineDirectory(fd int) error {
	path, err := pathOf(fd)
	if err == nil && t.containsPath(path) {
		return nil
	}
	return t.climbToRoot(fd, isAny(err, unix.ENAMETOOLONG))
}

// climbToRoot follows ".." from a directory, and returns ESTALE unless that leads to the volume's root.
func (t *Tree) climbToRoot(fd int, useCache bool) error {
	began, passed := time.Now(), map[uint64]struct{}{}
	opened := noFD
	defer func() { closeFD(opened) }()
	for {
		var st unix.Statx_t
		if err := stat(fd, &st); err != nil {
			return err
		}
		// The parent of the filesystem's root is that root again.
		if _, again := passed[st.Ino]; again || t.onOtherMount(&st) {
			return unix.ESTALE
		}
		if t.isRoot(&st) || useCache && t.ancestry.contains(st.Ino) {
			t.ancestry.add(passed, began, t.isRoot(&st))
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
func (t *Tree) confineFile(fd int) error {
	path, err := pathOf(fd)
	known := err == nil && path != "/" && !strings.HasSuffix(path, " (deleted)")
	if known && !t.containsPath(path) {
		return unix.ESTALE
	}
	return nil
}

func pathOf(fd int) (string, error) { return readlinkAt(unix.AT_FDCWD, procPath(fd)) }

// containsPath reports whether an absolute path is below the volume's root.
func (t *Tree) containsPath(path string) bool {
	if strings.HasPrefix(path, *t.location.prefix.Load()) {
		return true
	}
	// The root itself may have been renamed.
	prefix, err := t.refreshPrefix()
	return err == nil && strings.HasPrefix(path, prefix)
}

// refreshPrefix reads the root's current path, and returns it with a trailing slash.
func (t *Tree) refreshPrefix() (string, error) {
	path, err := pathOf(t.root.fd)
	if err != nil {
		return "", err
	}
	prefix := strings.TrimSuffix(path, "/") + "/"
	t.location.prefix.Store(&prefix)
	return prefix, nil
}
