package fakelustre

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/need"
)

// Client is a FUSE mount that behaves as a Lustre client does in these ways:
//
//   - Timestamps count whole seconds.
//   - A file's st_blocks does not include written data until the file is synced.
//   - A write that was accepted can fail during write-back, and the next syncfs of the mount reports that.
type Client struct {
	Dir string // The mount point.

	fs *clientFS
}

// MountClient mounts an empty [Client] until the test ends. Pass its Dir to [New] to use lfs on it too.
func MountClient(t testing.TB) *Client {
	t.Helper()
	need.Root(t)
	loopback, err := fs.NewLoopbackRoot(t.TempDir())
	must(t, err)
	// Names are cached so that file handles stay valid. Attributes are not cached.
	options := &fs.Options{EntryTimeout: new(time.Hour), NullPermissions: true, MountOptions: fuse.MountOptions{
		DirectMountStrict: true, AllowOther: true, DisableReadDirPlus: true, DisabledCapabilities: fuse.CAP_PASSTHROUGH,
	}}
	c := &Client{Dir: t.TempDir(), fs: &clientFS{
		RawFileSystem: fs.NewNodeFS(loopback, options), syncedBlocks: map[uint64]uint64{},
	}}
	server, err := fuse.NewServer(c.fs, c.Dir, &options.MountOptions)
	need.That(t, err == nil, "the right to mount a FUSE filesystem")
	go server.Serve()
	t.Cleanup(func() { must(t, unix.Unmount(c.Dir, unix.MNT_FORCE|unix.MNT_DETACH)) })
	must(t, server.WaitMount())
	return c
}

// RefuseWrites makes every write fail with errno, as at a quota. An errno of 0 accepts writes again.
func (c *Client) RefuseWrites(errno unix.Errno) {
	c.fs.mu.Lock()
	defer c.fs.mu.Unlock()
	c.fs.writeStatus = fuse.Status(errno)
}

// LoseBufferedWrite makes the write-back of an unrelated file fail with EDQUOT. No other write may be in
// progress. The kernel keeps the error for the next syncfs of the mount.
func (c *Client) LoseBufferedWrite(t testing.TB) {
	t.Helper()
	file, err := os.Create(filepath.Join(c.Dir, "lost-write"))
	must(t, err)
	defer file.Close()
	must(t, file.Truncate(1))
	// FUSE buffers only the writes to a mapping. A system call makes this one, because a page fault in Go
	// code could wait for the server while the garbage collector waits for the fault.
	page, err := unix.Mmap(int(file.Fd()), 0, 1, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	must(t, err)
	defer func() { must(t, unix.Munmap(page)) }()
	c.RefuseWrites(unix.EDQUOT)
	defer c.RefuseWrites(0)
	_, err = unix.Pread(int(file.Fd()), page, 0)
	must(t, err)
	if file.Sync() == nil {
		t.Fatal("the write-back did not fail")
	}
}

// clientFS adds Lustre's behaviour to a loopback filesystem.
type clientFS struct {
	fuse.RawFileSystem

	mu           sync.Mutex        // Guards the rest.
	syncedBlocks map[uint64]uint64 // By node ID: the st_blocks that a file with unsynced writes still shows.
	writeStatus  fuse.Status
}

func (c *clientFS) adjust(node uint64, attr *fuse.Attr) {
	attr.Atimensec, attr.Mtimensec, attr.Ctimensec = 0, 0, 0
	c.mu.Lock()
	defer c.mu.Unlock()
	if blocks, unsynced := c.syncedBlocks[node]; unsynced {
		attr.Blocks = min(attr.Blocks, blocks)
	}
}

func (c *clientFS) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	status := c.RawFileSystem.Lookup(cancel, in, name, out)
	c.adjust(out.NodeId, &out.Attr)
	return status
}

func (c *clientFS) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	status := c.RawFileSystem.GetAttr(cancel, in, out)
	c.adjust(in.NodeId, &out.Attr)
	return status
}

// Statx is declined, so the kernel uses GetAttr instead.
func (c *clientFS) Statx(<-chan struct{}, *fuse.StatxIn, *fuse.StatxOut) fuse.Status {
	return fuse.ENOSYS
}

// Flush is declined, so the kernel stops sending it. A child process closes its inherited descriptors while
// its parent is suspended, and must not wait for a server in that parent.
func (c *clientFS) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }

func (c *clientFS) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	var before fuse.AttrOut
	if status := c.GetAttr(cancel, &fuse.GetAttrIn{InHeader: in.InHeader}, &before); !status.Ok() {
		return 0, status
	}
	c.mu.Lock()
	c.syncedBlocks[in.NodeId] = before.Blocks
	status := c.writeStatus
	c.mu.Unlock()
	if !status.Ok() {
		return 0, status
	}
	return c.RawFileSystem.Writev(cancel, in, data)
}

// Fsync does not sync the underlying file, which would only make tests slow.
func (c *clientFS) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.syncedBlocks, in.NodeId)
	return fuse.OK
}
