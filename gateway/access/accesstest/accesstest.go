// Package accesstest publishes real volumes from temporary directories, for the tests of the gateways.
package accesstest

import (
	"context"
	"crypto/rand"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/gateway/access"
	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/store/tree"
	"stowage.dev/stowage/store/writecache"
	"stowage.dev/stowage/test/need" //nolint:depguard // Only tests import this package.
)

const (
	defaultSizeBytes = 1 << 30
	fenceTimeout     = time.Minute
)

// Store replaces the lifecycle in a test: it owns a table, and the volumes in it.
type Store struct {
	Table *access.Table
	// Dir is where new volumes are made. Set it to use another filesystem.
	Dir string

	t     testing.TB
	spool writecache.Spool

	mu       sync.Mutex // Guards the rest.
	refusals []access.Refusal
}

// New returns an empty store. Its volumes are withdrawn when the test ends.
func New(t testing.TB) *Store {
	s := &Store{t: t, Dir: need.TempDir(t)}
	s.Table = access.NewTable(s)
	return s
}

// Refused implements [access.Reporter].
func (s *Store) Refused(refusal access.Refusal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusals = append(s.refusals, refusal)
}

// Refusals returns what the gateways have reported so far.
func (s *Store) Refusals() []access.Refusal {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.refusals)
}

// Loopback grants every client on this machine the given rights, from any port.
func Loopback(rights access.Rights) []access.Grant {
	rights.AnyPort = true
	return []access.Grant{
		{Network: netip.MustParsePrefix("127.0.0.0/8"), Rights: rights},
		{Network: netip.MustParsePrefix("::1/128"), Rights: rights},
	}
}

// AddTree publishes an empty file volume of 1 GiB, with mode 0777, to [Loopback] over both NFS versions.
// The edits may change that first.
func (s *Store) AddTree(name string, edits ...func(*access.Export)) *Volume {
	s.t.Helper()
	v := s.newVolume(name, []access.Protocol{access.NFS4, access.NFS3}, edits)
	key := []byte(rand.Text())
	v.open = func(e *access.Export) (data access.Data, err error) {
		data.Tree, err = tree.Open(tree.Options{
			ID: e.ID, Directory: e.Path, Key: key, Capabilities: e.Capabilities,
			Limits: tree.Limits{Bytes: e.SizeBytes},
			Count:  true, Record: &v.record,
		})
		return data, err
	}
	s.must(os.Mkdir(v.Path, 0o777))
	s.must(os.Chmod(v.Path, 0o777))
	usage, err := tree.Measure(context.Background(), v.Path)
	s.must(err)
	s.must(tree.SaveUsage(&v.record, usage))
	v.Change(func(*access.Export) {})
	return v
}

// AddDisk publishes a blank block volume of 1 GiB to [Loopback]. The edits may change that first.
func (s *Store) AddDisk(name string, edits ...func(*access.Export)) *Volume {
	s.t.Helper()
	v := s.newVolume(name, []access.Protocol{access.ISCSI}, edits)
	v.open = func(e *access.Export) (data access.Data, err error) {
		data.Reservations = &v.record
		data.Cache, err = writecache.Open(
			disk.Options{Path: e.Path, Capabilities: e.Capabilities, Fdatasync: v.fdatasync},
			writecache.Options{ID: e.ID, Storage: &v.cacheRecord, Spool: &s.spool, Writeback: v.writeback})
		if err == nil {
			data.Disk = data.Cache.Disk()
		}
		return data, err
	}
	s.must(os.WriteFile(v.Path, nil, 0o600))
	s.must(os.Truncate(v.Path, v.export.SizeBytes))
	v.Change(func(*access.Export) {})
	return v
}

func (s *Store) newVolume(name string, protocols []access.Protocol, edits []func(*access.Export)) *Volume {
	id := store.NewID()
	v := &Volume{store: s}
	v.export = access.Export{
		ID: id, Name: name, SizeBytes: defaultSizeBytes, Protocols: protocols, Grants: Loopback(access.Rights{}),
		Path: filepath.Join(s.Dir, id.String()), Capabilities: s.capabilities(), Backing: v,
	}
	for _, edit := range edits {
		edit(&v.export)
	}
	v.ID, v.Path = v.export.ID, v.export.Path
	s.t.Cleanup(v.Withdraw)
	return v
}

// capabilities probes what differs between the filesystems that hold temporary directories.
func (s *Store) capabilities() store.Capabilities {
	var fds [2]int
	for i := range fds {
		file, err := os.CreateTemp(s.Dir, "probe")
		s.must(err)
		defer os.Remove(file.Name())
		defer file.Close()
		fds[i] = int(file.Fd())
	}
	_, readErr := unix.Preadv2(fds[0], [][]byte{{0}}, 0, unix.RWF_NOWAIT)
	return store.Capabilities{
		PunchHole: true, Allocate: true, SeekHole: true, Locks: true,
		KernelHandles: true, // A tree checks this for itself.
		NoWaitRead:    readErr == nil,
		Reflink:       unix.IoctlFileClone(fds[0], fds[1]) == nil,
		Xattrs:        unix.Fsetxattr(fds[0], "user.probe", nil, 0) == nil,
	}
}

func (s *Store) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// Hide is an edit that makes a volume's grants hidden, as a node's are, with this secret in their path.
func Hide(secret string) func(*access.Export) {
	return func(e *access.Export) {
		e.Grants, e.RootToken = slices.Clone(e.Grants), access.RootToken([]byte(rand.Text()))
		for i := range e.Grants {
			e.Grants[i].Hidden, e.Grants[i].PathSecret = true, secret
		}
	}
}
