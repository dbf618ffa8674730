package pool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store/disk"
	"stowage.dev/stowage/store/snapshot"
	"stowage.dev/stowage/store/sparse"
	"stowage.dev/stowage/test/loop"
)

const bandBytes = snapshot.BandBytes

// diskState is what a disk should hold. A sector that it does not list holds zeros.
type diskState struct {
	sizeBytes int64
	sectors   map[int64][]byte // By offset. The slices are never modified.
}

func (s diskState) clone() diskState { return diskState{s.sizeBytes, maps.Clone(s.sectors)} }

func (s diskState) write(data []byte, offset int64) {
	for sector := range slices.Chunk(data, sectorBytes) {
		s.sectors[offset], offset = sector, offset+sectorBytes
	}
}

func (s diskState) zero(offset, length int64) {
	maps.DeleteFunc(s.sectors, func(at int64, _ []byte) bool { return at >= offset && at < offset+length })
}

func (s diskState) hasData(band int64) bool {
	for offset := range s.sectors {
		if offset/bandBytes == band {
			return true
		}
	}
	return false
}

func (s diskState) requireRange(t *testing.T, what string, content io.ReaderAt, start, end int64) (dataSectors int) {
	t.Helper()
	got := bytes.Repeat([]byte{0xee}, int(end-start))
	_, err := content.ReadAt(got, start)
	must(t, err)
	for sector := range slices.Chunk(got, sectorBytes) {
		want := s.sectors[start]
		if want == nil {
			want = make([]byte, sectorBytes)
		} else {
			dataSectors++
		}
		if !bytes.Equal(sector, want) {
			t.Fatalf("%s has %.8x at byte %d of band %d, want %.8x",
				what, sector, start%bandBytes, start/bandBytes, want)
		}
		start += sectorBytes
	}
	return dataSectors
}

// require compares every byte that is not in a hole, and checks that the holes hide no data.
func (s diskState) require(t *testing.T, what string, content snapshot.Content, sizeBytes int64) {
	t.Helper()
	found := 0
	for offset := int64(0); offset < sizeBytes; {
		start, end, err := content.NextData(offset, sizeBytes)
		must(t, err)
		found, offset = found+s.requireRange(t, what, content, start, end), end
	}
	if found != len(s.sectors) || sizeBytes != s.sizeBytes {
		t.Fatalf("%s has %d sectors of data in %d bytes, want %d in %d",
			what, found, sizeBytes, len(s.sectors), s.sizeBytes)
	}
}

type imageContent struct{ *os.File }

func (c imageContent) NextData(offset, limit int64) (int64, int64, error) {
	return sparse.NextData(int(c.Fd()), offset, limit)
}

func (s diskState) requireImage(t *testing.T, what, path string) {
	t.Helper()
	image, err := os.Open(path)
	must(t, err)
	defer image.Close()
	info, err := image.Stat()
	must(t, err)
	s.require(t, what, imageContent{image}, info.Size())
}

type modelSnapshot struct {
	Snapshot
	state diskState
}

// diskModel changes a disk at random, and knows what the disk and each of its snapshots should hold.
type diskModel struct {
	*testing.T
	random *rand.Rand
	pool   *Pool
	volume Manifest
	opened *Opened // Nil while the disk is closed.

	state     diskState
	snapshots []modelSnapshot
	latest    *Snapshot      // The last snapshot, unless it has been deleted or the disk has been restored since.
	touched   map[int64]bool // The bands that have been written or discarded since latest.

	replica      *os.File // It only ever receives changes.
	replicaIndex []snapshot.Entry
}

