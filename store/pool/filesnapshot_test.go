package pool

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/await"
)

func takeNext(t testing.TB, p *Pool, m Manifest, previous *Snapshot) Snapshot {
	t.Helper()
	s := newSnapshot(m)
	job, err := p.Snapshots.Prepare(m, s, previous)
	must(t, err)
	must(t, run(t, job, FixTogether(t.Context(), job)))
	return s
}

// unsharedBytes returns the space that a snapshot of a file volume does not share with another.
func unsharedBytes(t testing.TB, p *Pool, s Snapshot) (total int64) {
	must(t, filepath.WalkDir(p.dir.snapshotDir(s.ID), func(path string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		if err = errors.Join(err, unix.Lstat(path, &stat)); err == nil && (entry.IsDir() || stat.Nlink == 1) {
			total += stat.Blocks * unix.S_BLKSIZE
		}
		return err
	}))
	return total
}

func TestTimestampsAreTrustedUntilACrashOrUntilTheClockIsSetBack(t *testing.T) {
	t.Parallel()
	p := add(t, Options{})
	m := create(t, p, File)
	put(t, p, m, "one")
	written := time.Now()
	await.Until(t, "the ctime is old enough to be trusted", func() bool { return time.Since(written) > time.Second/4 })
	first := takeNext(t, p, m, nil)
	// This stands for a write that has left no trace in the timestamps: the two files now differ in their data alone.
	path := filepath.Join(p.Snapshots.Path(first.ID), "file")
	info, err := os.Stat(path)
	must(t, errors.Join(err, os.WriteFile(path, []byte("old"), 0)))
	must(t, os.Chtimes(path, time.Time{}, info.ModTime()))

	p = reopen(t, p)
	if got := readBack(t, p, takeNext(t, p, m, &first)); got != "old" {
		t.Errorf("after a clean close the file was read, and gave %q", got)
	}
	p.Stop(errors.New("a crash"))
	p = reopen(t, p)
	if got := readBack(t, p, takeNext(t, p, m, &first)); got != "one" {
		t.Errorf("after a crash the snapshot holds %q", got)
	}
	epoch := p.timestamps.of(m)
	p.timestamps.offset += time.Hour
	if p.timestamps.of(m) == epoch {
		t.Error("the epoch has outlasted a clock that was set back by an hour")
	}
}

func TestARestoredFileVolumeSharesWithItsSnapshotsButIsNotLinkedToThem(t *testing.T) {
	t.Parallel()
	p := add(t, Options{})
	m := create(t, p, File)
	must(t, os.WriteFile(filepath.Join(p.Volumes.DataPath(m), "large"), bytes.Repeat([]byte{1}, mib), 0o600))
	put(t, p, m, "one")
	first := takeNext(t, p, m, nil)
	must(t, errors.Join(p.Restore(t.Context(), m, first, nil), p.Volumes.CleanUpRestore(m)))
	put(t, p, m, "two")
	estimate, err := p.Snapshots.Estimate(t.Context(), m, &first)
	must(t, err)
	next := takeNext(t, p, m, &first)
	if copied := unsharedBytes(t, p, next); copied > mib/8 || estimate.Bytes > mib/8 || estimate.Inodes != 2 {
		t.Errorf("%d bytes were copied, after an estimate of %+v", copied, estimate)
	}
	old := readBack(t, p, first)
	must(t, p.Snapshots.Remove(first.ID))
	if got := readBack(t, p, next); old != "one" || got != "two" {
		t.Errorf("the snapshots hold %q and %q", old, got)
	}
}

// BenchmarkSecondFileSnapshot compares the first snapshot of 100,000 files of 16 KiB with one after 1% of them have
// changed, and with the worst case, in which one byte of every file has. It needs 5 GiB under $TMPDIR.
func BenchmarkSecondFileSnapshot(b *testing.B) {
	const files, filesPerDir, fileBytes = 100_000, 100, 16 << 10
	p, m := add(b, Options{}), newManifest(File)
	m.SizeBytes, m.InodeLimit = 4*gib, 2*files
	must(b, p.Volumes.Create(m))
	write := func(every, length int, value byte) {
		data := bytes.Repeat([]byte{value}, length)
		for i := 0; i < files; i += every {
			dir := filepath.Join(p.Volumes.DataPath(m), fmt.Sprint("dir", i/filesPerDir))
			must(b, os.MkdirAll(dir, 0o755))
			file, err := os.OpenFile(filepath.Join(dir, fmt.Sprint("file", i)), os.O_WRONLY|os.O_CREATE, 0o644)
			must(b, err)
			_, err = file.Write(data)
			must(b, errors.Join(err, file.Close()))
		}
		must(b, unix.Syncfs(int(p.guard.marker.Fd())))
	}
	var previous *Snapshot
	measure := func(name string) int64 {
		began := time.Now()
		s := takeNext(b, p, m, previous)
		b.ReportMetric(time.Since(began).Seconds(), name+"-s")
		previous = &s
		return unsharedBytes(b, p, s)
	}
	write(1, fileBytes, 1)
	firstBytes := float64(measure("first"))

	write(100, fileBytes, 2)
	began := time.Now()
	estimate, err := p.Snapshots.Estimate(b.Context(), m, previous)
	must(b, err)
	b.ReportMetric(time.Since(began).Seconds(), "estimate-s")
	b.ReportMetric(100*float64(estimate.Bytes)/firstBytes, "estimate-space-%")
	percent := 100 * float64(measure("second")) / firstBytes
	if b.ReportMetric(percent, "second-space-%"); percent > 3 {
		b.Errorf("the second snapshot takes %.1f%% of the first one's space", percent)
	}

	write(1, 1, 3)
	b.ReportMetric(100*float64(measure("scattered"))/firstBytes, "scattered-space-%")
	b.ReportMetric(0, "ns/op")
}
