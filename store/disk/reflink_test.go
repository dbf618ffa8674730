package disk

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"stowage.dev/stowage/store"
	"stowage.dev/stowage/test/need"
)

const blockBytes = 4096

func mountXFS(t testing.TB) string {
	t.Helper()
	need.Root(t)
	need.Program(t, "mkfs.xfs", "mount")
	image, dir := filepath.Join(t.TempDir(), "xfs"), t.TempDir()
	must(t, os.WriteFile(image, nil, 0o600))
	must(t, os.Truncate(image, 4<<30))
	must(t, exec.Command("mkfs.xfs", "-q", "-m", "reflink=1", image).Run())
	need.That(t, exec.Command("mount", "-o", "loop", image, dir).Run() == nil, "a loop device with XFS")
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return dir
}

// fragmentedDisk returns a disk whose data lies in that many extents, and whose size is no multiple of a block.
func fragmentedDisk(t testing.TB, dir string, extents int64, capabilities store.Capabilities) *Disk {
	t.Helper()
	options := Options{Path: filepath.Join(dir, store.NewID().String()), Capabilities: capabilities}
	d := newDisk(t, 2*extents*blockBytes+512, options)
	for n := range extents + 1 {
		fill(t, d, 1, 2*n*blockBytes, 512)
	}
	must(t, d.Flush())
	return d
}

func TestAReflinkedCopySharesBlocksAndKeepsItsPointInTime(t *testing.T) {
	dir := mountXFS(t)
	free := func() int64 {
		var stat unix.Statfs_t
		must(t, unix.Statfs(dir, &stat))
		return int64(stat.Bfree) * stat.Frsize
	}
	for _, extents := range []int64{maxExtentsAtOnce / 2, 2 * maxExtentsAtOnce} {
		d := fragmentedDisk(t, dir, extents, store.Capabilities{Reflink: true})
		want, before := contents(t, d.file), free()
		c, file := startCopy(t, d)
		if extents > maxExtentsAtOnce && c.saved == nil {
			t.Errorf("writers waited while %d extents were reflinked", extents)
		}
		must(t, d.Grow(d.Size()+mib))
		fill(t, d, 2, 0, 512)
		fill(t, d, 2, int64(len(want))-512, 1024)
		must(t, c.Finish(t.Context(), nil))
		if taken := before - free(); !bytes.Equal(contents(t, file), want) || taken > extents*blockBytes/2 {
			t.Errorf("%d extents: the copy differs, or took %d bytes", extents, taken)
		}
	}
}

// BenchmarkCopyUnderAWriter reports the longest that a random 4 KiB write waits while a copy is made.
func BenchmarkCopyUnderAWriter(b *testing.B) {
	for _, c := range []struct {
		name    string
		extents int64
		reflink bool
	}{
		{"reflink/1000-extents", 1000, true},
		{"reflink/100000-extents", 100_000, true},
		{"plain/100000-extents", 100_000, false},
	} {
		b.Run(c.name, func(b *testing.B) {
			d := fragmentedDisk(b, mountXFS(b), c.extents, store.Capabilities{Reflink: c.reflink})
			ctx, stop := context.WithCancel(b.Context())
			longest := make(chan time.Duration)
			go func() {
				var worst time.Duration
				page := bytes.Repeat([]byte{2}, blockBytes)
				for ; ctx.Err() == nil; time.Sleep(100 * time.Microsecond) {
					began := time.Now()
					if _, err := d.WriteAt(page, 2*rand.Int64N(c.extents)*blockBytes); err != nil {
						b.Error(err)
					}
					worst = max(worst, time.Since(began))
				}
				longest <- worst
			}()
			for b.Loop() {
				running, _ := startCopy(b, d)
				must(b, running.Finish(ctx, nil))
			}
			stop()
			b.ReportMetric((<-longest).Seconds()*1000, "longest-write-ms")
		})
	}
}
