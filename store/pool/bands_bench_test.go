package pool

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/test/loop"
)

const gib = 1 << 30

// benchDisk is an open disk whose snapshots each link to the one before.
type benchDisk struct {
	*testing.B
	pool     *Pool
	volume   Manifest
	opened   *Opened
	previous *Snapshot
}

// newBenchDisk returns a disk of 1 TiB that has data at its start.
func newBenchDisk(b *testing.B, dir string, dataBytes int64) *benchDisk {
	d := &benchDisk{B: b, pool: add(b, Options{Path: dir}), volume: newManifest(Block)}
	d.volume.SizeBytes = 1024 * gib
	must(b, d.pool.Volumes.Create(d.volume))
	var err error
	d.opened, err = d.pool.Volumes.Acquire(d.volume)
	must(b, err)
	b.Cleanup(d.opened.Release)
	d.write(1, 0, dataBytes)
	return d
}

func (d *benchDisk) write(value byte, offset, length int64) {
	data := bytes.Repeat([]byte{value}, int(min(length, mib)))
	for end := offset + length; offset < end; offset += mib {
		_, err := d.opened.Disk.WriteAt(data, offset)
		must(d, err)
	}
}

// snapshot returns the time that a snapshot takes with its estimate, and the bytes that it does not share by links.
func (d *benchDisk) snapshot() (took time.Duration, newBytes int64) {
	must(d, d.opened.Disk.Flush())
	s, began := newSnapshot(d.volume), time.Now()
	_, estimateErr := d.pool.Snapshots.Estimate(d.Context(), d.volume, d.previous)
	job, err := d.pool.Snapshots.Prepare(d.volume, s, d.previous)
	must(d, errors.Join(estimateErr, err))
	must(d, run(d, job, FixTogether(d.Context(), job)))
	took, d.previous = time.Since(began), &s
	dir := d.pool.Snapshots.Path(s.ID)
	for _, name := range append(names(d, dir), ".") {
		var stat unix.Stat_t
		if must(d, unix.Lstat(dir+"/"+name, &stat)); stat.Nlink == 1 || name == "." {
			newBytes += stat.Blocks * unix.S_BLKSIZE
		}
	}
	return took, newBytes
}

// BenchmarkSecondSnapshot compares the first snapshot of 10 GiB with one after 100 MiB have changed, first in four runs
// and then in scattered blocks. It needs 31 GiB under $TMPDIR, on a filesystem without reflinks.
func BenchmarkSecondSnapshot(b *testing.B) {
	const dataBytes, changedBytes, runs = 10 * gib, 100 * mib, 4
	d := newBenchDisk(b, b.TempDir(), dataBytes)
	if d.pool.Info().Capabilities.Reflink {
		b.Skip("$TMPDIR has reflinks")
	}
	random := rand.New(rand.NewPCG(1, 2))
	firstTime, firstBytes := d.snapshot()
	b.ReportMetric(firstTime.Seconds(), "first-s")
	report := func(name string) {
		took, newBytes := d.snapshot()
		b.ReportMetric(100*took.Seconds()/firstTime.Seconds(), name+"-time-%")
		b.ReportMetric(100*float64(newBytes)/float64(firstBytes), name+"-space-%")
	}
	for run := range int64(runs) {
		d.write(2, run*dataBytes/runs+random.Int64N(gib/4096)*4096, changedBytes/runs)
	}
	report("runs")
	for range changedBytes / 4096 {
		d.write(3, random.Int64N(dataBytes/4096)*4096, 4096)
	}
	report("scattered")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkThousandSnapshots overwrites 4 KiB between snapshots on XFS, which splits an extent each time.
func BenchmarkThousandSnapshots(b *testing.B) {
	const dataBytes, count, sample = 256 * mib, 1000, 100
	dir := b.TempDir()
	loop.MountXFS(b, dir, 8*gib)
	d := newBenchDisk(b, dir, dataBytes)
	random := rand.New(rand.NewPCG(1, 2))
	d.snapshot()
	var total [count / sample]time.Duration
	for i := range count {
		d.write(2, random.Int64N(dataBytes/4096)*4096, 4096)
		took, _ := d.snapshot()
		total[i/sample] += took
	}
	b.ReportMetric(total[0].Seconds()*1000/sample, "first-100-ms")
	b.ReportMetric(total[len(total)-1].Seconds()*1000/sample, "last-100-ms")
	b.ReportMetric(0, "ns/op")
}

// BenchmarkSnapshotUnderAWriter reports the longest that a random 4 KiB write waits during a first snapshot on XFS.
func BenchmarkSnapshotUnderAWriter(b *testing.B) {
	const extents = 100_000
	dir := b.TempDir()
	loop.MountXFS(b, dir, 8*gib)
	d := newBenchDisk(b, dir, 0)
	for n := range int64(extents) {
		d.write(1, 2*n*4096, 4096)
	}
	must(b, d.opened.Disk.Flush())
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	longest := make(chan time.Duration, 1)
	go func() {
		var worst time.Duration
		for page := bytes.Repeat([]byte{2}, 4096); ctx.Err() == nil; time.Sleep(100 * time.Microsecond) {
			began := time.Now()
			if _, err := d.opened.Disk.WriteAt(page, 2*rand.Int64N(extents)*4096); err != nil {
				b.Error(err)
			}
			worst = max(worst, time.Since(began))
		}
		longest <- worst
	}()
	took, _ := d.snapshot()
	stop()
	b.ReportMetric(took.Seconds(), "snapshot-s")
	b.ReportMetric((<-longest).Seconds()*1000, "longest-write-ms")
	b.ReportMetric(0, "ns/op")
}
