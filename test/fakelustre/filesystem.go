// Package fakelustre is a stand-in for Lustre in tests. A [Filesystem] is an ordinary directory, with a mount table
// that calls it Lustre and an lfs command that answers as the real one did in testdata/transcripts.txt. A [Client] adds
// some of Lustre's behaviour in system calls.
//
// The stand-in stores project IDs, limits and stripes, and reports usage. It enforces no quota, and has none of
// Lustre's distributed locking.
package fakelustre

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// The mount table gives these names for every stand-in.
const (
	MGS    = "192.0.2.11@tcp"
	FSName = "lustre"
)

// statePath is the stand-in's state file. It is in .lustre, a name that real Lustre reserves too.
const statePath = ".lustre/state.json"

// Site holds the settings of the Lustre servers.
type Site struct {
	Enforced       bool // Project quotas are turned on.
	SquashProjects bool // A nodemap turns every project ID into 65534.
}

// Filesystem is a directory that appears to be Lustre.
type Filesystem struct {
	Dir string
}

// New turns an empty directory into a stand-in.
func New(t testing.TB, dir string, site Site) *Filesystem {
	t.Helper()
	dir, err := filepath.EvalSymlinks(dir)
	must(t, err)
	data, err := json.Marshal(state{Site: site, Directories: map[string]directory{}, Limits: map[uint32]amount{}})
	must(t, err)
	must(t, os.Mkdir(filepath.Join(dir, filepath.Dir(statePath)), 0o755))
	must(t, os.WriteFile(filepath.Join(dir, statePath), data, 0o644))
	return &Filesystem{Dir: dir}
}

// MountTable writes a copy of this process's mount table with the stand-in added, and returns the file's path. locking
// is the mount option flock, localflock or noflock.
func (f *Filesystem) MountTable(t testing.TB, locking string) string {
	t.Helper()
	table, err := os.ReadFile("/proc/self/mountinfo")
	must(t, err)
	var stat unix.Stat_t
	must(t, unix.Stat(f.Dir, &stat))
	table = fmt.Appendf(table, "9999 1 %d:%d / %s rw - lustre %s:/%s "+
		"rw,checksum,encrypt,%s,lazystatfs,lruresize,nolock,statfs_project\n",
		unix.Major(stat.Dev), unix.Minor(stat.Dev), f.Dir, MGS, FSName, locking)
	path := filepath.Join(t.TempDir(), "mountinfo")
	must(t, os.WriteFile(path, table, 0o644))
	return path
}

// SetUnfreedBytes makes `lfs quota` charge every project in use for so much deleted data, as Lustre does for about
// five seconds after an unlink. Set it to 0 to end that delay.
func (f *Filesystem) SetUnfreedBytes(t testing.TB, bytes int64) {
	t.Helper()
	s, err := openState(f.Dir)
	must(t, err)
	s.UnfreedKiB = bytes / 1024
	must(t, s.close())
}

// Main is a TestMain that puts the test binary on PATH as lfs.
func Main(m *testing.M) int {
	if filepath.Base(os.Args[0]) == "lfs" {
		return LFS("/", os.Args[1:], os.Stdout, os.Stderr)
	}
	dir, err := os.MkdirTemp("", "stowage-lfs-")
	if err == nil {
		defer os.RemoveAll(dir)
		err = install(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return m.Run()
}

func install(dir string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := os.Symlink(self, filepath.Join(dir, "lfs")); err != nil {
		return err
	}
	// Under the race detector, each run of lfs would otherwise sleep for a second as it exits.
	if err := os.Setenv("GORACE", "atexit_sleep_ms=0"); err != nil {
		return err
	}
	return os.Setenv("PATH", dir+string(filepath.ListSeparator)+os.Getenv("PATH"))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