func TestNoSnapshotOfADiskMissesAChange(t *testing.T) {
	t.Parallel()
	for _, filesystem := range []string{"plain", "reflinks", "whole seconds"} {
		for seed, adopted := range []bool{false, true} {
			if filesystem == "whole seconds" && seed > 0 {
				continue
			}
			t.Run(fmt.Sprintf("%s, seed %d, adopted %v", filesystem, seed, adopted), func(t *testing.T) {
				t.Parallel()
				dir := t.TempDir()
				switch filesystem {
				case "reflinks":
					loop.MountXFS(t, dir, 1024*mib)
				case "whole seconds":
					loop.MountCoarseExt4(t, dir, 1024*mib)
				}
				newDiskModel(t, dir, uint64(seed), adopted).run(150)
			})
		}
	}
}

func newDiskModel(t *testing.T, dir string, seed uint64, adopted bool) *diskModel {
	m := &diskModel{T: t, random: rand.New(rand.NewPCG(seed, 0)), volume: newManifest(Block), touched: map[int64]bool{}}
	m.volume.SizeBytes = 5*bandBytes + 3*sectorBytes
	m.state = diskState{m.volume.SizeBytes, map[int64][]byte{}}
	must(t, os.Mkdir(filepath.Join(dir, "pool"), 0o755))
	m.pool = add(t, Options{Path: filepath.Join(dir, "pool")})
	if adopted {
		m.volume.AdoptedPath = filepath.Join(dir, "adopted.img")
		must(t, errors.Join(os.WriteFile(m.volume.AdoptedPath, nil, 0o600),
			os.Truncate(m.volume.AdoptedPath, m.volume.SizeBytes)))
	}
	must(t, m.pool.Volumes.Create(m.volume))
	var err error
	m.replica, err = os.Create(filepath.Join(dir, "replica.img"))
	must(t, err)
	return m
}

func (m *diskModel) run(steps int) {
	defer m.replica.Close()
	defer m.close()
	actions := slices.Concat(slices.Repeat([]func(){m.change}, 8), slices.Repeat([]func(){m.snapshot}, 4), []func(){
		m.close, m.close, m.crash, m.crashInSnapshot, m.resync,
		m.resize, m.restore, m.writeOutside, m.failSnapshot, m.overlapSnapshots,
		m.deleteSnapshot, m.deleteSnapshot, m.deleteSnapshot, m.deleteSnapshot,
	})
	for range steps {
		actions[m.random.IntN(len(actions))]()
	}
	for _, s := range m.snapshots {
		m.verify(s)
	}
}

func (m *diskModel) disk() *disk.Disk {
	if m.opened == nil {
		var err error
		m.opened, err = m.pool.Volumes.Acquire(m.volume)
		must(m, err)
	}
	return m.opened.Disk
}

func (m *diskModel) close() {
	if m.opened != nil {
		m.opened.Release()
		m.opened = nil
	}
}

func (m *diskModel) crash() {
	m.change()
	m.pool.guard.stop(errors.New("a crash"))
	m.close()
	m.pool = reopen(m, m.pool)
}

// crashInSnapshot stops the pool at some band of a snapshot, or just before its commit.
func (m *diskModel) crashInSnapshot() {
	s, job, _ := m.begin()
	m.change()
	bands := m.random.IntN(8)
	if _, err := job.Run(m.Context(), func(done, total int64) {
		if bands--; bands < 0 || done == total {
			m.pool.guard.stop(errors.New("a crash"))
		}
	}); err == nil {
		m.Fatal("the snapshot outlived the crash")
	}
	m.close()
	m.pool = reopen(m, m.pool)
	must(m, m.pool.Snapshots.Remove(s.ID))
}

// resync finds out after a crash how the disk differs from any of its snapshots.
func (m *diskModel) resync() {
	if len(m.snapshots) > 0 {
		m.crash()
		m.change()
		m.latest = nil
		previous := &m.snapshots[m.random.IntN(len(m.snapshots))].Snapshot
		must(m, m.pool.Snapshots.ResyncBands(m.Context(), m.volume, previous))
	}
}

