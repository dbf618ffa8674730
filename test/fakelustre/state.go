package fakelustre

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const directoryKiB = 4

type amount struct{ KiB, Inodes int64 }

type directory struct {
	Project     uint32
	Tagged      bool // If false, the directory has its parent's project.
	StripeCount int64
	StripeBytes int64
}

type state struct {
	Site        Site
	Directories map[string]directory // Keyed by identity, which survives a rename.
	Limits      map[uint32]amount
	UnfreedKiB  int64 // Deleted data that every project in use is still charged for.

	root string
	file *os.File
}

// openState locks the state of the stand-in that holds path, or returns nil if none does.
func openState(path string) (*state, error) {
	for ; path != "/"; path = filepath.Dir(path) {
		file, err := os.OpenFile(filepath.Join(path, statePath), os.O_RDWR, 0)
		if err != nil {
			continue
		}
		s := &state{root: path, file: file}
		if err := unix.Flock(int(file.Fd()), unix.LOCK_EX); err != nil {
			return nil, err
		}
		return s, json.NewDecoder(file).Decode(s)
	}
	return nil, nil
}

// close saves the state in place with a single write, since a test may kill lfs at any time. The decoder ignores any
// leftover bytes of a longer, earlier state.
func (s *state) close() error {
	defer s.file.Close()
	data, err := json.Marshal(s)
	if err == nil {
		_, err = s.file.WriteAt(data, 0)
	}
	return err
}

// identity returns a key for a file. It includes the birth time, since inode numbers are reused.
func identity(path string) string {
	var stat unix.Statx_t
	_ = unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_INO|unix.STATX_BTIME, &stat)
	key := fmt.Sprint(stat.Ino, stat.Btime.Sec, stat.Btime.Nsec)
	// Two files can have the same birth time, but a handle also holds the inode's generation.
	if handle, _, err := unix.NameToHandleAt(unix.AT_FDCWD, path, 0); err == nil {
		key += fmt.Sprintf(" %x", handle.Bytes())
	}
	return key
}

func (s *state) edit(path string, change func(*directory)) {
	key := identity(path)
	f := s.Directories[key]
	change(&f)
	s.Directories[key] = f
}

func (s *state) projectOf(path string) uint32 {
	for ; path != s.root; path = filepath.Dir(path) {
		if f := s.Directories[identity(path)]; f.Tagged {
			return f.Project
		}
	}
	return 0
}

// used returns a project's usage on the metadata target and on the object targets.
func (s *state) used(project uint32) (metadata, objects amount) {
	// What vanishes during the walk is not counted.
	_ = filepath.WalkDir(s.root, func(path string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err != nil || s.projectOf(path) != project || unix.Lstat(path, &stat) != nil {
			return nil
		}
		metadata.Inodes++
		if entry.IsDir() {
			metadata.KiB += directoryKiB
		} else if entry.Type().IsRegular() && stat.Blocks > 0 {
			objects.KiB += min(stat.Blocks/2, (stat.Size+1023)/1024)
			objects.Inodes++
		}
		return nil
	})
	if metadata.Inodes > 0 {
		objects.KiB += s.UnfreedKiB
	}
	return metadata, objects
}
