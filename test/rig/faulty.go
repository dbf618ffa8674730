package rig

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/need"
)

// Fault is a way in which a filesystem fails.
type Fault int

// The faults.
const (
	Healthy    Fault = iota
	WritesFail       // With EIO.
	SyncsFail        // With EIO.
	ReadOnly         // As after errors=remount-ro: even files that are open refuse writes.
	Hung             // Every call waits until the fault is changed.
)

// Faulty is a FUSE filesystem that fails on demand. This process serves it, and so must not use it.
type Faulty struct {
	Dir string

	t       testing.TB
	mounted string // The FUSE mount. Dir is a bind mount of it, so that inodes survive Vanish, as on a disk.

	mu      sync.Mutex // Guards fault.
	changed sync.Cond
	fault   Fault
}

// MountFaulty mounts a healthy, empty filesystem until the test ends. Call it before Start.
func MountFaulty(t testing.TB) *Faulty {
	t.Helper()
	NeedLab(t)
	// go-fuse would open the device without O_CLOEXEC. An appliance that inherited the descriptor would keep the
	// filesystem alive after this process had exited, and would wait forever for replies.
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	need.That(t, err == nil, "/dev/fuse")
	f := &Faulty{Dir: TempDir(t), t: t, mounted: TempDir(t)}
	f.changed.L = &f.mu
	root, err := fs.NewLoopbackRoot(TempDir(t))
	if err == nil {
		err = unix.Mount("faulty", f.mounted, "fuse",
			0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other,max_read=131072", device))
	}
	if err != nil {
		t.Fatal(err)
	}
	// With passthrough, the kernel would write to the backing files without asking.
	options := fuse.MountOptions{DisabledCapabilities: fuse.CAP_PASSTHROUGH}
	var uncached time.Duration
	healthy := fs.NewNodeFS(root, &fs.Options{MountOptions: options, EntryTimeout: &uncached, AttrTimeout: &uncached})
	server, err := fuse.NewServer(faultyCalls{healthy, f}, fmt.Sprint("/dev/fd/", device), &options)
	if err != nil {
		t.Fatal(err)
	}
	go server.Serve()
	t.Cleanup(func() {
		f.Vanish()
		_ = unix.Unmount(f.mounted, unix.MNT_DETACH)
	})
	f.Return()
	return f
}

// Return undoes Vanish.
func (f *Faulty) Return() {
	f.t.Helper()
	Run(f.t, "mount", "--bind", f.mounted, f.Dir)
}

// Vanish lazily unmounts the filesystem while it is in use, and leaves an empty mount point.
func (f *Faulty) Vanish() { _ = unix.Unmount(f.Dir, unix.MNT_DETACH) }

// Set changes how the filesystem fails. A process that is blocked on a Hung filesystem cannot be killed. So call Set
// after Start: its cleanup then runs first, and clears the fault before the appliance is killed.
func (f *Faulty) Set(fault Fault) {
	if fault == Hung {
		f.t.Cleanup(func() { f.Set(Healthy) })
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fault = fault
	f.changed.Broadcast()
}

// inject runs call, unless the current fault is one of failsWith. It blocks while the filesystem is Hung.
func (f *Faulty) inject(call func() fuse.Status, failsWith ...Fault) fuse.Status {
	f.mu.Lock()
	for f.fault == Hung {
		f.changed.Wait()
	}
	fault := f.fault
	f.mu.Unlock()
	switch {
	case !slices.Contains(failsWith, fault):
		return call()
	case fault == ReadOnly:
		return fuse.EROFS
	}
	return fuse.EIO
}

// faultyCalls overrides enough FUSE operations that any use of a path or an open file encounters the fault.
type faultyCalls struct {
	fuse.RawFileSystem
	*Faulty
}

func (c faultyCalls) Lookup(cancel <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	return c.inject(func() fuse.Status { return c.RawFileSystem.Lookup(cancel, in, name, out) })
}

func (c faultyCalls) GetAttr(cancel <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return c.inject(func() fuse.Status { return c.RawFileSystem.GetAttr(cancel, in, out) })
}

func (c faultyCalls) Open(cancel <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	open := func() fuse.Status { return c.RawFileSystem.Open(cancel, in, out) }
	if in.Flags&unix.O_ACCMODE == unix.O_RDONLY {
		return c.inject(open)
	}
	return c.inject(open, ReadOnly)
}

func (c faultyCalls) Create(cancel <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	return c.inject(func() fuse.Status { return c.RawFileSystem.Create(cancel, in, name, out) }, ReadOnly)
}

func (c faultyCalls) Mkdir(cancel <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return c.inject(func() fuse.Status { return c.RawFileSystem.Mkdir(cancel, in, name, out) }, ReadOnly)
}

func (c faultyCalls) Write(cancel <-chan struct{}, in *fuse.WriteIn, data []byte) (written uint32, status fuse.Status) {
	status = c.inject(func() fuse.Status {
		written, status = c.RawFileSystem.Write(cancel, in, data)
		return status
	}, ReadOnly, WritesFail)
	return written, status
}

func (c faultyCalls) Writev(cancel <-chan struct{}, in *fuse.WriteIn, data [][]byte) (uint32, fuse.Status) {
	return c.Write(cancel, in, slices.Concat(data...))
}

func (c faultyCalls) Fsync(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return c.inject(func() fuse.Status { return c.RawFileSystem.Fsync(cancel, in) }, SyncsFail)
}

func (c faultyCalls) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return c.inject(func() fuse.Status { return c.RawFileSystem.FsyncDir(cancel, in) }, SyncsFail)
}
