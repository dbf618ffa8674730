package tree

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/snapshot"
	"stowage.dev/stowage/test/need"
)

// secondsClock stands in for a filesystem whose timestamps count whole seconds. Its time moves only in advance.
type secondsClock struct {
	steps   []time.Time // When each later value began, in real time.
	seconds []int64
	lost    map[lostUpdate]time.Time // The ctimes that a power cut has put back.
}

type lostUpdate struct {
	ino   uint64
	ctime unix.StatxTimestamp
}

func newSecondsClock() *secondsClock {
	return &secondsClock{seconds: []int64{1e9}, lost: map[lostUpdate]time.Time{}}
}

func (c *secondsClock) now() time.Time { return time.Unix(c.seconds[len(c.steps)], 5e8) }

func (c *secondsClock) times(st *unix.Statx_t) (ctime, mtime time.Time) {
	convert := func(t unix.StatxTimestamp) time.Time {
		step, _ := slices.BinarySearchFunc(c.steps, timeOf(t), time.Time.Compare)
		return time.Unix(c.seconds[step], 0)
	}
	if old, isLost := c.lost[lostUpdate{st.Ino, st.Ctime}]; isLost {
		return old, convert(st.Mtime)
	}
	return convert(st.Ctime), convert(st.Mtime)
}

func (c *secondsClock) advance(seconds int64) {
	step := time.Now().Round(0)
	c.steps, c.seconds = append(c.steps, step), append(c.seconds, c.seconds[len(c.steps)]+seconds)
	// The kernel takes most timestamps from a clock that lags by up to a jiffy.
	var coarse unix.Timespec
	for unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &coarse) == nil && !time.Unix(coarse.Unix()).After(step) {
		time.Sleep(time.Millisecond)
	}
}

// historyModel changes a volume at random, and remembers what each of its snapshots must hold.
type historyModel struct {
	*fixture
	t         *testing.T
	random    *rand.Rand
	clock     *secondsClock // Nil for the filesystem's own timestamps.
	epoch     snapshot.Version
	snapshots []modelSnapshot
}

type modelSnapshot struct {
	*Stored
	files map[string]string
}

func pick[T any](m *historyModel, choices ...T) T { return choices[m.random.IntN(len(choices))] }

// existing returns the path of a random entry with one of these types, or else the root.
func (m *historyModel) existing(types ...fs.FileMode) string {
	var paths []string
	ok(m.t, filepath.WalkDir(m.options.Directory, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && slices.Contains(types, entry.Type()) {
			paths = append(paths, "."+path[len(m.options.Directory):])
		}
		return err
	}))
	if len(paths) == 0 {
		return "."
	}
	return pick(m, paths...)
}

func (m *historyModel) someName() string { return pick(m, "a", "a.b", "b", "c", "\xff") }

// someData has few values, so that different files are often equal in size or in content.
func (m *historyModel) someData() ([]byte, int64) {
	return bytes.Repeat([]byte{pick[byte](m, 0, 1, 2, 3)}, 8), pick[int64](m, 0, 0, 0, 8, chunkBytes+5)
}

// changeAsClient makes a random call. Many are refused, for example because a name is taken.
func (m *historyModel) changeAsClient() {
	victim := m.existing(0, 0, fs.ModeDir, fs.ModeSymlink, fs.ModeNamedPipe)
	dir, name, h := m.handle(m.existing(fs.ModeDir)), m.someName(), m.handle(victim)
	parent, base := m.handle(filepath.Dir(victim)), filepath.Base(victim)
	data, offset := m.someData()
	switch m.random.IntN(18) {
	case 0, 1:
		if file, _, err := m.Create(alice, dir, name, Creation{Attrs: withMode(0o644), Open: Write}); err == nil {
			m.writeAt(file, data, 0)
			file.Close()
		}
	case 2:
		_, _ = m.Mkdir(root, dir, name, withMode(0o777))
	case 3:
		_, _ = m.Symlink(bob, dir, name, m.someName(), Changes{})
		_, _ = m.Mknod(bob, dir, m.someName(), FIFO, 0, 0, withMode(0o600))
	case 4, 5:
		_, _ = m.Link(root, h, dir, name)
	case 6, 7:
		_, _, _ = m.Rename(root, parent, base, dir, name)
	case 8, 9:
		_, _ = m.Remove(root, parent, base, RemoveAny)
	case 10:
		_, _ = m.SetXattr(root, h, name, data, XattrEither)
	case 11:
		_, _ = m.RemoveXattr(root, h, name)
		_, _ = m.SetAttr(root, h, withMode(pick[uint32](m, 0o777, 0o1777)))
	default:
		m.changeData(data, offset)
	}
}

