package transfer

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/server/replicate/stream"
	"stowage.dev/stowage/store/snapshot"
)

// maxBaseDepth bounds the cost of finding a file's earlier version. A deeper file that has changed is sent in full.
const maxBaseDepth = 128

// earlier finds the earlier version of each band or file in a list of changes.
type earlier interface {
	// enter moves to the next change.
	enter(change snapshot.Change) error
	// data returns the earlier data of that change, or nil.
	data() io.ReaderAt
	close()
}

// earlierIn returns the earlier versions in base, which may be nil.
func earlierIn(base snapshot.Point) earlier {
	if disk, isDisk := base.(io.ReaderAt); isDisk || base == nil {
		return &earlierBands{disk: disk}
	}
	return &earlierFiles{dir: base.Dir()}
}

type earlierBands struct {
	disk io.ReaderAt // Nil if there is no base.
	band io.ReaderAt
}

func (e *earlierBands) enter(change snapshot.Change) error {
	if e.band = nil; e.disk != nil && change.Offset >= 0 {
		e.band = io.NewSectionReader(e.disk, change.Offset, snapshot.BandBytes)
	}
	return nil
}

func (e *earlierBands) data() io.ReaderAt { return e.band }
func (*earlierBands) close()              {}

type earlierFiles struct {
	dir   string
	path  []string // The names below the root, down to maxBaseDepth.
	tried bool
	file  *os.File
}

func (e *earlierFiles) enter(change snapshot.Change) error {
	e.close()
	depth, name, err := snapshot.ParseFileKey(change.Key)
	switch e.tried = depth == 0 || depth > maxBaseDepth; {
	case err != nil:
		return err
	case depth == 0:
		e.path = nil
	case depth > maxBaseDepth:
	case depth > len(e.path)+1:
		return fmt.Errorf("%w: %.60q does not follow its directory", stream.ErrInvalid, change.Key)
	default:
		e.path = append(e.path[:depth-1], name)
	}
	return nil
}

func (e *earlierFiles) data() io.ReaderAt {
	if !e.tried {
		e.file, e.tried = openRegular(e.dir, filepath.Join(e.path...)), true
	}
	if e.file == nil {
		return nil
	}
	return e.file
}

// openRegular returns nil unless path leads to a regular file without leaving dir. The sender chose the symlinks and
// the device nodes in dir.
func openRegular(dir, path string) *os.File {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil
	}
	defer root.Close()
	if info, err := root.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, _ := root.OpenFile(path, os.O_RDONLY|unix.O_NOATIME, 0)
	return file
}

func (e *earlierFiles) close() {
	if e.file != nil {
		_ = e.file.Close() // It was only read.
		e.file = nil
	}
}
