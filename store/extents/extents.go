// Package extents measures which blocks of a file or a directory tree are shared with other files, through
// reflinks or through hard links. It only reads, and the files may be in use.
package extents

import (
	"context"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	// maxDepth bounds the descriptors that a walk holds, one for each level.
	maxDepth      = 256
	namesPerBatch = 256
)

// Usage says how much of a file or a tree is shared. Whatever could not be examined is in neither figure, so
// ExclusiveBytes errs on the low side. That includes files that moved during the walk, and very deep directories.
type Usage struct {
	ExclusiveBytes int64 // Blocks that nothing else refers to.
	SharedBytes    int64 // The other blocks, counted once for each file that has them, as st_blocks does.
	SharedInodes   int64 // The files that have a hard link outside the tree.
	Shared         Set   // Where those blocks are. Only sets from one Scanner can be compared.
}

// Scanner measures files on one filesystem. It is not safe for concurrent use.
type Scanner struct {
	reflinks bool
	fiemap   fiemap
	visits   int64

	// The blocks that a file shares only through hard links are given a made-up extent, which identifies them in
	// every Set.
	extentOfInode map[uint64]extent
	nextAddress   uint64
}

// firstMadeUpAddress lies beyond the end of any device.
const firstMadeUpAddress = 1 << 62

// NewScanner returns a Scanner. A file is shared if it has a hard link outside the tree that is being measured. With
// reflinks, the Scanner also asks the filesystem which extents are shared.
func NewScanner(reflinks bool) *Scanner {
	return &Scanner{reflinks: reflinks, extentOfInode: map[uint64]extent{}, nextAddress: firstMadeUpAddress}
}

// Visits returns how many files and shared extents the Scanner has examined, as a measure of its work.
func (s *Scanner) Visits() int64 { return s.visits }

// Measure examines the file or the tree at path. It follows no symlink and stays on one filesystem.
func (s *Scanner) Measure(ctx context.Context, path string) (Usage, error) {
	var root unix.Stat_t
	if err := unix.Lstat(path, &root); err != nil {
		return Usage{}, fmt.Errorf("stat %s: %w", path, err)
	}
	w := walk{Scanner: s, device: root.Dev, linked: map[uint64]linkedFile{}}
	w.visit(ctx, unix.AT_FDCWD, path, 0)
	w.shareLinkedFiles()
	w.usage.Shared = w.shared.Set()
	return w.usage, ctx.Err()
}

// walk is the state of one call of Measure.
type walk struct {
	*Scanner
	device uint64
	usage  Usage
	shared Union
	linked map[uint64]linkedFile // By inode: the files with names that the walk has not found.
}

type linkedFile struct {
	bytes       int64 // Without those that are shared through reflinks.
	unseenNames uint64
}

func (w *walk) visit(ctx context.Context, parent int, name string, depth int) {
	w.visits++
	// O_PATH has no effect on a FIFO or a device, which a client may have put in a file's place.
	fd, err := unix.Openat(parent, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Dev != w.device {
		_ = unix.Close(fd)
		return
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		w.visitFile(ctx, fd, &stat)
		_ = unix.Close(fd)
		return
	}
	w.usage.ExclusiveBytes += stat.Blocks * unix.S_BLKSIZE
	dirFD, err := unix.Openat(fd, ".", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	_ = unix.Close(fd)
	if err != nil {
		return
	}
	dir := os.NewFile(uintptr(dirFD), name)
	defer dir.Close()
	for err == nil && depth < maxDepth && ctx.Err() == nil {
		var names []string
		names, err = dir.Readdirnames(namesPerBatch)
		for _, name := range names {
			w.visit(ctx, dirFD, name, depth+1)
		}
	}
}

func (w *walk) visitFile(ctx context.Context, fd int, stat *unix.Stat_t) {
	bytes := stat.Blocks * unix.S_BLKSIZE
	file, seenBefore := w.linked[stat.Ino]
	if !seenBefore {
		file = linkedFile{bytes: bytes, unseenNames: max(1, uint64(stat.Nlink))} //nolint:unconvert // 32 bits on arm64.
		if w.reflinks && bytes > 0 && stat.Mode&unix.S_IFMT == unix.S_IFREG {
			file.bytes = w.mapFile(ctx, fd, bytes)
		}
	}
	if file.unseenNames--; file.unseenNames > 0 {
		w.linked[stat.Ino] = file
	} else {
		delete(w.linked, stat.Ino)
		w.usage.ExclusiveBytes += file.bytes
	}
}

// mapFile counts the reflinked blocks of a regular file as shared, and returns how many bytes are known not to be.
func (w *walk) mapFile(ctx context.Context, pathFD int, bytes int64) int64 {
	// O_NONBLOCK fails where the open would wait for another program's lease.
	fd, err := unix.Open("/proc/self/fd/"+strconv.Itoa(pathFD), unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	var sharedBytes int64
	err = w.fiemap.eachShared(ctx, fd, func(e extent) {
		w.visits++
		sharedBytes += int64(e.end - e.start)
		w.shared.add(e)
	})
	w.usage.SharedBytes += sharedBytes
	if err != nil {
		return 0
	}
	return max(0, bytes-sharedBytes)
}

// shareLinkedFiles counts the files that have a name outside the tree.
func (w *walk) shareLinkedFiles() {
	w.usage.SharedInodes = int64(len(w.linked))
	for inode, file := range w.linked {
		if file.bytes == 0 {
			continue
		}
		e, known := w.extentOfInode[inode]
		if !known {
			e = extent{w.nextAddress, w.nextAddress + uint64(file.bytes)}
			w.extentOfInode[inode], w.nextAddress = e, e.end
		}
		w.usage.SharedBytes += file.bytes
		w.shared.add(e)
	}
}