func (m *historyModel) changeData(data []byte, offset int64) {
	file, err := m.Open(root, m.handle(m.existing(0)), Read|Write)
	if err != nil {
		return
	}
	defer file.Close()
	before := m.attr(file.Handle())
	switch m.random.IntN(6) {
	case 0:
		ok(m.t, second(file.SetAttr(root, Changes{Fields: SetSize, SizeBytes: offset})))
	case 1:
		ok(m.t, file.Deallocate(root, offset, 4))
	case 2:
		source, err := m.Open(root, m.handle(m.existing(0)), Read)
		ok(m.t, err)
		_, _, _ = file.CopyFrom(root, source, 0, offset, 8)
		source.Close()
	default:
		m.writeAt(file, data, offset)
	}
	if pick(m, true, false) {
		ok(m.t, second(file.SetAttr(root, Changes{Fields: SetMtime, Mtime: before.Mtime})))
	}
}

// overwrite changes the first byte of a random file past the tree, and puts its mtime back.
func (m *historyModel) overwrite() (before, after unix.Statx_t) {
	path := m.path(m.existing(0))
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return before, after
	}
	defer file.Close()
	ok(m.t, stat(int(file.Fd()), &before))
	first := []byte{0}
	_, _ = file.Read(first)
	first[0]++
	ok(m.t, errors.Join(second(file.WriteAt(first, 0)), os.Chtimes(path, time.Time{}, timeOf(before.Mtime))))
	ok(m.t, stat(int(file.Fd()), &after))
	return before, after
}

func (m *historyModel) changeFromOutside() {
	target := m.path(m.existing(fs.ModeDir) + "/" + m.someName())
	switch m.random.IntN(5) {
	case 0:
		_ = os.Rename(m.path(m.existing(0, fs.ModeDir)), target)
	case 1:
		_ = os.RemoveAll(target)
	case 2:
		_ = unix.Setxattr(m.path(m.existing(0)), "system.posix_acl_access", readACL(pick(m, alice, bob).UID), 0)
	default:
		m.overwrite()
	}
}

func (m *historyModel) reopen() {
	m.open()
	if m.clock != nil {
		m.files.stamper.clock = m.clock
	}
}

// snapshotWhenSettled takes a snapshot whose timestamps the next one can trust.
func (m *historyModel) snapshotWhenSettled() {
	if m.clock != nil {
		m.clock.advance(100)
	}
	m.takeSnapshot()
}

// moveOneLink changes one of a file's paths between two snapshots, without changing the file.
func (m *historyModel) moveOneLink() {
	name := fmt.Sprint(m.random.Uint64())
	_, _ = m.Link(root, m.handle(m.existing(0)), m.mkdir(root, name, 0o777), "link")
	m.snapshotWhenSettled()
	_, _, _ = m.Rename(root, m.Root(), name, m.Root(), name+"-moved")
	m.takeSnapshot()
	m.replicate(m.snapshots[len(m.snapshots)-2], m.snapshots[len(m.snapshots)-1])
}

// crash interrupts a snapshot, and keeps a write whose timestamps are lost.
func (m *historyModel) crash() {
	if pick(m, true, false) {
		m.snapshotWhenSettled()
		defer m.takeSnapshot()
	}
	ctx, cancel := context.WithCancel(m.t.Context())
	defer cancel()
	s, dir := m.start(func(int64) { cancel() })
	_, _ = s.Finish(ctx)
	ok(m.t, errors.Join(os.RemoveAll(dir), m.Close()))
	if m.clock != nil {
		m.clock.advance(1)
		before, after := m.overwrite()
		m.clock.lost[lostUpdate{after.Ino, after.Ctime}], _ = m.clock.times(&before)
		m.clock.advance(1)
	}
	m.epoch = snapshot.NewVersion()
	m.reopen()
}

func (m *historyModel) newDir() string {
	dir, err := os.MkdirTemp(filepath.Dir(m.options.Directory), "")
	ok(m.t, err)
	return dir
}

func (m *historyModel) start(progress func(int64)) (*Snapshot, string) {
	dir := m.newDir()
	history := &History{IndexPath: dir + ".index", Epoch: m.epoch}
	if count := len(m.snapshots); count > 0 {
		latest := m.snapshots[count-1]
		history.Previous = pick(m, latest, latest, latest, pick(m, m.snapshots...)).Stored
	}
	options := CopyOptions{History: history, Progress: progress, Reflink: m.files.capabilities.Reflink}
	s, err := m.StartSnapshot(dir, options)
	ok(m.t, err)
	return s, dir
}