// someRange favors the edges of bands, of chunks and of the disk, and notes the bands as touched.
func (m *diskModel) someRange(maxSectors int64) (offset, length int64) {
	size := m.state.sizeBytes
	offset = m.random.Int64N(size/bandBytes+2)*bandBytes + m.random.Int64N(3)*(256<<10)
	offset = max(0, min(offset, size)-m.random.Int64N(24)*sectorBytes)
	offset = min(offset, size-sectorBytes)
	length = min((1+m.random.Int64N(maxSectors))*sectorBytes, size-offset)
	for at := offset / bandBytes; at*bandBytes < offset+length; at++ {
		m.touched[at] = true
	}
	return offset, length
}

func (m *diskModel) someData() (data []byte, offset int64) {
	offset, length := m.someRange(40)
	data = make([]byte, length)
	for i := range data {
		data[i] = byte(1 + m.random.IntN(255))
	}
	m.state.write(data, offset)
	return data, offset
}

// change does what the gateway does for WRITE, UNMAP or WRITE SAME.
func (m *diskModel) change() {
	switch kind := m.random.IntN(8); kind {
	case 0, 1:
		offset, length := m.someRange([]int64{24, 2 * bandBytes / sectorBytes}[kind])
		m.state.zero(offset, length)
		must(m, m.disk().Discard(offset, length))
	case 2:
		offset, length := m.someRange(1200)
		m.state.zero(offset, length)
		must(m, m.disk().Zero(offset, length))
	default:
		data, offset := m.someData()
		if kind%2 == 0 {
			if done, err := m.disk().TryWriteAt(data, offset); done {
				must(m, err)
				return
			}
		}
		_, err := m.disk().WriteAt(data, offset)
		must(m, err)
	}
}

// writeOutside writes as another program would. That may do so at any time to an adopted image, and may hide it. It
// may write to any other image only while that is closed.
func (m *diskModel) writeOutside() {
	path := m.pool.Volumes.DataPath(m.volume)
	if m.volume.AdoptedPath == "" {
		m.close()
	}
	before, err := os.Stat(path)
	must(m, err)
	image, err := os.OpenFile(path, os.O_WRONLY, 0)
	must(m, err)
	_, err = image.WriteAt(m.someData())
	must(m, errors.Join(err, image.Close()))
	if m.volume.AdoptedPath != "" {
		must(m, os.Chtimes(path, before.ModTime(), before.ModTime()))
	}
}

func (m *diskModel) resize() {
	m.volume.SizeBytes += (1 + m.random.Int64N(bandBytes/2/sectorBytes)) * sectorBytes
	m.state.sizeBytes = m.volume.SizeBytes
	must(m, m.pool.Volumes.Resize(m.volume))
}

func (m *diskModel) restore() {
	if len(m.snapshots) == 0 {
		return
	}
	m.close()
	s := m.snapshots[m.random.IntN(len(m.snapshots))]
	must(m, errors.Join(m.pool.Restore(m.Context(), m.volume, s.Snapshot, nil),
		m.pool.Volumes.CleanUpRestore(m.volume)))
	m.state.sectors, m.latest, m.touched = maps.Clone(s.state.sectors), &s.Snapshot, map[int64]bool{}
	m.state.requireImage(m.T, "the restored disk", m.pool.Volumes.DataPath(m.volume))
}

// begin fixes the point in time of a snapshot. Its previous one is usually the latest.
func (m *diskModel) begin() (s modelSnapshot, job *Job, previous *Snapshot) {
	s, previous = modelSnapshot{newSnapshot(m.volume), m.state.clone()}, m.latest
	if len(m.snapshots) > 0 && (previous == nil || m.random.IntN(8) == 0) {
		previous = new(m.snapshots[m.random.IntN(len(m.snapshots))].Snapshot)
	}
	job, err := m.pool.Snapshots.Prepare(m.volume, s.Snapshot, previous)
	must(m, err)
	must(m, FixTogether(m.Context(), job))
	return s, job, previous
}

// finish completes a snapshot while the disk goes on changing.
func (m *diskModel) finish(s modelSnapshot, job *Job) {
	busy := m.random.IntN(2) == 0
	_, err := job.Run(m.Context(), func(_, _ int64) {
		if busy {
			m.change()
		}
		if busy && m.random.IntN(20) == 0 {
			m.resize()
		}
	})
	must(m, err)
	m.snapshots = append(m.snapshots, s)
	m.verify(s)
}

