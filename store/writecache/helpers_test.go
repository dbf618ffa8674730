package writecache

import (
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/store/disk"
)

const alice, bob, carol = "iqn.2026-01.test:alice", "iqn.2026-01.test:bob", "iqn.2026-01.test:carol"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// host stands for an appliance with one disk. It is also the disk's Storage.
type host struct {
	*Cache
	t        *testing.T
	options  Options
	image    string
	spoolDir string

	syncsFail, savesFail atomic.Bool
	syncs                atomic.Int32

	mu      sync.Mutex // Guards the rest.
	stored  []byte
	status  Status
	reports []error
}

func newHost(t *testing.T, writeback bool) *host {
	h := &host{t: t, image: filepath.Join(t.TempDir(), "image"), spoolDir: filepath.Join(t.TempDir(), "spool")}
	h.options = Options{ID: store.NewID(), Storage: h, Writeback: writeback, idleInterval: time.Hour}
	h.options.OnChange = func(status Status) { h.locked(func() { h.status = status }) }
	must(t, os.WriteFile(h.image, make([]byte, 4096), 0o600))
	h.start()
	t.Cleanup(func() { _ = h.Close() })
	return h
}

func (h *host) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *host) Load() (data []byte, _ error) {
	h.locked(func() { data = h.stored })
	return data, nil
}

func (h *host) Save(data []byte) error {
	if h.savesFail.Load() {
		return unix.EIO
	}
	h.locked(func() { h.stored = data })
	return nil
}

func (h *host) fdatasync(int) error {
	if h.syncs.Add(1); h.syncsFail.Load() {
		return unix.EIO
	}
	return nil
}

// start opens the disk in a new process.
func (h *host) start() {
	h.t.Helper()
	var err error
	h.options.Spool, err = OpenSpool(h.spoolDir)
	must(h.t, err)
	h.open()
}

func (h *host) open() {
	h.t.Helper()
	report := func(err error) { h.locked(func() { h.reports = append(h.reports, err) }) }
	var err error
	h.Cache, err = Open(disk.Options{Path: h.image, OnFault: report, Fdatasync: h.fdatasync}, h.options)
	must(h.t, err)
}

// kill ends the process with no flush and no change to what is stored.
func (h *host) kill() {
	close(h.closing)
	h.flusher.Wait()
	h.disk.Stop(os.ErrClosed)
	_ = h.disk.Close()
}

// remount gives the image a new inode, which the kernel has never had in memory.
func (h *host) remount() {
	must(h.t, os.WriteFile(h.image+".new", make([]byte, 4096), 0o600))
	must(h.t, os.Rename(h.image+".new", h.image))
}

func (h *host) powerCut() {
	h.kill()
	h.remount()
	h.start()
}

// write acknowledges a write as the SCSI layer does, and reports whether that needed no flush.
func (h *host) write(s *Session) (cached bool) {
	h.t.Helper()
	if s.Admit() {
		return true
	}
	must(h.t, h.disk.Flush())
	s.Flushed()
	return false
}

// cachesEitherOfTwoWrites writes twice, because the first write to a clean disk is flushed in any mode.
func (h *host) cachesEitherOfTwoWrites(s *Session) bool {
	h.t.Helper()
	first, second := h.write(s), h.write(s)
	return first || second
}

// dirty leaves an acknowledged write in the cache.
func (h *host) dirty(s *Session) {
	h.t.Helper()
	if h.write(s); !h.write(s) {
		h.t.Fatal("the second write to a writeback disk was flushed")
	}
}

func (h *host) failSync() {
	h.t.Helper()
	h.syncsFail.Store(true)
	if h.disk.Flush() == nil {
		h.t.Fatal("the flush succeeded")
	}
	h.syncsFail.Store(false)
}

func (h *host) storedMark() *dirtyMark {
	data, _ := h.Load()
	r, _, err := decode(data)
	must(h.t, err)
	return r.Dirty
}

func (h *host) wantFaults(want ...string) {
	h.t.Helper()
	var got []string
	h.locked(func() {
		for _, fault := range h.status.Faults {
			got = append(got, fault.Initiator)
		}
	})
	if !slices.Equal(got, want) {
		h.t.Fatalf("the faulted initiators are %q, want %q", got, want)
	}
}

// login requires the new session to be faulted, or not to be.
func (h *host) login(initiator, isid string, wantFaulted bool) *Session {
	h.t.Helper()
	s := h.Login(initiator, isid)
	if s.Faulted() != wantFaulted {
		h.t.Fatalf("after a login of %s on path %s, Faulted is %t", initiator, isid, s.Faulted())
	}
	return s
}

const faulted, healthy = true, false
