package tree

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
)

// A volume is measured again after these pauses, and spends at most a twentieth of its time on it.
const (
	doubtedMeasurePause = 10 * time.Second
	trustedMeasurePause = 6 * time.Hour // Mends the drift from changes made on the appliance itself.
	measureRestFactor   = 20
)

// tally is the visitor that adds up a view. It counts each file when it first hears of it.
type tally struct {
	mu    sync.Mutex // Guards the rest.
	seen  numberSet
	usage Usage
	err   error
}

func (m *tally) preserve(fd int, ino uint64, _, _ int64) {
	m.mu.Lock()
	seen := m.seen.has(ino)
	m.mu.Unlock()
	if seen || fd == noFD {
		return
	}
	// Whoever counts it first does so before it changes, since every change comes here first.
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
func (m *tally) addEstimate(n *node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if n.estimated.Load() && !n.unlinked.Load() && m.seen.add(n.ino) {
		m.usage.Bytes += n.charged.Load()
		m.usage.Inodes++
	}
}

func (m *tally) ignore(ino uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.seen.add(ino)
}

func (m *tally) enter(dir *walkedDir, fd int) error {
	m.preserve(fd, dir.ino, 0, 0)
	return nil
}

func (m *tally) file(_ context.Context, _ string, ino uint64, fd int) error {
	m.preserve(fd, ino, 0, 0)
	return nil
}

func (m *tally) subdirectory(string) error { return nil }
func (m *tally) leave(*walkedDir) error    { return nil }

// Remeasure walks the volume while it is in use, corrects the count, and returns it.
func (t *Tree) Remeasure(ctx context.Context) (Usage, error) {
	m := &tally{seen: numberSet{}}
	atMoment := func() {}
	var counted Usage
	if t.counter != nil {
		t.counter.measuring.Lock()
		defer t.counter.measuring.Unlock()
		t.counter.refused.Store(false)
		atMoment = func() {
			counted = t.countOfNamedFiles()
			t.eachNode(m.addEstimate)
		}
	}
	v := t.openView(m, atMoment)
	err := v.walk(ctx)
	v.close()
	if err == nil {
		err = m.err
	}
	if err != nil {
		return Usage{}, fmt.Errorf("measure the used space: %w", err)
	}
	if t.counter == nil {
		return m.usage, nil
	}
	// What changed since the view's moment is in the count already.
	t.counter.add(Usage{Bytes: m.usage.Bytes - counted.Bytes, Inodes: m.usage.Inodes - counted.Inodes})
	t.counter.exact.Store(true)
	return t.Usage()
}

// countOfNamedFiles returns the part of the count that a walk can find. No change may be under way.
func (t *Tree) countOfNamedFiles() Usage {
	// This also takes in what others have written to open files, which would else be counted twice.
	t.eachNode((*node).settle)
	t.mu.Lock()
	defer t.mu.Unlock()
	usage := t.counter.load()
	for _, n := range t.nodes {
		if n.unlinked.Load() {
			usage.Bytes -= n.charged.Load()
			usage.Inodes--
		}
	}
	return usage
}

// countInDoubt reports whether the count should be measured as often as it may be.
func (t *Tree) countInDoubt() bool {
	// On ZFS the block count lags even after a sync.
	return t.shared.Load() || t.lazyBlockCount || !t.counter.exact.Load() || t.counter.refused.Load()
}

// keepMeasured mends the count after a crash, and follows what others write.
func (t *Tree) keepMeasured(ctx context.Context) {
	last, rest := time.Now(), time.Duration(0)
	measure := func() {
		began := time.Now()
		if _, err := t.Remeasure(ctx); err != nil && ctx.Err() == nil && t.check() == nil {
			t.fault(err)
		}
		last, rest = time.Now(), time.Since(began)*measureRestFactor
	}
	if t.countInDoubt() {
		measure()
	}
	every(ctx, doubtedMeasurePause, func() {
		if since := time.Since(last); since >= rest && (t.countInDoubt() || since >= trustedMeasurePause) {
			measure()
		}
	})
}

// openAtRest opens a folder that no client uses, to walk it.
func openAtRest(folder string) (*Tree, error) {
	// The handles never leave the process, so their key need not be secret.
	return Open(Options{Folder: folder, Key: make([]byte, minKeyBytes), Abilities: store.Abilities{KernelHandles: true}})
}

// Measure walks a folder that is not open as a tree, and returns what it holds.
func Measure(ctx context.Context, folder string) (Usage, error) {
	t, err := openAtRest(folder)
	if err != nil {
		return Usage{}, err
	}
	defer t.Close()
	return t.Remeasure(ctx)
}