// takeSnapshot lets clients change the volume before and during the walk.
func (m *historyModel) takeSnapshot() {
	files := dump(m.t, m.options.Directory, true)
	sometimesChange := func(int64) {
		if m.random.IntN(8) == 0 {
			m.changeAsClient()
		}
	}
	s, dir := m.start(sometimesChange)
	sometimesChange(0)
	usage, err := s.Finish(m.t.Context())
	ok(m.t, err)
	want(m.t, "the new snapshot", dump(m.t, dir, true), files)
	measured, err := Measure(m.t.Context(), dir)
	ok(m.t, err)
	want(m.t, "its inodes and unstable files", [2]int64{usage.Inodes, s.Unstable().Count}, [2]int64{measured.Inodes, 0})
	if m.random.IntN(10) == 0 {
		ok(m.t, os.Remove(dir+".index")) // It is now a snapshot in format 1.
	}
	m.snapshots = append(m.snapshots, modelSnapshot{openStored(m.t, dir), files})
}

func (m *historyModel) restore(from modelSnapshot) {
	dir := m.newDir()
	source, err := openForWalk(from.Dir())
	ok(m.t, err)
	defer source.Close()
	source.files.syncer.flush = m.files.syncer.flush
	s, err := source.StartSnapshot(dir, CopyOptions{})
	ok(m.t, err)
	ok(m.t, second(s.Finish(m.t.Context())))
	ok(m.t, errors.Join(m.Close(), os.RemoveAll(m.options.Directory), os.Rename(dir, m.options.Directory)))
	m.reopen()
	want(m.t, "the restored volume", dump(m.t, m.options.Directory, true), from.files)
}

// replicate sends the changes between two points to a working copy, which is interrupted once, and to a new snapshot.
func (m *historyModel) replicate(base, point modelSnapshot) {
	working, options := m.newDir(), SinkOptions{Staging: "staging"}
	send(m.t, base.Stored, nil, working, options, -1)
	send(m.t, point.Stored, base.Stored, working, options, m.random.IntN(8))
	send(m.t, point.Stored, base.Stored, working, options, -1)
	want(m.t, "the working copy", dump(m.t, working, true), point.files)
	received := receive(m.t, point.Stored, base.Stored, working)
	want(m.t, "the received index", entries(m.t, received), entries(m.t, point.Stored))
	m.snapshots = slices.Insert(m.snapshots, m.random.IntN(len(m.snapshots)+1), modelSnapshot{received, point.files})
}

func (m *historyModel) check(s modelSnapshot) {
	want(m.t, "an earlier snapshot", dump(m.t, s.Dir(), true), s.files)
}

func (m *historyModel) step() {
	some := m.random.IntN(len(m.snapshots))
	switch n := m.random.IntN(100); {
	case n < 56:
		m.changeAsClient()
	case n < 66 && m.options.OutsideWriters:
		m.changeFromOutside()
	case n < 72 && m.clock != nil:
		m.clock.advance(pick[int64](m, 1, 3, 100, 100))
	case n < 72:
	case n < 86:
		m.takeSnapshot()
	case n < 88:
		m.moveOneLink()
	case n < 91:
		m.crash()
	case n < 92:
		m.restore(m.snapshots[some])
	case n < 95:
		m.replicate(pick(m, m.snapshots...), m.snapshots[some])
	case len(m.snapshots) > 1:
		m.check(m.snapshots[some])
		ok(m.t, os.RemoveAll(m.snapshots[some].Dir()))
		m.snapshots = slices.Delete(m.snapshots, some, some+1)
	}
}

func TestNoChangeToAFileVolumeIsMissed(t *testing.T) {
	const seeds, steps = 6, 100
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := &historyModel{t: t, random: rand.New(rand.NewPCG(seed, 1)), epoch: snapshot.NewVersion()}
			dir, reflinks := need.TempDir(t), seed == 1
			if reflinks {
				dir = mountImage(t)
			}
			m.fixture = openFixture(t, dir, func(o *Options) {
				o.Capabilities.Reflink = reflinks
				o.Count, o.OutsideWriters, o.Capabilities.KernelHandles = false, seed%2 == 1, seed%4 < 2
			})
			defer func() { ok(t, m.Close()) }()
			if seed%6 != 5 {
				m.clock = newSecondsClock()
				m.files.stamper.clock = m.clock
			}
			for range 30 {
				m.changeAsClient()
			}
			m.takeSnapshot()
			for range steps {
				m.step()
			}
			for _, s := range m.snapshots {
				m.check(s)
			}
		})
	}
}