func (m *diskModel) snapshot() {
	latest, touched := m.latest, m.touched
	s, job, previous := m.begin()
	m.latest, m.touched = &s.Snapshot, map[int64]bool{}
	m.finish(s, job)
	if latest != nil && previous.ID == latest.ID {
		for change, err := range m.open(s.Snapshot).Changes(m.Context(), m.open(*latest).Index(m.Context())) {
			// A band of allocated zeros is left out if it is read, and stored if it is reflinked.
			number := change.Offset / bandBytes
			if must(m, err); change.Op == snapshot.Put && !touched[number] && s.state.hasData(number) {
				m.Fatalf("band %s has a new version, and nothing has touched it", change.Key)
			}
		}
	}
	m.replicate(m.snapshots[m.random.IntN(len(m.snapshots))])
}

// overlapSnapshots finishes two snapshots in the opposite order to their points in time.
func (m *diskModel) overlapSnapshots() {
	first, firstJob, _ := m.begin()
	m.change()
	second, secondJob, _ := m.begin()
	m.change()
	m.finish(second, secondJob)
	m.finish(first, firstJob)
	m.latest = nil
}

// failSnapshot abandons a snapshot at some band, or fails it after its data is complete.
func (m *diskModel) failSnapshot() {
	s, job, _ := m.begin()
	ctx, cancel := context.WithCancel(m.Context())
	defer cancel()
	bands := m.random.IntN(8)
	m.pool.guard.testStep = func(name string) error {
		if name == "rename incoming to data" {
			m.latest = nil // The disk's versions are now those of the failed snapshot.
			return unix.EIO
		}
		return nil
	}
	_, err := job.Run(ctx, func(done, total int64) {
		if m.change(); done == total {
			m.latest = nil
		} else if bands--; bands < 0 {
			cancel()
		}
	})
	if m.pool.guard.testStep = nil; err == nil {
		m.Fatal("the snapshot did not fail")
	}
	must(m, m.pool.Snapshots.Remove(s.ID))
}

func (m *diskModel) deleteSnapshot() {
	if len(m.snapshots) < 2 {
		return
	}
	i := m.random.IntN(len(m.snapshots))
	if m.latest != nil && m.latest.ID == m.snapshots[i].ID {
		m.latest = nil
	}
	must(m, m.pool.Snapshots.Remove(m.snapshots[i].ID))
	m.snapshots = slices.Delete(m.snapshots, i, i+1)
	m.verify(m.snapshots[i%len(m.snapshots)])
}

func (m *diskModel) open(s Snapshot) *snapshot.Disk {
	opened, err := m.pool.Snapshots.OpenDisk(s)
	must(m, err)
	return opened
}

func (m *diskModel) verify(s modelSnapshot) {
	opened := m.open(s.Snapshot)
	s.state.require(m.T, "a snapshot", opened, opened.Size())
	edge := (1 + m.random.Int64N(4)) * bandBytes
	s.state.requireRange(m.T, "a read across bands", opened, edge-64<<10, edge+64<<10)
}

// replicate moves the replica to any snapshot, by the changes since one that may be gone.
func (m *diskModel) replicate(s modelSnapshot) {
	base := func(yield func(snapshot.Entry, error) bool) {
		for _, entry := range m.replicaIndex {
			if !yield(entry, nil) {
				return
			}
		}
	}
	opened := m.open(s.Snapshot)
	must(m, snapshot.Send(m.Context(), opened, base, snapshot.NewImageSink(m.replica), nil))
	s.state.requireImage(m.T, "the replica", m.replica.Name())
	m.replicaIndex = nil
	for entry, err := range opened.Index(m.Context()) {
		must(m, err)
		m.replicaIndex = append(m.replicaIndex, entry)
	}
}
