package tree

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
)

// A usage scan walks the volume to correct its usage count. It is repeated at the short interval while the count may be
// wrong, and otherwise at the long one. After each scan the tree waits measureIdleFactor times as long as the scan
// took.
const (
	shortMeasureInterval = 10 * time.Second
	longMeasureInterval  = 6 * time.Hour // Corrects for changes made directly on the appliance.
	measureIdleFactor    = 20
)

// usageScan is the visitor that adds up the usage of a view. It counts each file the first time it sees it.
type usageScan struct {
	mu    sync.Mutex // Guards the rest.
	seen  numberSet
	usage Usage
	err   error
}

func (m *usageScan) preserve(fd int, ino uint64, _, _ int64) {
	m.mu.Lock()
	seen := m.seen.has(ino)
	m.mu.Unlock()
	if seen || fd == noFD {
		return
	}
	// Every change calls preserve first, so the first stat of a file shows it as it was when the view was opened.
	var st unix.Statx_t
	err := stat(fd, &st)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case !m.seen.add(ino), isAny(err, unix.ESTALE):
	case err != nil:
		m.err = err
	case st.Nlink > 0:
		m.usage.Bytes += chargeOf(&st)
		m.usage.Inodes++
	}
}

// addEstimate counts a file with unflushed writes by its charge, since a stat would miss those writes.
func (m *usageScan) addEstimate(n *node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if n.estimated.Load() && !n.unlinked.Load() && m.seen.add(n.ino) {
		m.usage.Bytes += n.charged.Load()
		m.usage.Inodes++
	}
}

func (m *usageScan) ignore(ino uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.seen.add(ino)
}

func (m *usageScan) enter(dir *walkedDir, fd int) error {
	m.preserve(fd, dir.ino, 0, 0)
	return nil
}

func (m *usageScan) file(_ context.Context, _ string, ino uint64, fd int) error {
	m.preserve(fd, ino, 0, 0)
	return nil
}

func (m *usageScan) subdirectory(string) error { return nil }
func (m *usageScan) leave(*walkedDir) error    { return nil }

// ScanUsage walks the volume while it is in use, corrects the count, and returns it.
func (t *Tree) ScanUsage(ctx context.Context) (Usage, error) {
	m := &usageScan{seen: numberSet{}}
	counter, atStart := t.files.meter.counter, func() {}
	var counted Usage
	if counter != nil {
		counter.measuring.Lock()
		defer counter.measuring.Unlock()
		counter.refused.Store(false)
		atStart = func() {
			counted = t.files.meter.countOfNamedFiles()
			t.files.nodes.each(m.addEstimate)
		}
	}
	v := t.files.openView(m, atStart)
	err := v.walk(ctx)
	v.close()
	if err == nil {
		err = m.err
	}
	if err != nil {
		return Usage{}, fmt.Errorf("measure the used space: %w", err)
	}
	if counter == nil {
		return m.usage, nil
	}
	// Apply only the difference, because the count already includes the changes made since the view was opened.
	counter.add(Usage{Bytes: m.usage.Bytes - counted.Bytes, Inodes: m.usage.Inodes - counted.Inodes})
	counter.exact.Store(true)
	return t.Usage()
}

// countOfNamedFiles returns the count without the deleted files that are still open, which a walk can't find. The
// caller holds changeLock for writing.
func (m *meter) countOfNamedFiles() Usage {
	// Reconciling also picks up what other programs wrote to open files, which would otherwise be counted twice.
	m.nodes.each((*node).reconcile)
	m.nodes.mu.Lock()
	defer m.nodes.mu.Unlock()
	usage := m.counter.load()
	for _, n := range m.nodes.byHandle {
		if n.unlinked.Load() {
			usage.Bytes -= n.charged.Load()
			usage.Inodes--
		}
	}
	return usage
}

// countMayBeWrong reports whether the volume should be measured at the short interval.
func (m *meter) countMayBeWrong() bool {
	// On ZFS the block count lags even after a sync.
	return m.status.outsideWriters.Load() || m.lazyBlockCount || !m.counter.exact.Load() || m.counter.refused.Load()
}

// usageScanLoop corrects the count after a crash, and keeps it up to date with what other programs write.
func (t *Tree) usageScanLoop(ctx context.Context) {
	meter, status := &t.files.meter, &t.files.status
	last, rest := time.Now(), time.Duration(0)
	measure := func() {
		began := time.Now()
		if _, err := t.ScanUsage(ctx); err != nil && ctx.Err() == nil && status.checkStopped() == nil {
			status.reportFault(err)
		}
		last, rest = time.Now(), time.Since(began)*measureIdleFactor
	}
	if meter.countMayBeWrong() {
		measure()
	}
	every(ctx, shortMeasureInterval, func() {
		if since := time.Since(last); since >= rest && (meter.countMayBeWrong() || since >= longMeasureInterval) {
			measure()
		}
	})
}

// openForWalk opens a directory that no client is using, to measure or copy it.
func openForWalk(directory string) (*Tree, error) {
	// The handles never leave the process, so their key need not be secret.
	return Open(Options{
		Directory: directory, Key: make([]byte, minKeyBytes), Capabilities: store.Capabilities{KernelHandles: true},
	})
}

// Measure walks a directory that is not open as a tree, and returns its usage.
func Measure(ctx context.Context, directory string) (Usage, error) {
	t, err := openForWalk(directory)
	if err != nil {
		return Usage{}, err
	}
	defer t.Close()
	return t.ScanUsage(ctx)
}
